"""A frame's action is 138 values: the camera's rotation (9) and position (3), then each hand's 21 joints.

The two layouts here convert between those and a `Track` in any world.
"""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import fit_rotation, invert, rigid, transform_points, unit
from handcast.models.batching import Track

Actions = Float[ndarray, "*batch T 138"]


class Layout(ABC):
    """Made for one clip, from its last observed camera and the world's up direction."""

    def __init__(self, T_world_camera: Float[ndarray, "4 4"], up: ndarray | None) -> None:
        self.T_own_world = self._frame(T_world_camera.astype(float), up)

    def encode(self, track: Track) -> Actions:
        """A hand that is not valid is written as it was last seen, or else first seen, or else as zeros."""
        own = track.moved(self.T_own_world)
        hands = self._hands(own.joints, own.camera)
        frames = np.arange(len(hands))[:, None]
        nearest = np.maximum.accumulate(np.where(own.valid, frames, own.valid.argmax(0)), 0)
        hands = hands[nearest, [0, 1]] * own.valid.any(0).reshape(2, 1, 1)
        parts = *self._camera(own.camera), hands
        return np.concatenate([part.reshape(len(hands), -1) for part in parts], -1).astype(np.float32)

    def decode(self, actions: Actions, valid: Bool[ndarray, "T 2"]) -> Track:
        rotation, position, hands = np.split(actions.astype(float), [9, 12], -1)
        rotation, position = self._camera_back(rotation.reshape(-1, 3, 3), position)
        camera = rigid(fit_rotation(np.eye(3), rotation.mT), position)
        joints = self._hands_back(hands.reshape(-1, 2, 21, 3), camera)
        return Track(joints, valid, camera).moved(invert(self.T_own_world))

    @abstractmethod
    def _frame(self, T_world_camera: ndarray, up: ndarray | None) -> ndarray: ...

    @abstractmethod
    def _camera(self, camera: ndarray) -> tuple[ndarray, ndarray]: ...

    @abstractmethod
    def _camera_back(self, rotation: ndarray, position: ndarray) -> tuple[ndarray, ndarray]: ...

    @abstractmethod
    def _hands(self, joints: ndarray, camera: ndarray) -> ndarray: ...

    @abstractmethod
    def _hands_back(self, hands: ndarray, camera: ndarray) -> ndarray: ...


class RawLayout(Layout):
    """As released: metres, the camera in EgoDex's world, and the hands in each frame's own camera.

    A world whose y axis is up is kept. Any other is stood upright, with the camera at a seated person's height.
    """

    def _frame(self, T_world_camera: ndarray, up: ndarray | None) -> ndarray:
        if up is not None and np.allclose(unit(up), [0, 1, 0]):
            return np.eye(4)
        right, down, forward = T_world_camera[:3, :3].T
        # Without an up direction, the camera is taken to look down at a table.
        y = unit(-0.8 * down - 0.6 * forward if up is None else up)
        z = unit(np.cross(right, y))
        rotation = np.stack([np.cross(y, z), y, z])
        return rigid(rotation, np.array([0, 1.1, 0]) - rotation @ T_world_camera[:3, 3])

    def _camera(self, camera: ndarray) -> tuple[ndarray, ndarray]:
        return camera[:, :3, :3], camera[:, :3, 3]

    def _camera_back(self, rotation: ndarray, position: ndarray) -> tuple[ndarray, ndarray]:
        return rotation, position

    def _hands(self, joints: ndarray, camera: ndarray) -> ndarray:
        return transform_points(invert(camera)[:, None], joints)

    def _hands_back(self, hands: ndarray, camera: ndarray) -> ndarray:
        return transform_points(camera[:, None], hands)


class RelativeLayout(Layout):
    """In the frame of the last observed camera, with fingers relative to their wrist, and all of a size near 1."""

    _TURN, _SHIFT, _WRIST, _FINGERS = 0.15, 0.05, 0.15, 0.06
    _USUAL_WRIST = np.array([0, 0.1, 0.4])

    def _frame(self, T_world_camera: ndarray, up: ndarray | None) -> ndarray:
        return invert(T_world_camera)

    def _camera(self, camera: ndarray) -> tuple[ndarray, ndarray]:
        return (camera[:, :3, :3] - np.eye(3)) / self._TURN, camera[:, :3, 3] / self._SHIFT

    def _camera_back(self, rotation: ndarray, position: ndarray) -> tuple[ndarray, ndarray]:
        return rotation * self._TURN + np.eye(3), position * self._SHIFT

    def _hands(self, joints: ndarray, camera: ndarray) -> ndarray:
        wrists, fingers = np.split(joints, [1], -2)
        return np.concatenate([(wrists - self._USUAL_WRIST) / self._WRIST, (fingers - wrists) / self._FINGERS], -2)

    def _hands_back(self, hands: ndarray, camera: ndarray) -> ndarray:
        wrists = hands[..., :1, :] * self._WRIST + self._USUAL_WRIST
        return np.concatenate([wrists, wrists + hands[..., 1:, :] * self._FINGERS], -2)


def channel_values(rotation: ndarray, position: ndarray, wrists: ndarray, fingers: ndarray) -> Actions:
    """Spread a value for the camera's rotation, its position, each wrist and each hand's fingers over the channels."""
    left, right = (np.stack([wrists[..., side], fingers[..., side]], -1) for side in (0, 1))
    values = np.concatenate([np.stack([rotation, position], -1), left, right], -1)
    return values.repeat([9, 3, 3, 60, 3, 60], -1).astype(np.float32)
