"""A camera's calibration, from a file as OpenCV or ROS writes it."""

import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from handcast.errors import HandcastError, naming
from handcast.files import PathLike, require_file
from handcast.geometry.cameras import Intrinsics, Size, check_intrinsics, resize_intrinsics
from handcast.geometry.lenses import Lens

# OpenCV's samples and ROS use the first of each. Scripts name them after the arguments of `calibrateCamera`.
_MATRIX = ("camera_matrix", "cameraMatrix", "K", "mtx")
_DISTORTION = ("distortion_coefficients", "distCoeffs", "dist_coeffs", "dist_coeff", "D", "dist")
_IS_FISHEYE = {"plumb_bob": False, "rational_polynomial": False, "equidistant": True, "fisheye": True}
_LARGEST_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Calibration:
    K: Intrinsics
    coefficients: tuple[float, ...]
    fisheye: bool
    # Of the pictures that it was made from, if the file says.
    size: Size | None

    def fitted(self, size: Size) -> tuple[Intrinsics, Lens | None]:
        """The pinhole camera for a picture of this upright size, and the lens to take out of it, if there is one."""
        own = self.size or size
        # A resized copy has its sides rounded, often to even numbers.
        if abs(own[0] / own[1] * size[1] - size[0]) > 2 * max(1, size[0] / size[1]):
            raise HandcastError(
                f"the calibration is for {own[1]}×{own[0]} pictures, which have another shape than this "
                f"{size[1]}×{size[0]} one; calibrate in the mode that it was filmed in, and the same way up"
            )
        try:
            K = check_intrinsics(resize_intrinsics(self.K, own, size), size)
        except HandcastError as error:
            raise HandcastError(
                f"the calibration's camera_matrix does not suit a {own[1]}×{own[0]} picture; give the size that it "
                "was made at as image_width and image_height"
            ) from error
        if not self.fisheye and not any(self.coefficients):
            return K, None
        lens = Lens.of(K, self.coefficients, self.fisheye, size)
        return lens.intrinsics, lens

    def values(self) -> list[object]:
        """As JSON."""
        return [self.K.tolist(), self.coefficients, self.fisheye, self.size]


def read_calibration(path: PathLike) -> Calibration:
    """OpenCV's YAML, XML or JSON, or ROS's camera_info YAML."""
    path = require_file(path)
    with naming(path):
        try:
            storage = cv2.FileStorage(_text(path), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            calibration = _calibration(storage)
        except HandcastError:
            raise
        except (cv2.error, SystemError, ValueError) as error:
            raise HandcastError(
                "it is damaged, or is not a calibration; give YAML, XML or JSON as cv2.FileStorage or ROS writes it"
            ) from error
        if calibration.size:
            calibration.fitted(calibration.size)
    return calibration


def _text(path: Path) -> str:
    """Read here, since OpenCV cannot open every path on Windows, and knows a format only by its first characters."""
    if path.stat().st_size > _LARGEST_BYTES:
        raise ValueError("too large")
    text = path.read_text("utf-8-sig", "replace").strip() + "\n"
    if text.startswith(("<", "{")):
        return text
    # ROS writes no header, and PyYAML sets a list's dashes under its key, where OpenCV wants them further in.
    return "%YAML:1.0\n" + re.sub(r"(?m)^( *)- ", r"\1 - ", re.sub(r"\A%YAML.*\n", "", text))


def _calibration(storage: cv2.FileStorage) -> Calibration:
    K, coefficients = _entry(storage, _MATRIX), _entry(storage, _DISTORTION)
    if len(K) != 9:
        raise HandcastError(f"its camera_matrix has {len(K)} numbers; give all 3×3")
    model = storage.getNode("distortion_model").string()
    if model and model not in _IS_FISHEYE:
        raise HandcastError(f"its distortion_model is {model}; calibrate with one of {', '.join(_IS_FISHEYE)}")
    flag = storage.getNode("fisheye_model")
    if flag.empty() and not model and len(coefficients) == 4 and any(coefficients):
        raise HandcastError("4 coefficients could be a fisheye's or an ordinary lens's; add fisheye_model: 1, or 0")
    word = flag.string().lower() if flag.isString() else ""
    fisheye = _IS_FISHEYE.get(model, False) or (word == "true" if word in ("true", "false") else any(_numbers(flag)))
    if len(coefficients) not in ((4,) if fisheye else (4, 5, 8, 12, 14)) or not np.isfinite(coefficients).all():
        raise HandcastError(
            f"its distortion_coefficients are not {'4' if fisheye else '4, 5, 8, 12 or 14'} finite numbers, as those "
            f"of {'a fisheye' if fisheye else 'an ordinary lens'} are; check them and fisheye_model"
        )
    sides = _numbers(storage.getNode("image_height")) + _numbers(storage.getNode("image_width"))
    if sides and not (len(sides) == 2 and all(1 <= side < 1e6 for side in sides)):
        raise HandcastError("its image_width and image_height are not a size; give both, in pixels")
    size = (round(sides[0]), round(sides[1])) if sides else None
    return Calibration(check_intrinsics(np.reshape(K, (3, 3))), tuple(coefficients), fisheye, size)


def _entry(storage: cv2.FileStorage, names: tuple[str, ...]) -> list[float]:
    for name in names:
        if not (node := storage.getNode(name)).empty():
            return _numbers(node)
    raise HandcastError(f"it has no {names[0]}; add it under that name")


def _numbers(node: cv2.FileNode) -> list[float]:
    """Of a number, of nested lists, or of a matrix with its `data`."""
    if node.isMap():
        return _numbers(node.getNode("data"))
    if node.isSeq():
        return [number for i in range(node.size()) for number in _numbers(node.at(i))]
    if node.isString():
        return [float(node.string())]
    return [] if node.empty() else [np.nan if node.isNone() else node.real()]
