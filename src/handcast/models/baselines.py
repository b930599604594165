"""Forecasts that learn nothing, which a model has to beat."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Episode
from handcast.geometry import transform_points
from handcast.hands.template import template


def hold_still(past: Episode, horizon: int) -> Float[ndarray, "T 2 21 3"]:
    """Each hand stays where it was last seen. One that was never seen lies flat in front of the camera."""
    joints, valid = past.observed
    flat = (template().joints[:, [0, 2, 1]] * [1, -1, 1] + [0.15, 0.15, 0.35]) * [[[-1, 1, 1]], [[1, 1, 1]]]
    last = joints[len(past) - 1 - valid[::-1].argmax(0), [0, 1]]
    last = np.where(np.reshape(valid.any(0), (2, 1, 1)), last, transform_points(past.T_world_camera[-1], flat))
    return np.repeat(last[None], horizon, 0)


def constant_velocity(past: Episode, horizon: int) -> Float[ndarray, "T 2 21 3"]:
    """Each joint keeps the velocity of the last two frames. A hand missing from either holds still."""
    joints, valid = (values[-2:] for values in past.observed)
    velocity = (joints[-1] - joints[0]) * np.reshape(valid.all(0), (2, 1, 1))
    return hold_still(past, horizon) + np.arange(1, horizon + 1)[:, None, None, None] * velocity


HOLD_STILL = "hold still"
BASELINES = {HOLD_STILL: hold_still, "constant velocity": constant_velocity}
