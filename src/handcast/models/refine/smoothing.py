"""A fixed linear smoother for decoded motion."""

from functools import cache

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.models.motion_base.trajectory import Poses, channels


@cache
def smoothers(frames: int, weight: float) -> Float[ndarray, "2 T T"]:
    """The maps y ↦ argmin |x − y|² + weight · |jerk of x|², with a free start and with x = 0 at frame 0."""
    identity = np.eye(frames + 1)
    jerks = np.diff(identity[1:, 1:], 3, 0), np.diff(identity, 3, 0)[:, 1:]
    return np.stack([np.linalg.inv(identity[1:, 1:] + weight * jerk.T @ jerk) for jerk in jerks])


def smoothed(poses: Poses, anchor: Poses, weight: float) -> Poses:
    """A hand that was seen stays joined to its past."""
    start = anchor.state[:, None]
    free, pinned = start.new_tensor(smoothers(poses.state.shape[1], weight))[:, None] @ (poses.state - start)
    return poses._replace(state=start + pinned.where(channels(anchor.valid)[:, None], free))
