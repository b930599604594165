"""The 21 joints: the wrist, then thumb, index, middle, ring and little finger, from base to tip."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import rigid, unit

SIDES = ("left", "right")
JOINTS = 21
WRIST, MIDDLE_KNUCKLE = 0, 9
KNUCKLES = [1, 5, 9, 13, 17]
FINGERTIPS = [4, 8, 12, 16, 20]
KEY_JOINTS = [WRIST, *FINGERTIPS]
# The joints that turn: all but the tips.
PIVOTS = [joint for joint in range(JOINTS) if joint not in FINGERTIPS]
_FINGERS = "thumb", "index", "middle", "ring", "little"
JOINT_NAMES = ["wrist", *(f"{finger}_{place}" for finger in _FINGERS for place in (1, 2, 3, "tip"))]
# Bone i runs from joint BONE_STARTS[i] to joint i + 1.
BONE_STARTS = [WRIST if joint in KNUCKLES else joint - 1 for joint in range(1, JOINTS)]
# Degrees, for each of the 15 joints: the least and the most bend, and likewise the lean.
_THUMB = [[-60, 70], [-70, 70]], [[-40, 80], [-45, 45]], [[-50, 95], [-35, 35]]
_FINGER = [[-45, 100], [-45, 45]], [[-20, 120], [-25, 25]], [[-30, 95], [-25, 25]]
LIMITS = np.array(_THUMB + 4 * _FINGER)
# Where relaxed elbows are, in the frame of a camera on the head.
_ELBOWS = np.array([[-0.3, 0.34, 0.09], [0.3, 0.34, 0.09]])


def guessed_forearms(joints: Float[ndarray, "*batch 21 3"], sides: ndarray | int) -> Float[ndarray, "*batch 3"]:
    """Between the line to a relaxed elbow and the hand's own axis."""
    wrists = joints[..., WRIST, :]
    return unit(unit(_ELBOWS[sides] - wrists) - 0.65 * unit(joints[..., MIDDLE_KNUCKLE, :] - wrists + 1e-9))


def wrist_poses(joints: Float[ndarray, "*batch 21 3"], side: int) -> Float[ndarray, "*batch 4 4"]:
    """With the hand models' axes: y toward the four knuckles, and z out of the back of the hand."""
    wrists = joints[..., WRIST, :]
    y = unit(joints[..., 5::4, :].mean(-2) - wrists)
    z = unit((2 * side - 1) * np.cross(joints[..., 17, :] - joints[..., 5, :], y))
    return rigid(np.stack([np.cross(y, z), y, z], -1), wrists)


def bone_lengths(joints: Float[ndarray, "*batch 21 3"]) -> Float[ndarray, "*batch 20"]:
    return np.linalg.norm(joints[..., 1:, :] - joints[..., BONE_STARTS, :], axis=-1)


def hand_length(joints: Float[ndarray, "*batch 21 3"]) -> Float[ndarray, "*batch"]:
    """The length along the bones from the wrist to the tip of the middle finger."""
    return bone_lengths(joints)[..., MIDDLE_KNUCKLE - 1 : MIDDLE_KNUCKLE + 3].sum(-1)
