"""Lenses that bend straight lines, in OpenCV's two models, and the pinhole cameras that stand in for them."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.optimize import least_squares

from handcast.errors import HandcastError
from handcast.geometry.cameras import Intrinsics, Size, resize_intrinsics, unproject

Pixels = Float[ndarray, "n 2"]
# Degrees along the longer side. A wider pinhole spends its pixels on the edges, and leaves a hand too few.
_WIDEST = 120


@dataclass(frozen=True)
class Lens:
    """Maps between an original picture and a straightened one of the same size. Make one with `Lens.of`."""

    # Each is fx, fy, cx and cy: of the calibration, and of the straightened picture.
    camera: tuple[float, ...]
    pinhole: tuple[float, ...]
    # In OpenCV's order.
    coefficients: tuple[float, ...]
    fisheye: bool

    @classmethod
    def of(cls, K: Intrinsics, coefficients: tuple[float, ...], fisheye: bool, size: Size) -> Self:
        """With the widest pinhole whose every pixel is in the original, up to 120°."""
        lens, widest, reach = cls(_values(K), _values(K), coefficients, fisheye), None, 0.0
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (last := np.array(size[::-1]) - 1)
        border = np.linspace(corners, np.roll(corners, 1, 0), 33).reshape(-1, 2)
        shortest = min(K[0, 0], max(size) / 2 / np.tan(np.radians(_WIDEST) / 2))
        for focal in np.geomspace(2 * K[0, 0], shortest, 400).tolist():
            wider = replace(lens, pinhole=(focal, focal, *lens.camera[2:]))
            sources = wider.original(border)
            # Past the angles that it was fitted to, a polynomial can turn back, and would show a thing twice.
            before, reach = reach, np.linalg.norm(sources - K[:2, 2], axis=-1)
            if not ((np.abs(sources - last / 2) <= last / 2 + 0.5).all() and np.all(reach > before)):
                break
            widest = wider
        if widest is None:
            raise HandcastError("its distortion is not that of a real lens; check the coefficients' model and order")
        return widest

    @property
    def intrinsics(self) -> Intrinsics:
        """Of the straightened picture."""
        return _matrix(self.pinhole)

    def resized(self, size: Size, new_size: Size) -> Self:
        camera, pinhole = (_values(resize_intrinsics(_matrix(x), size, new_size)) for x in (self.camera, self.pinhole))
        return replace(self, camera=camera, pinhole=pinhole)

    def original(self, pixels: Pixels) -> Pixels:
        """Where pixels of the straightened picture lie in the original."""
        project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
        rays, still = unproject(self.intrinsics, pixels)[:, None], np.zeros(3)
        return project(rays, still, still, _matrix(self.camera), np.array(self.coefficients))[0].reshape(-1, 2)

    def straightened(self, pixel: Float[ndarray, " 2"]) -> Float[ndarray, " 2"]:
        """The inverse of `original`, or NaN where there is none. OpenCV's own stops short in strong distortion."""
        fit = least_squares(lambda guess: self.original(guess[None])[0] - pixel, self.pinhole[2:])
        return fit.x if fit.cost < 1e-3 else np.full(2, np.nan)

    def sources(self, size: Size) -> Float[ndarray, "height width 2"]:
        """`original`, for every pixel."""
        maps = cv2.fisheye.initUndistortRectifyMap if self.fisheye else cv2.initUndistortRectifyMap
        K, coefficients = _matrix(self.camera), np.array(self.coefficients)
        return np.dstack(maps(K, coefficients, np.eye(3), self.intrinsics, size[::-1], cv2.CV_32FC1))


def _values(K: Intrinsics) -> tuple[float, ...]:
    return tuple(K[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())


def _matrix(values: tuple[float, ...]) -> Intrinsics:
    fx, fy, cx, cy = values
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
