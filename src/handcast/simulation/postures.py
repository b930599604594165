"""Finger postures as joint angles, and one person's hands in any of them."""

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from handcast.hands.model import HandPose
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import MIDDLE_KNUCKLE
from handcast.hands.template import template

# For each finger, in radians: its spread (for the thumb, its swing across the palm), then the bend of each joint.
Posture = Float[ndarray, "*batch 5 4"]


def _posture(thumb: list[float], *fingers: list[float]) -> Posture:
    return np.array([thumb, *fingers])


RELAXED = _posture(
    [0.1, 0.15, 0.15, 0.15], [0, 0.2, 0.3, 0.15], [0, 0.22, 0.35, 0.15], [0, 0.22, 0.4, 0.15], [0, 0.2, 0.4, 0.15]
)
WIDE = _posture(
    [1.0, -0.45, 0.05, 0.05], [0.05, 0, 0.2, 0.15], [0, 0, 0.22, 0.15], [0, 0.02, 0.25, 0.15], [-0.05, 0.02, 0.25, 0.15]
)
PINCHED = _posture(
    [0.9, 0.12, 0.2, 0.25],
    [-0.1, 0.85, 0.75, 0.35],
    [0.08, 0.9, 0.8, 0.35],
    [0.12, 0.9, 0.8, 0.35],
    [0.2, 0.9, 0.7, 0.3],
)
CUPPED = _posture(
    [1.1, -0.62, 0.1, 0.1], [0, 0.05, 0.25, 0.2], [0, 0.05, 0.25, 0.2], [0.03, 0.05, 0.2, 0.15], [0.1, 0, 0.15, 0.1]
)
WRAPPED = _posture(
    [1.1, -0.05, 0.45, 0.6], [-0.05, 0.7, 1.3, 0.8], [0, 0.7, 1.3, 0.8], [0.05, 0.7, 1.2, 0.8], [0.15, 0.7, 1.0, 0.7]
)
POINTING = _posture(
    [0.5, 0.35, 0.5, 0.4], [0, 0.35, 0.2, 0.1], [0, 1.05, 1.6, 0.8], [0, 1.1, 1.6, 0.8], [0.1, 1.1, 1.6, 0.8]
)
FLAT = _posture(
    [0.0, 0.3, 0.1, 0.1], [-0.08, 0.15, 0.15, 0.1], [0, 0.18, 0.2, 0.1], [0.07, 0.15, 0.15, 0.1], [0.15, 0.1, 0.1, 0.1]
)
LOOSE_FIST = _posture(
    [0.45, 0.15, 0.35, 0.35], [0, 0.8, 1.2, 0.6], [0, 0.9, 1.3, 0.6], [0.03, 0.95, 1.3, 0.6], [0.08, 0.95, 1.2, 0.6]
)


class Person:
    """Two hands of one size. Results are in each wrist's frame."""

    def __init__(self, rng: Generator) -> None:
        self.model = hand_model()
        self.shape = self.model.mean_shape.repeat(2, 1)
        self.shape[:, :20] *= torch.tensor(rng.uniform(0.88, 1.12) * rng.normal(1, 0.02, 20), dtype=torch.float32)
        self.palm_length = float(self.shape[0, MIDDLE_KNUCKLE - 1])
        weights = template().weights
        # The finger that moves each vertex, or -1 for the palm and the ball of the thumb.
        by_finger = weights[:, 1:].reshape(-1, 5, 3).sum(-1)
        self.finger_of = np.where(by_finger.max(-1) > 0.9, by_finger.argmax(-1), -1)

    def joints(self, postures: Float[ndarray, "n 2 5 4"]) -> Float[ndarray, "n 2 21 3"]:
        axes = template().finger_axes
        bends = Rotation.from_rotvec((-postures[..., 1:, None] * axes[:, None, :, 0]).reshape(-1, 3))
        spread_axes = np.vstack([[0, -1, 0], axes[1:, :, 2]])
        spreads = Rotation.from_rotvec((postures[..., :1] * spread_axes).reshape(-1, 3)).as_matrix()
        fingers = bends.as_matrix().reshape(-1, 3, 3, 3)
        fingers[:, 0] = spreads @ fingers[:, 0]
        rotations = torch.tensor(fingers.reshape(len(postures), 2, 15, 3, 3), dtype=torch.float32)
        return self.model.joints(self.shape, HandPose(torch.zeros(2, 3), torch.eye(3), rotations)).numpy()

    def one_joints(self, side: int, postures: Float[ndarray, "n 5 4"]) -> Float[ndarray, "n 21 3"]:
        return self.joints(postures[:, None].repeat(2, 1))[:, side]

    def skin(self, postures: Float[ndarray, "n 2 5 4"]) -> Float[ndarray, "n 2 V 3"]:
        """By way of the joints, so that it is the skin that anyone gets who fits the episode's joints."""
        return self.model.skin(self.joints(postures), np.ones((len(postures), 2), bool))

    def one_skin(self, side: int, postures: Float[ndarray, "n 5 4"]) -> Float[ndarray, "n V 3"]:
        """The hands are mirror images, so one hand's postures are shared between the two."""
        paired = np.concatenate([postures, postures[: len(postures) % 2]]).reshape(-1, 2, 5, 4)
        skins = self.skin(paired)
        skins[:, 1 - side, :, 0] *= -1
        return skins.reshape(-1, *skins.shape[2:])[: len(postures)]
