"""The camera's rotation, from the background, using no later frame.

Corners are followed from a key frame and treated as infinitely far. So translation is not recovered, and the
parallax of a moving head reads as a little rotation.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import project, resize_intrinsics, unit, unproject
from handcast.geometry.cameras import Intrinsics, Size
from handcast.geometry.transforms import fit_rotation
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.media.images import Picture, fit_within, resize
from handcast.tracking.detector import Detection

_WORKING_SIDE, _CORNERS, _FEWEST = 320, 80, 8
# In working pixels: the residual of a corner that agrees, and the motion under which the camera is still.
_AGREEMENT, _STILL = 1.0, 0.2
# Pixels of motion after which the key frame is replaced.
_KEY_REACH = 12.0


class CameraTracker:
    def __init__(self, K: Intrinsics, size: Size) -> None:
        self._size = fit_within(size, _WORKING_SIDE)
        self._K = resize_intrinsics(K, size, self._size)
        self._R_world_camera = self._R_world_key = np.eye(3)
        self._key: ndarray = np.zeros(self._size, np.uint8)
        self._corners: ndarray = np.zeros((0, 2), np.float32)

    def step(self, picture: Picture, hands: Sequence[Detection]) -> Float[ndarray, "3 3"]:
        """`R_world_camera`, where the world is the first camera. With nothing to follow it holds still."""
        grey = cv2.cvtColor(resize(picture, self._size), cv2.COLOR_RGB2GRAY)
        background = self._background(hands)
        if len(self._corners) < _FEWEST or not self._follow(grey, background):
            corners = cv2.goodFeaturesToTrack(grey, _CORNERS, 0.005, 10, mask=background, blockSize=5)
            self._corners = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
            self._key, self._R_world_key = grey, self._R_world_camera
        return self._R_world_camera

    def _follow(self, grey: ndarray, background: ndarray) -> bool:
        """Update the rotation. Returns whether the key frame is still of use."""
        rays = self._rays(self._corners)
        expected = project(self._K, rays @ self._R_world_key.T @ self._R_world_camera).astype(np.float32)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            self._key, grey, self._corners, expected.copy(), winSize=(13, 13), flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        x, y = moved.round().astype(int).T
        usable = found.ravel().astype(bool) & (x >= 0) & (x < self._size[1]) & (y >= 0) & (y < self._size[0])
        usable[usable] = background[y[usable], x[usable]] > 0
        if usable.sum() < _FEWEST:
            return False
        R_key_camera, agreeing = self._consensus(self._rays(moved[usable]), rays[usable])
        if agreeing.sum() < _FEWEST:
            return False
        if np.median(np.linalg.norm(moved - expected, axis=-1)[usable][agreeing]) > _STILL:
            self._R_world_camera = self._R_world_key @ R_key_camera
        travel = np.median(np.linalg.norm(moved - self._corners, axis=-1)[usable])
        return bool(travel < _KEY_REACH and agreeing.sum() > len(rays) / 2)

    def _consensus(self, now: ndarray, key: ndarray) -> tuple[ndarray, ndarray]:
        """The rotation that most corners agree on, so that an arm or a held object does not count."""
        tolerance = _AGREEMENT / self._K[0, 0]
        pairs = np.random.default_rng(0).integers(len(now), size=(24, 2))
        errors = np.linalg.norm(now @ fit_rotation(now[pairs], key[pairs]).mT - key, axis=-1)
        errors = errors[np.minimum(errors, 2 * tolerance).sum(-1).argmin()]
        for _ in range(3):
            rotation = fit_rotation(now / (1 + (errors[:, None] / tolerance) ** 2) ** 2, key)
            errors = np.linalg.norm(now @ rotation.T - key, axis=-1)
        return rotation, errors < 2 * tolerance

    def _rays(self, pixels: ndarray) -> ndarray:
        return unit(unproject(self._K, pixels))

    def _background(self, hands: Sequence[Detection]) -> ndarray:
        """A mask without the hands, what they may hold, and the forearms."""
        mask = np.full(self._size, 255, np.uint8)
        for hand in hands:
            pixels = project(self._K, hand.joints).clip(-2000, 2000)
            width = float(np.ptp(pixels, axis=0).max())
            elbow = pixels[WRIST] + 6 * (pixels[WRIST] - pixels[MIDDLE_KNUCKLE])
            centre, wrist, elbow = (p.round().astype(int).tolist() for p in (pixels.mean(0), pixels[WRIST], elbow))
            cv2.circle(mask, centre, round(0.8 * width), 0, -1)
            cv2.line(mask, wrist, elbow, 0, max(1, round(0.9 * width)))
        return mask
