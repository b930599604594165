"""How far each frame of a track can be trusted.

The weights are a regression of the logarithm of the error, in metres, with which degraded copies of HOT3D and HD-EPIC
training clips repeat the clean clips' own tracks. That of a track's length is set by judgement, since a false
hand has no clean counterpart, and is most often brief.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

# Frames over which evidence counts, and from which a track's length earns it no more trust.
_SPREAD, _LONG = 5, 45
# The score of a frame in which the hand was not found.
_BRIDGED = 0.5
# Metres: the usual distance of a wearer's hand, and the expected error that gives a confidence of a half.
_USUAL, _HALF = 0.45, 0.035
# In the order of `_signs`.
_WEIGHTS, _OFFSET = np.array([0.25, -0.25, 0.75, 0.23, 0.14, 0.98]), 3.6


class Evidence(NamedTuple):
    """For each frame of a track. Lengths are in metres, for a hand of average size."""

    # The detector's, and 0 where it saw nothing.
    scores: Float[ndarray, " T"]
    distances: Float[ndarray, " T"]
    # How far the detection is from the smoothed track, in its pose and in the logarithm of its distance.
    pose_jitter: Float[ndarray, " T"]
    distance_jitter: Float[ndarray, " T"]
    # How far the smoothed joints had to move to make a possible hand.
    strain: Float[ndarray, " T"]


def confidence(evidence: Evidence) -> Float[ndarray, " T"]:
    """From 0 to 1."""
    error = np.exp(_signs(evidence) @ _WEIGHTS + _OFFSET)
    return 1 / (1 + (error / _HALF) ** 2)


def _signs(evidence: Evidence) -> Float[ndarray, "T 6"]:
    seen = 1.0 * (evidence.scores > 0)

    def nearby(values: ndarray) -> ndarray:
        return gaussian_filter1d(values, _SPREAD, mode="nearest")

    def where_seen(values: ndarray) -> ndarray:
        return nearby(values * seen) / (nearby(seen) + 1e-6)

    # A slow hand is looked at in every other picture, which is no gap.
    gap = maximum_filter1d(seen, 3) == 0
    signs = (
        1.01 - np.where(gap, _BRIDGED, where_seen(evidence.scores)),
        np.full(len(gap), min(np.count_nonzero(~gap), _LONG)),
        np.maximum(evidence.distances / _USUAL, _USUAL / evidence.distances),
        where_seen(evidence.pose_jitter) + 0.005,
        where_seen(evidence.distance_jitter) + 0.03,
        nearby(evidence.strain) + 0.008,
    )
    return np.log(np.stack(signs, -1))
