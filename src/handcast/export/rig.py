"""An episode's hands as an upright skeleton, for the animation formats."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.geometry import rigid, unit
from handcast.hands.model import HandPose
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import BONE_STARTS, JOINTS, PIVOTS, SIDES


class Rig(NamedTuple):
    """The built-in hand, fitted to one side. At rest it is flat, and every joint has the wrist's axes.

    Measured bones change length a little from frame to frame. So a joint has a translation in each frame as
    well as a rotation, and together they give the episode's joints exactly.
    """

    side: int
    valid: Bool[ndarray, " T"]
    rest: Float[ndarray, "21 3"]
    skin: Float[ndarray, "V 3"]
    # In the parent joint's frame. While the hand is not valid, they hold its last pose, or its first.
    translations: Float[ndarray, "T 21 3"]
    rotations: Float[ndarray, "T 21 3 3"]

    @property
    def name(self) -> str:
        return SIDES[self.side]


def upright(episode: Episode) -> Float[ndarray, "4 4"]:
    """The smallest turn of the world about its origin that makes y point up."""
    up = unit(episode.upward.astype(float))
    turn = np.diag([1.0, -1, -1]) if up[1] < 1e-9 - 1 else Rotation.align_vectors([0, 1, 0], up)[0].as_matrix()
    return rigid(turn, np.zeros(3))


def rigs(episode: Episode) -> list[Rig]:
    """One for each hand that is ever valid."""
    if not episode.valid.any():
        raise HandcastError("it has no hand in any frame, so there is nothing to animate")
    hand, joints = hand_model(), episode.joints.astype(float)
    shape, pose = hand.fit(torch.tensor(joints), torch.tensor(episode.valid))
    same = torch.eye(3).to(shape)
    flat = HandPose(shape.new_zeros(2, 3), same.expand(2, 3, 3), same.expand(2, 15, 3, 3))
    rest, skin, found = hand.joints(shape[0], flat).numpy(), hand.vertices(shape[0], flat).numpy(), []
    for side in np.flatnonzero(episode.valid.any(0)).tolist():
        valid, mirror = episode.valid[:, side], np.array([1 if side else -1, 1, 1])
        held = np.maximum.accumulate(np.where(valid, np.arange(len(valid)), valid.argmax()))
        local = np.tile(np.eye(3), (len(valid), JOINTS, 1, 1))
        local[:, 0] = pose.rotation[:, side]
        local[:, PIVOTS[1:]] = pose.fingers[:, side].numpy() * np.outer(mirror, mirror)
        local, points = local[held], joints[held, side]
        turns, translations = local.copy(), points.copy()
        for joint, parent in enumerate(BONE_STARTS, 1):
            turns[:, joint] = turns[:, parent] @ local[:, joint]
            translations[:, joint] = ((points[:, joint] - points[:, parent])[:, None] @ turns[:, parent])[:, 0]
        found.append(Rig(side, valid, rest[side], skin[side], translations, local))
    return found
