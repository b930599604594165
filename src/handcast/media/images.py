"""Photos as upright RGB arrays."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps

from handcast.errors import HandcastError
from handcast.files import PathLike, require_file
from handcast.geometry.cameras import Size, fov_from_film, fov_from_focal
from handcast.limits import MOST_PIXELS, check_picture_size

Picture = UInt8[np.ndarray, "height width 3"]
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".heif", ".avif", ".webp", ".tif", ".tiff", ".bmp")


def read_image(path: PathLike) -> Picture:
    """Upright 8-bit RGB. Transparency is dropped."""
    with _opened(path) as image:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale.
            upright = Image.fromarray((np.array(upright) >> 8).astype(np.uint8))
        return np.array(upright.convert("RGBA" if upright.has_transparency_data else "RGB"))[..., :3].copy()


def exif_fov(path: PathLike, size: Size) -> float | None:
    """The horizontal field of view, if a photo of this upright size records its focal length."""
    with _opened(path) as image:
        exif = image.getexif().get_ifd(ExifTags.IFD.Exif)

    def number(tag: int) -> float:
        return float(value) if isinstance(value := exif.get(tag), Real) and float(value) > 0 else 0.0

    tags = ExifTags.Base
    if equivalent := number(tags.FocalLengthIn35mmFilm):
        return fov_from_film(equivalent, size)
    millimetres = {3: 10.0, 4: 1.0}.get(int(number(tags.FocalPlaneResolutionUnit)), 25.4)
    focal = number(tags.FocalLength) * number(tags.FocalPlaneXResolution) / millimetres
    recorded = max(number(tags.ExifImageWidth), number(tags.ExifImageHeight))
    return fov_from_focal(focal * max(size) / recorded, size) if focal and recorded else None


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    from pillow_heif import register_heif_opener

    path = require_file(path)
    register_heif_opener()
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            check_picture_size(path, *image.size)
            yield image
    except HandcastError:
        raise
    except Image.DecompressionBombError as error:
        raise HandcastError(f"{path} is over the limit of {MOST_PIXELS // 10**6} megapixels; shrink it") from error
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError) as error:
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
