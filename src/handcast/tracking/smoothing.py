"""A robust Kalman filter and smoother. The filter's pass is the causal estimate; the smoother's sees all."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

_STEP = np.array([[1.0, 1.0], [0.0, 1.0]])
# What one frame of white acceleration adds to the covariance of position and velocity.
_PUSH = np.array([[1 / 3, 1 / 2], [1 / 2, 1]])


class Noise(NamedTuple):
    """Standard deviations: of a measurement, and of the acceleration in one frame."""

    measurement: float
    acceleration: float


class Series(NamedTuple):
    """Measurements on a regular clock. The first has a weight above 0; a weight of 0 is a gap."""

    values: Float[ndarray, "T n"]
    weights: Float[ndarray, " T"]
    # How many frames after its tick each was taken, for video with another or a varying frame rate.
    delays: Float[ndarray, " T"]


def filtered(series: Series, noise: Noise) -> Float[ndarray, "T n"]:
    """Each frame from itself and earlier ones alone."""
    return _forward(series, noise, gated=True)[0][:, 0]


def smoothed(series: Series, noise: Noise) -> Float[ndarray, "T n"]:
    """Each frame from all of them, with outliers given less weight on each pass."""
    weights = series.weights
    for _ in range(3):
        states, covariances = _forward(series._replace(weights=weights), noise, gated=False)
        ahead = _STEP @ covariances @ _STEP.T + noise.acceleration**2 * _PUSH
        gains = covariances @ _STEP.T @ np.linalg.inv(ahead)
        for t in reversed(range(len(states) - 1)):
            states[t] += gains[t] @ (states[t + 1] - _STEP @ states[t])
        errors = series.values - states[:, 0] - series.delays[:, None] * states[:, 1]
        weights = series.weights / (1 + (errors**2).mean(-1) / (2 * noise.measurement) ** 2)
    return states[:, 0]


def _forward(series: Series, noise: Noise, gated: bool) -> tuple[ndarray, ndarray]:
    state = np.stack([series.values[0], np.zeros_like(series.values[0])])
    covariance = np.diag([1e3 * noise.measurement, 4 * noise.acceleration]) ** 2
    states, covariances = np.empty((len(series.values), *state.shape)), np.empty((len(series.values), 2, 2))
    for t, (value, weight, delay) in enumerate(zip(*series, strict=True)):
        if t:
            state, covariance = _STEP @ state, _STEP @ covariance @ _STEP.T + noise.acceleration**2 * _PUSH
        if weight > 0:
            sees = np.array([1.0, delay])
            surprise, spread = value - sees @ state, covariance @ sees
            variance = sees @ spread + noise.measurement**2 / weight
            if gated:
                # A measurement more than three deviations out counts only as far as that.
                variance *= max(1.0, np.sqrt((surprise**2).mean() / variance) / 3)
            state = state + np.outer(spread / variance, surprise)
            covariance = covariance - np.outer(spread, spread) / variance
        states[t], covariances[t] = state, covariance
    return states, covariances
