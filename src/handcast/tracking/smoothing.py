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


class Filter:
    """Position and velocity, one frame at a time. `gated` makes it robust with no second pass."""

    def __init__(self, noise: Noise, gated: bool) -> None:
        self.noise, self.gated = noise, gated
        self.state: ndarray = np.zeros((2, 0))
        self.covariance = np.diag([1e3 * noise.measurement, 4 * noise.acceleration]) ** 2

    def step(self, value: Float[ndarray, " n"] | None, weight: float = 0.0, delay: float = 0.0) -> None:
        """The first step needs a value."""
        noise = self.noise
        if value is not None and not self.state.size:
            self.state = np.stack([value, np.zeros_like(value)])
        else:
            self.state = _STEP @ self.state
            self.covariance = _STEP @ self.covariance @ _STEP.T + noise.acceleration**2 * _PUSH
        if value is not None and weight > 0:
            sees = np.array([1.0, delay])
            surprise, spread = value - sees @ self.state, self.covariance @ sees
            variance = sees @ spread + noise.measurement**2 / weight
            if self.gated:
                # A measurement more than three deviations out counts only as far as that.
                variance *= max(1.0, np.sqrt((surprise**2).mean() / variance) / 3)
            self.state = self.state + np.outer(spread / variance, surprise)
            self.covariance = self.covariance - np.outer(spread, spread) / variance


def filtered(series: Series, noise: Noise) -> Float[ndarray, "T n"]:
    """Each frame from it and earlier ones."""
    return _forward(series, noise)[0][:, 0]


def smoothed(series: Series, noise: Noise) -> Float[ndarray, "T n"]:
    """Each frame from all of them, with outliers given less weight on each pass."""
    weights = series.weights
    for _ in range(3):
        states, covariances = _forward(series._replace(weights=weights), noise)
        ahead = _STEP @ covariances @ _STEP.T + noise.acceleration**2 * _PUSH
        gains = covariances @ _STEP.T @ np.linalg.inv(ahead)
        for t in reversed(range(len(states) - 1)):
            states[t] += gains[t] @ (states[t + 1] - _STEP @ states[t])
        errors = series.values - states[:, 0] - series.delays[:, None] * states[:, 1]
        weights = series.weights / (1 + (errors**2).mean(-1) / (2 * noise.measurement) ** 2)
    return states[:, 0]


def _forward(series: Series, noise: Noise) -> tuple[ndarray, ndarray]:
    own, frames = Filter(noise, gated=False), len(series.values)
    states, covariances = np.empty((frames, 2, series.values.shape[1])), np.empty((frames, 2, 2))
    for t, measurement in enumerate(zip(*series, strict=True)):
        own.step(*measurement)
        states[t], covariances[t] = own.state, own.covariance
    return states, covariances
