"""A frame's action is 138 values: the camera's rotation (9) and position (3), then each hand's 21 joints.

A layout converts between those and a `Track` in any world.
"""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import fit_rotation, invert, rigid
from handcast.models.batching import Track

Actions = Float[ndarray, "*batch T 138"]


class Layout(ABC):
    """Made for one clip, from its last observed camera and the world's up direction."""

    def __init__(self, T_world_camera: Float[ndarray, "4 4"], up: ndarray | None) -> None:
        self.T_own_world = self._frame(T_world_camera.astype(float), up)

    def encode(self, track: Track) -> Actions:
        """A hand that is not valid is written as last seen, or else as first seen, or else as `_unseen` gives it."""
        own = track.moved(self.T_own_world)
        hands = self._hands(own.joints, own.camera)
        frames = np.arange(len(hands))[:, None]
        nearest = np.maximum.accumulate(np.where(own.valid, frames, own.valid.argmax(0)), 0)
        hands = np.where(own.valid.any(0).reshape(2, 1, 1), hands[nearest, [0, 1]], self._unseen(own.camera))
        parts = *self._camera(own.camera), hands
        return np.concatenate([part.reshape(len(hands), -1) for part in parts], -1).astype(np.float32)

    def decode(self, actions: Actions, valid: Bool[ndarray, "T 2"]) -> Track:
        rotation, position, hands = np.split(actions.astype(float), [9, 12], -1)
        rotation, position = self._camera_back(rotation.reshape(-1, 3, 3), position)
        camera = rigid(fit_rotation(np.eye(3), rotation.mT), position)
        joints = self._hands_back(hands.reshape(-1, 2, 21, 3), camera)
        return Track(joints, valid, camera).moved(invert(self.T_own_world))

    def _camera(self, camera: ndarray) -> tuple[ndarray, ndarray]:
        return camera[:, :3, :3], camera[:, :3, 3]

    def _camera_back(self, rotation: ndarray, position: ndarray) -> tuple[ndarray, ndarray]:
        return rotation, position

    def _unseen(self, camera: ndarray) -> ndarray:
        return np.zeros(())

    @abstractmethod
    def _frame(self, T_world_camera: ndarray, up: ndarray | None) -> ndarray: ...

    @abstractmethod
    def _hands(self, joints: ndarray, camera: ndarray) -> ndarray: ...

    @abstractmethod
    def _hands_back(self, hands: ndarray, camera: ndarray) -> ndarray: ...


def channel_values(rotation: ndarray, position: ndarray, wrists: ndarray, fingers: ndarray) -> Actions:
    """Spread a value for the camera's rotation, its position, each wrist and each hand's fingers over the channels."""
    left, right = (np.stack([wrists[..., side], fingers[..., side]], -1) for side in (0, 1))
    values = np.concatenate([np.stack([rotation, position], -1), left, right], -1)
    return values.repeat([9, 3, 3, 60, 3, 60], -1).astype(np.float32)
