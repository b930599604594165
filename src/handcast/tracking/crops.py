"""Virtual cameras that are turned to face a subject.

A hand at the edge of a wide lens then looks as it would in the middle, and its joints come back in a known frame.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import look_at
from handcast.geometry.cameras import Intrinsics
from handcast.hands.skeleton import JOINTS, WRIST
from handcast.media.images import Picture

# The weights of a hand's middle. The joints' mean would lie among the fingers.
MIDDLE = 0.8 / JOINTS + 0.2 * np.eye(JOINTS)[WRIST]
_UP = np.array([0, -1.0, 0])


class Crop(NamedTuple):
    """A square virtual camera. `reach` is the tangent of half its field of view."""

    R_camera_crop: Float[ndarray, "3 3"]
    reach: float

    @property
    def is_possible(self) -> bool:
        return bool(1e-3 < self.reach < 2 and self.R_camera_crop[2, 2] > 0.1)

    def intrinsics(self, size: int) -> Intrinsics:
        focal, centre = size / 2 / self.reach, (size - 1) / 2
        return np.array([[focal, 0, centre], [0, focal, centre], [0, 0, 1]])

    def matrix(self, size: int) -> Float[ndarray, "3 3"]:
        """From the crop's (x, y, 1), with (0, 0) at its corner, to a ray in the camera."""
        step = 2 * self.reach / size
        return self.R_camera_crop @ np.array([[step, 0, -self.reach], [0, step, -self.reach], [0, 0, 1]])

    def rays(self, points: Float[ndarray, "n 2"], size: int) -> Float[ndarray, "n 3"]:
        return np.column_stack([points, np.ones(len(points))]) @ self.matrix(size).T

    def pixels(self, picture: Picture, K: Intrinsics, size: int) -> Picture:
        """Black outside the picture."""
        H = K @ self.matrix(size) @ np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        return cv2.warpPerspective(picture, H, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def facing(direction: Float[ndarray, "3"], up: Float[ndarray, "3"] = _UP) -> Float[ndarray, "3 3"]:
    return look_at(np.zeros(3), direction, up)[:3, :3]


def around(point: Float[ndarray, "3"], radius: float, up: Float[ndarray, "3"] = _UP) -> Crop:
    """The crop that shows so many metres on each side of a point."""
    return Crop(facing(point, up), radius / float(np.linalg.norm(point)))
