"""How far each frame of a track can be trusted.

The weights are a regression of the logarithm of the error, in metres, with which degraded copies of HOT3D and HD-EPIC
training clips repeat the clean clips' own tracks.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.ndimage import gaussian_filter1d

# Frames over which the detector's doubt counts, and from which a track's length earns it no more trust.
_SPREAD, _LONG = 4, 45
# The score of a frame in which the hand was not found.
_BRIDGED = 0.5
# Metres: the usual distance of a wearer's hand, and the expected error that gives a confidence of a half.
_USUAL, _HALF = 0.5, 0.035


def confidence(scores: Float[ndarray, " T"], distances: Float[ndarray, " T"]) -> Float[ndarray, " T"]:
    """From 0 to 1, given the detector's scores, which are 0 in a gap, and the hand's distances from the camera."""
    doubt = 1.01 - gaussian_filter1d(np.where(scores > 0, scores, _BRIDGED), _SPREAD, mode="nearest")
    sightings, oddness = min(int(np.count_nonzero(scores)), _LONG), np.abs(np.log(distances / _USUAL))
    error = np.exp(0.55 * np.log(doubt) - 0.36 * np.log(max(sightings, 1)) + 0.5 * oddness - 1.55)
    return 1 / (1 + (error / _HALF) ** 2)
