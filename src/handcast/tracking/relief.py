"""A hand in metres from MediaPipe's landmarks, by a network of ours that learnt their depths on renders.

For each joint it gives the depth within the hand, and then the logarithm of the hand's radius, all in `UNIT`.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from handcast.geometry import look_at, unit
from handcast.hands.skeleton import JOINTS
from handcast.tracking.depth import solve_depths

# Metres: about how far a hand's joints lie from their centre.
UNIT = 0.04
# The median size at which MediaPipe draws a rendered hand, against that of its joints.
_SPAN = 0.92


def described(sides: Int[ndarray, " n"], landmarks: Float[ndarray, "n 21 3"]) -> tuple[ndarray, Float[ndarray, "n 1"]]:
    """The network's input: a right hand of unit radius in the middle of the picture, and its direction. And the angle
    that its radius takes up."""
    rights = landmarks * np.where(sides[:, None, None] == 0, [-1.0, 1, 1], 1)
    axes = look_at(np.zeros(3), unit(rights).mean(1), np.array([0, -1.0, 0]))[:, :3, :3]
    local = rights @ axes
    flat, logs = local[..., :2] / local[..., 2:], np.log(np.linalg.norm(local, axis=-1, keepdims=True))
    radius = np.sqrt((flat**2).sum(-1).mean(-1))[:, None]
    seen = np.dstack([flat, (logs - logs.mean(1, keepdims=True)) / 2]).reshape(len(sides), -1) / radius
    return np.hstack([seen, axes[..., 2]]).astype(np.float32), radius


def in_metres(
    network: Callable[[ndarray], ndarray], sides: Int[ndarray, " n"], landmarks: Float[ndarray, "n 21 3"]
) -> tuple[Float[ndarray, "n 21 3"], Float[ndarray, " n"]]:
    """Hands of average size on the landmarks' own rays, and the `span` of each.

    The network and the bones' lengths each give depths and a distance, and the truth is taken to lie halfway.
    """
    (seen, radius), rays = described(sides, landmarks), unit(landmarks)
    answer = network(seen)
    learnt = UNIT * (np.exp(answer[:, JOINTS:]) / radius + answer[:, :JOINTS]).clip(0.5)
    solved = np.linalg.norm(solve_depths(rays * learnt[..., None], 4), axis=-1)
    nearer = learnt.mean(1, keepdims=True) - solved.mean(1, keepdims=True)
    joints = rays * ((learnt - nearer + solved) / 2).clip(0.01)[..., None]
    return joints, np.sqrt(_SPAN * learnt.mean(1) / solved.mean(1))
