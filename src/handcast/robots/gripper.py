"""A parallel gripper between the tips of the thumb and the index finger."""

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import rigid, unit

# Metres: the width under which it is surely closed; and by which it must narrow to close, and widen to open.
_SHUT, _CLOSING, _OPENING = 0.03, 0.02, 0.015
# Seconds for which a change must last.
STEADY = 0.15


def tool_poses(joints: Float[ndarray, "T 21 3"]) -> Float[ndarray, "T 4 4"]:
    """Its origin is between the jaws, y runs from the thumb's to the other, and z points away from the wrist."""
    centre = (joints[:, 4] + joints[:, 8]) / 2
    # Tips that touch have no direction, so the joints behind them have a say.
    y = unit(joints[:, 8] - joints[:, 4] + 0.5 * (joints[:, 6] - joints[:, 2]) + 1e-9)
    x = unit(np.cross(y, centre - joints[:, 0]) + 1e-9)
    return rigid(np.stack([x, y, np.cross(x, y)], -1), centre)


def widths_of(joints: Float[ndarray, "T 21 3"]) -> Float[ndarray, " T"]:
    return np.linalg.norm(joints[:, 8] - joints[:, 4], axis=-1)


class Jaws:
    """Tells from widths, one at a time, whether it is closed. It goes by their changes, so a wide thing can be held."""

    def __init__(self) -> None:
        self._is_closed = False
        # The widest since it opened, or the narrowest since it closed.
        self._extreme = -np.inf

    def step(self, width: float) -> bool:
        if self._is_closed:
            changes = width > max(self._extreme + _OPENING, _SHUT + _OPENING / 2)
        else:
            changes = width < max(self._extreme - _CLOSING, _SHUT)
        self._is_closed ^= bool(changes)
        self._extreme = width if changes else (min if self._is_closed else max)(self._extreme, width)
        return self._is_closed


class Debouncer:
    """Follows a signal once that has stayed changed for a while."""

    def __init__(self) -> None:
        self.state: bool | None = None
        self._pending = 0.0

    def step(self, value: bool, seconds: float) -> bool:
        self._pending = self._pending + seconds if value != self.state else 0
        if self.state is None or self._pending >= STEADY:
            self.state, self._pending = value, 0
        return self.state


def steadied(signal: Bool[ndarray, " T"], fps: float) -> Bool[ndarray, " T"]:
    """Without its flickers, and without the delay that it takes to tell them."""
    debouncer, delay = Debouncer(), int(np.ceil(STEADY * fps - 1e-9)) - 1
    late = [debouncer.step(bool(value), 1 / fps + 1e-9) for value in signal]
    return np.array(late + late[-1:] * delay)[delay:]
