"""The released layout of actions."""

import numpy as np
from numpy import ndarray

from handcast.geometry import invert, rigid, transform_points, unit
from handcast.hands.template import template
from handcast.models.world_base.actions import Layout

# Metres from a seated person's eyes to a resting right wrist: to the right, up and back.
_RESTING_WRIST = np.array([0.22, -0.38, -0.2])


class RawLayout(Layout):
    """Metres: the camera in EgoDex's world, and the hands in each frame's own camera.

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

    def _hands(self, joints: ndarray, camera: ndarray) -> ndarray:
        return transform_points(invert(camera)[:, None], joints)

    def _hands_back(self, hands: ndarray, camera: ndarray) -> ndarray:
        return transform_points(camera[:, None], hands)


class RestingLayout(RawLayout):
    """A hand that is never seen lies still beside the body, palm down."""

    def __init__(self, T_world_camera: ndarray, up: ndarray | None) -> None:
        super().__init__(T_world_camera, up)
        camera, y = self.T_own_world @ T_world_camera, np.array([0.0, 1, 0])
        z = unit(np.cross(camera[:3, 0], y))
        T_own_body = rigid(np.stack([np.cross(y, z), y, z], 1), camera[:3, 3])
        right = template().joints[:, [0, 2, 1]] * [1, 1, -1] + _RESTING_WRIST
        self._resting = transform_points(T_own_body, np.stack([right * [-1, 1, 1], right]))

    def _unseen(self, camera: ndarray) -> ndarray:
        return self._hands(self._resting, camera)
