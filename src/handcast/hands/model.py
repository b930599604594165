"""The interface that every hand model offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor


@dataclass(frozen=True)
class HandPose:
    """Both hands, left then right.

    A wrist's axes are y toward the knuckles, z out of the back of the hand, and x = y × z. `fingers` holds
    three rotations a finger, thumb first, each relative to its parent and written as for a right hand, so
    that equal values give mirror-image hands.
    """

    position: Float[Tensor, "*batch 2 3"]
    rotation: Float[Tensor, "*batch 2 3 3"]
    fingers: Float[Tensor, "*batch 2 15 3 3"]


class Fit(NamedTuple):
    """One shape for a clip, with a time axis of 1, and a pose for each frame."""

    shape: Float[Tensor, "*batch 1 2 values"]
    pose: HandPose


class HandModel(ABC):
    """A stateless, differentiable map from shape and pose to joints and skin.

    The batch axes of shape and pose broadcast, and results follow their device and type.
    """

    name: str
    vertex_count: int
    mean_shape: Float[Tensor, " values"]
    # Anticlockwise seen from outside, for the left hand and the right.
    faces: Int[np.ndarray, "2 faces 3"]

    @abstractmethod
    def joints(self, shape: Float[Tensor, "*#batch 2 values"], pose: HandPose) -> Float[Tensor, "*b 2 21 3"]:
        """The 21 joints, in the frame of the pose."""

    @abstractmethod
    def vertices(self, shape: Float[Tensor, "*#batch 2 values"], pose: HandPose) -> Float[Tensor, "*b 2 V 3"]:
        """The skin, in the frame of the pose."""

    @abstractmethod
    def limited(self, fingers: Float[Tensor, "*batch 15 3 3"]) -> Float[Tensor, "*batch 15 3 3"]:
        """The nearest finger rotations that a human hand can make."""

    @abstractmethod
    def fit(self, joints: Float[Tensor, "*batch T 2 21 3"], valid: Bool[Tensor, "*batch T 2"]) -> Fit:
        """The shape and poses that give these joints. A hand that is not valid gets a flat rest pose."""

    def skin(
        self, joints: Float[np.ndarray, "T 2 21 3"], valid: Bool[np.ndarray, "T 2"]
    ) -> Float[np.ndarray, "T 2 V 3"]:
        """The vertices of the hands that have these joints."""
        return self.vertices(*self.fit(torch.tensor(joints), torch.tensor(valid))).numpy()

    def residual(self, joints: Float[Tensor, "*batch T 2 21 3"], valid: Bool[Tensor, "*batch T 2"]) -> float:
        """The mean distance, in metres, from the valid joints to those of their fit."""
        return (self.joints(*self.fit(joints, valid)) - joints)[valid].norm(dim=-1).mean().item()
