"""Rows with their own times, as frames on a clock of 30 a second."""

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from handcast.errors import HandcastError
from handcast.limits import MOST_FRAMES

FPS = 30.0
# Seconds. A row further than this from a frame says nothing of it.
_NEAR = 0.05


def frames_between(start: float, end: float) -> Int[ndarray, " T"]:
    """The numbers of the clock's frames from one time to another, in seconds."""
    if not 0 <= (end - start) * FPS <= MOST_FRAMES:
        raise HandcastError(f"its times span {end - start:.0f} s, over the limit of {MOST_FRAMES} frames; check them")
    return np.arange(round(start * FPS), round(end * FPS) + 1)


def nearest(
    times: Float[ndarray, " rows"], clock: Float[ndarray, " T"], near: float = _NEAR
) -> tuple[Int[ndarray, " T"], Bool[ndarray, " T"]]:
    """Each frame's row, and whether that is near enough."""
    order = np.argsort(times, kind="stable")
    rows = order[np.searchsorted((times[order][:-1] + times[order][1:]) / 2, clock)]
    return rows, np.abs(times[rows] - clock) <= near


def resampled(
    times: ndarray, values: ndarray, known: ndarray, clock: ndarray, near: float = _NEAR, gap: float = 2 * _NEAR
) -> tuple[ndarray, Bool[ndarray, " T"]]:
    """Values and their mask. They are interpolated between known rows that are at most `gap` apart, and otherwise
    come from a row that is `near`."""
    times, first = np.unique(times, return_index=True)
    values, known, (rows, close) = values[first], known[first], nearest(times, clock, near)
    after = np.searchsorted(times, clock).clip(0, len(times) - 1)
    before = (after - 1).clip(0)
    span, shape = times[after] - times[before], (-1, *[1] * (values.ndim - 1))
    share = ((clock - times[before]) / span.clip(1e-9)).clip(0, 1).reshape(shape)
    between = known[before] & known[after] & (span <= gap) & (times[0] <= clock) & (clock <= times[-1])
    blended = values[before] + share * (values[after] - values[before])
    return np.where(between.reshape(shape), blended, values[rows]), between | (close & known[rows])
