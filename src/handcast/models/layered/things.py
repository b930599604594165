"""The thing that a motion moves: its own pixels, as a card that follows its pose."""

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.linalg import sqrtm

from handcast.geometry import invert, project, rigid, transform_points
from handcast.geometry.cameras import Intrinsics, in_front
from handcast.media.cutout import Cutout, facing_affine
from handcast.media.images import Picture
from handcast.models.layered.outlines import NEAREST
from handcast.models.layered.sprites import Sprite, with_alpha
from handcast.models.world_base.clips import Handled


class Thing:
    def __init__(self, picture: Picture, K: Intrinsics, cameras: Float[ndarray, "T 4 4"], handled: Handled) -> None:
        self._K, self._size, self._handled = K, picture.shape[:2], handled
        poses = invert(cameras) @ handled.poses
        self._points = transform_points(poses, handled.points)
        # A lid's own origin is its hinge, and a card turns about its middle.
        self._poses = poses @ rigid(np.eye(3), (handled.points.min(0) + handled.points.max(0)) / 2)
        self._pixels = project(K, in_front(self._points, NEAREST))
        self.opacity = Cutout(picture, handled.box, self._pixels[0] if handled.has_surface else None).opacity()
        self._card = Sprite.cropped(with_alpha(picture, self.opacity))

    def sprite(self, frame: int) -> Sprite | None:
        if self._card is None or (depth := self._points[frame, :, 2].mean()) <= NEAREST:
            return None
        if self._handled.has_surface:
            affine = _spreading(self._pixels[0], self._pixels[frame])
        else:
            affine = facing_affine(self._K, self._poses[0], self._poses[frame])
        front = depth - np.ptp(self._handled.points, axis=0).min() / 4
        return self._card.moved(np.vstack([affine, [0, 0, 1]]), self._size, front)


def _spreading(start: Float[ndarray, "n 2"], end: Float[ndarray, "n 2"]) -> Float[ndarray, "2 3"]:
    """The map that gives some pixels the middle and the spread of others, turned as they are.

    Least squares would shrink a thing that turns its other side to the camera.
    """
    before, after = (sqrtm(np.cov(pixels.T) + 0.01 * np.eye(2)) for pixels in (start, end))
    shared = np.linalg.inv(after) @ np.cov(end.T, start.T)[:2, 2:] @ np.linalg.inv(before)
    angle = np.arctan2(shared[0, 1] - shared[1, 0], shared.trace())
    linear = after @ cv2.getRotationMatrix2D((0, 0), np.degrees(angle), 1)[:, :2] @ np.linalg.inv(before)
    return np.c_[linear, end.mean(0) - linear @ start.mean(0)]
