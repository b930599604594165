"""The compact model's layout of actions."""

import numpy as np
from numpy import ndarray

from handcast.geometry import invert
from handcast.models.world_base.actions import Layout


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
