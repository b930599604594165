"""The possible hand that is nearest to 21 free joints: of a given shape, with every joint within its limits.

It is the built-in hand's skeleton, in NumPy, so that tracking needs no torch.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry.transforms import cross
from handcast.hands.skeleton import KNUCKLES, LIMITS, MIDDLE_KNUCKLE, WRIST, bone_lengths
from handcast.hands.template import template

# For each finger, its knuckle's place in the palm and the lengths of its three bones.
Shape = Float[ndarray, "*batch 5 6"]
# A degree inside, so that rounding does not put a joint past its limit.
_LIMITS = np.radians(LIMITS + np.array([1, -1])).reshape(5, 3, 2, 2)
# How far a bone is aimed at its joint's place, against keeping its direction. With more, a finger that overshoots the
# place folds back and forth.
_PULL = 0.25


def shape_of(joints: Float[ndarray, "n 21 3"]) -> Shape:
    """The same for a left hand as for a right one, but for the sign of z."""
    offsets = joints - joints[:, WRIST, None]
    phalanges = bone_lengths(joints).reshape(-1, 5, 4)[..., 1:]
    return np.concatenate([offsets[:, KNUCKLES] @ _palm_axes(offsets), phalanges], -1)


def possible_hands(
    joints: Float[ndarray, "n 21 3"], shape: Shape, side: int, length: float
) -> Float[ndarray, "n 21 3"]:
    """With the same centre. `shape` may have any scale, such as a sum over frames."""
    middle = shape[(MIDDLE_KNUCKLE - 1) // 4]
    shape = shape * length / (np.linalg.norm(middle[:3]) + middle[3:].sum())
    flip, centres = np.array([1, 1, 2 * side - 1]), joints.mean(1, keepdims=True)
    axes = _palm_axes(joints - joints[:, WRIST, None]) * flip
    local, palm, lengths = (joints - centres) @ axes, np.vstack([np.zeros(3), shape[:, :3] * flip]), shape[:, 3:]
    local -= (local[:, [WRIST, *KNUCKLES]] - palm).mean(1, keepdims=True)
    fingers = local[:, 1:].reshape(-1, 5, 4, 3)
    directions = _unit(np.diff(fingers, axis=2))
    chain, frame = [np.broadcast_to(palm[1:], fingers[:, :, 0].shape)], template().finger_axes
    for bone in range(3):
        aim = (1 - _PULL) * lengths[:, bone, None] * directions[:, :, bone] + _PULL * (
            fingers[:, :, bone + 1] - chain[-1]
        )
        frame = frame @ _limited_swing((_unit(aim)[..., None, :] @ frame)[..., 0, :], bone)
        chain.append(chain[-1] + lengths[:, bone, None] * frame[..., 1])
    posed = np.concatenate([np.zeros_like(centres), np.stack(chain, 2).reshape(-1, 20, 3)], 1)
    return (posed - posed.mean(1, keepdims=True)) @ axes.mT + centres


def _limited_swing(direction: Float[ndarray, "n 5 3"], bone: int) -> Float[ndarray, "n 5 3 3"]:
    """The smallest rotation from y toward a direction that this joint of each finger allows."""
    bend = np.arctan2(-direction[..., 2], direction[..., 1]).clip(*_LIMITS[:, bone, 0].T)
    lean = np.arcsin(direction[..., 0].clip(-1, 1)).clip(*_LIMITS[:, bone, 1].T)
    end = np.stack([np.sin(lean), np.cos(lean) * np.cos(bend), -np.cos(lean) * np.sin(bend)], -1)
    half = _unit(end + np.array([0, 1, 0]))
    return np.eye(3) + 2 * (end[..., None] * np.array([0, 1, 0]) - half[..., None] * half[..., None, :])


def _palm_axes(offsets: Float[ndarray, "n 21 3"]) -> Float[ndarray, "n 3 3"]:
    y, across = _unit(offsets[:, KNUCKLES[1:]].sum(1)), offsets[:, KNUCKLES[4]] - offsets[:, KNUCKLES[1]]
    x = _unit(across - y * (across * y).sum(-1, keepdims=True))
    return np.stack([x, y, cross(x, y)], -1)


def _unit(vectors: ndarray) -> ndarray:
    """A detector may put two joints in one place."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
