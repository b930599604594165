"""Metres for the odometry's unit of length, which is the background's median depth.

Pictures fix a path only up to scale. Hands have a known size, and so a distance, and people work on things that lie a
little beyond them. A Kalman filter weighs that, over many pictures, against how the odometry says its unit changed.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.tracking.odometry import Step

# How many times as far as a hand the background around it is, and the background's usual depth in metres.
_BEYOND, _USUAL = 1.6, 0.73
# What one picture's hands, and the usual depth, add to the precision of the logarithm. Both are small because their
# errors last for many pictures.
_BY_HANDS, _BY_HABIT = 0.5, 0.15
# Variances of the logarithm: at first, and what is added by any picture, by a new key, and by getting lost.
_AT_FIRST, _BY_PICTURE, _BY_KEY, _BY_LOSS = 0.2**2, 1e-6, 0.05**2, 0.1


class Scale(NamedTuple):
    """A belief about the logarithm of the unit in metres."""

    mean: float = float(np.log(_USUAL))
    variance: float = _AT_FIRST

    def after(self, step: Step) -> "Scale":
        drift = _BY_PICTURE + _BY_KEY * bool(step.rescaling) + _BY_LOSS * step.lost
        return Scale(self.mean + step.rescaling, self.variance + drift)

    def seeing(self, hands: Float[ndarray, " n"], background: Float[ndarray, " n"] | None) -> "Scale":
        """Given the hands' distances in metres, and that of the background around each in the odometry's unit."""
        beliefs = [(self.mean, 1 / self.variance), (np.log(_USUAL), _BY_HABIT)]
        if len(hands) and background is not None:
            beliefs.append((np.log(_BEYOND * hands / background).mean(), _BY_HANDS))
        precision = sum(weight for _, weight in beliefs)
        return Scale(float(sum(mean * weight for mean, weight in beliefs) / precision), 1 / precision)


def smoothed_units(scales: list[Scale], steps: list[Step]) -> Float[ndarray, " T"]:
    """Each step's unit in metres, from all pictures, given the belief before each (Rauch, Tung and Striebel, 1965)."""
    means = [scale.mean for scale in scales]
    for t in reversed(range(len(means) - 1)):
        ahead = scales[t].after(steps[t])
        means[t] += scales[t].variance / ahead.variance * (means[t + 1] - ahead.mean)
    return np.exp(means)
