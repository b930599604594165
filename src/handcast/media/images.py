"""Photos as upright RGB arrays."""

import os

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from handcast.errors import HandcastError
from handcast.files import PathLike, require_file
from handcast.geometry.cameras import Size

Picture = UInt8[np.ndarray, "height width 3"]


def read_image(path: PathLike) -> Picture:
    path = require_file(path)
    try:
        with Image.open(path) as image:
            return np.array(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise HandcastError(f"{path} is not a readable picture ({error}); save it again") from error


def as_picture(picture: Picture | PathLike) -> Picture:
    """A picture from its file, or an array that has been checked to be one."""
    if isinstance(picture, str | os.PathLike):
        return read_image(picture)
    picture = np.asarray(picture)
    if picture.ndim != 3 or picture.shape[2] != 3 or picture.dtype != np.uint8:
        raise HandcastError(f"the picture is {picture.dtype} of shape {picture.shape}; give uint8 RGB, H×W×3")
    return picture


def resize(picture: Picture, size: Size) -> Picture:
    if picture.shape[:2] == size:
        return picture
    shrinking = size[1] < picture.shape[1]
    return cv2.resize(picture, size[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def fit_within(size: Size, longest: int) -> Size:
    """`size`, shrunk if need be until its longer side is `longest`."""
    scale = min(1.0, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
