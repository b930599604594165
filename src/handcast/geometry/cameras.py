"""Pinhole cameras with OpenCV's conventions: the centre of the top-left pixel is (0, 0).

A picture's `size` is (height, width) throughout handcast.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.errors import HandcastError
from handcast.geometry.transforms import cross, rigid, unit

Size = tuple[int, int]
Intrinsics = Float[ndarray, "3 3"]
# What stands in for the size of a picture that an episode lacks.
BLANK_SIZE = (480, 832)
# The diagonal of a frame of 35 mm film, in millimetres.
_FILM_DIAGONAL = 43.27


def intrinsics_from_fov(degrees: float, size: Size) -> Intrinsics:
    """A centred camera with square pixels and this horizontal field of view."""
    if not 1 <= degrees < 180:
        raise HandcastError(f"a field of view of {degrees:g} is not possible; give degrees, from 1 to 179")
    height, width = size
    focal = width / 2 / np.tan(np.radians(degrees) / 2)
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])


def fov_from_film(millimetres: float, size: Size) -> float:
    """The horizontal field of view of a "35 mm equivalent" focal length, which goes by the diagonal."""
    return fov_from_focal(millimetres * float(np.hypot(*size)) / _FILM_DIAGONAL, size)


def fov_from_focal(pixels: float, size: Size) -> float:
    return float(np.degrees(2 * np.arctan(size[1] / 2 / pixels)))


def guess_intrinsics(size: Size) -> Intrinsics:
    """What stands in for an unknown camera: 70° along the longer side, about a phone's main camera."""
    K = intrinsics_from_fov(70, size)
    K[0, 0] = K[1, 1] = K[0, 0] * max(size) / size[1]
    return K


def known_or_guessed(K: Intrinsics | None, size: Size | None) -> Intrinsics:
    return guess_intrinsics(size or BLANK_SIZE) if K is None else K


def check_intrinsics(K: ndarray, size: Size | None = None) -> Intrinsics:
    """With the `size` of an uncropped picture, they must fit that too."""
    if not (K.shape == (3, 3) and np.isfinite(K).all() and min(K[0, 0], K[1, 1]) > 0 and np.allclose(K[2], [0, 0, 1])):
        raise HandcastError("intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], with fx and fy over 0")
    if size is not None and not intrinsics_fit(K, size):
        height, width = centred_size(K)
        raise HandcastError(
            f"the intrinsics, with a focal length of {K[0, 0]:.4g}, suit a picture of about {width}×{height} and not "
            f"this {size[1]}×{size[0]} one; give them in its upright pixels"
        )
    return K


def centred_size(K: Intrinsics) -> Size:
    """The picture that has the lens's axis in its middle."""
    return round(2 * K[1, 2] + 1), round(2 * K[0, 2] + 1)


def intrinsics_fit(K: Intrinsics, size: Size) -> bool:
    """An axis that is off centre passes, unless it lies where it would in a resized or turned picture."""
    centred = np.array(centred_size(K), float)
    if not ((centred > 0) & (centred < 2 * np.array(size))).all() or field_of_view(K, size) > 179.01:
        return False
    off, off_if_turned = np.log(centred / size), np.log(centred / size[::-1])
    resized, turned = (abs(logs[0] - logs[1]) < 0.06 for logs in (off, off_if_turned))
    return bool(np.abs(off).max() < 0.14 or (np.abs(off).max() < 1.5 and not resized and not turned))


def field_of_view(K: Intrinsics, size: Size) -> float:
    """The horizontal field of view, in degrees."""
    return fov_from_focal(K[0, 0], size)


def vertical_angle(K: Intrinsics, height: float) -> float:
    """The vertical field of view, in radians, as 3D formats and viewers take it."""
    return float(2 * np.arctan(height / 2 / K[1, 1]))


def resize_intrinsics(K: Intrinsics, size: Size, new_size: Size) -> Intrinsics:
    """The same camera after its picture is resized."""
    sy, sx = new_size[0] / size[0], new_size[1] / size[1]
    return np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]]) @ K


def project(K: Intrinsics, points: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch 2"]:
    """The pixels (x, y) of points in the camera's frame."""
    homogeneous = points @ K.T
    return homogeneous[..., :2] / homogeneous[..., 2:]


def in_front(points: Float[ndarray, "*batch 3"], nearest: float) -> Float[ndarray, "*batch 3"]:
    """Points in the camera's frame, with z no less than `nearest`, so that they can be projected."""
    return np.maximum(points, [-np.inf, -np.inf, nearest])


def unproject(
    K: Intrinsics, pixels: Float[ndarray, "*batch 2"], depth: Float[ndarray, "*#batch"] | float = 1.0
) -> Float[ndarray, "*batch 3"]:
    """The points in the camera's frame that lie behind pixels (x, y), at z = `depth`."""
    homogeneous = np.concatenate([pixels, np.ones_like(pixels[..., :1])], -1)
    return homogeneous @ np.linalg.inv(K).T * np.asarray(depth)[..., None]


def look_at(
    eye: Float[ndarray, "*#batch 3"], target: Float[ndarray, "*#batch 3"], up: Float[ndarray, "*#batch 3"]
) -> Float[ndarray, "*batch 4 4"]:
    """`T_world_camera` for an upright camera at `eye` that faces `target`."""
    forward = unit(target - eye)
    right = unit(cross(forward, np.asarray(up)))
    return rigid(np.stack([right, cross(forward, right), forward], -1), eye)
