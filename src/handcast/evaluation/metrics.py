"""Metrics of predicted hands. Distances are in the joints' unit.

Everything is scored on the true hands' mask, so a model gains nothing by declaring a hand absent. A metric
with nothing to score is NaN.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpy import ndarray

from handcast.geometry import fit_similarity, transform_points
from handcast.hands.skeleton import JOINTS, KEY_JOINTS

Joints = Float[ndarray, "*#batch T 2 21 3"]
Mask = Bool[ndarray, "*#batch T 2"]
Score = Float[ndarray, "*batch"]


def mpjpe(predicted: Joints, true: Joints, valid: Mask) -> Score:
    """The mean distance between matching joints."""
    return _mean(np.linalg.norm(predicted - true, axis=-1), valid)


def mpjpe_pa(predicted: Joints, true: Joints, valid: Mask) -> Score:
    """MPJPE after one similarity transform, fitted to the whole trajectory."""
    return mpjpe(_aligned(predicted, true, valid), true, valid)


def mpjpe_fa(predicted: Joints, true: Joints, valid: Mask) -> Score:
    """MPJPE after the similarity transform that is fitted on the first frame with a hand."""
    shown = valid.any(-1, keepdims=True)
    return mpjpe(_aligned(predicted, true, valid & (shown.cumsum(-2) == 1)), true, valid)


def average_distance(predicted: Joints, true: Joints, valid: Mask) -> Score:
    """EgoDex's measure: the mean distance of the wrist and the five fingertips."""
    return mpjpe(predicted[..., KEY_JOINTS, :], true[..., KEY_JOINTS, :], valid)


def final_distance(predicted: Joints, true: Joints, valid: Mask) -> Score:
    """`average_distance` in the last frame."""
    return average_distance(predicted[..., -1:, :, :, :], true[..., -1:, :, :, :], valid[..., -1:, :])


def jerk(joints: Joints, valid: Mask) -> Score:
    """The mean norm of the third difference, per frame³, over runs of four valid frames."""
    runs = valid[..., 3:, :] & valid[..., 2:-1, :] & valid[..., 1:-2, :] & valid[..., :-3, :]
    return _mean(np.linalg.norm(np.diff(joints, 3, axis=-4), axis=-1), runs)


def diversity(samples: Float[ndarray, "K T 2 21 3"], valid: Bool[ndarray, "T 2"]) -> float:
    """The mean MPJPE between two different samples."""
    pairs = [mpjpe(a, b, valid) for a, b in combinations(samples, 2)]
    return float(np.mean(pairs)) if pairs else np.nan


class ContactCounts(NamedTuple):
    hits: int
    false_alarms: int
    misses: int

    @property
    def f1(self) -> float:
        return 2 * self.hits / (self.hits + sum(self)) if any(self) else np.nan


def contact_counts(
    predicted: Float[ndarray, "T 2 V"], true: Shaped[ndarray, "T 2 V"], valid: Bool[ndarray, "T 2"]
) -> ContactCounts:
    """Vertices at 0.5, in frames with true contact. Sum the counts of a set for its micro-averaged F1."""
    touching = (true > 0.5) & valid[..., None]
    guessed = (predicted > 0.5) & valid[..., None] & touching.any((1, 2), keepdims=True)
    return ContactCounts(*(int(x.sum()) for x in (guessed & touching, guessed & ~touching, ~guessed & touching)))


def _mean(values: Float[ndarray, "*batch T 2 joints"], valid: Mask) -> Score:
    with np.errstate(invalid="ignore"):
        return np.where(valid, values.mean(-1), 0).sum((-2, -1)) / valid.sum((-2, -1))


def _aligned(predicted: Joints, true: Joints, fitted: Mask) -> Joints:
    predicted, true, weights = np.broadcast_arrays(predicted, true, fitted[..., None, None])
    flat = (*predicted.shape[:-4], predicted.shape[-4] * 2 * JOINTS, 3)
    points = predicted.reshape(flat).astype(float)
    T = fit_similarity(points, true.reshape(flat), weights.reshape(flat)[..., 0].astype(float))
    return transform_points(T, points).reshape(predicted.shape)
