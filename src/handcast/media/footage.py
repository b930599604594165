"""A user's photo or video, upright, at 30 frames a second, with the best camera that can be found for it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from handcast.errors import HandcastError
from handcast.files import PathLike, require_file
from handcast.geometry import field_of_view, intrinsics_from_fov
from handcast.geometry.cameras import Intrinsics, check_intrinsics, guess_intrinsics
from handcast.media.images import PHOTO_SUFFIXES, exif_fov, read_image
from handcast.media.video import VIDEO_SUFFIXES, ArrayVideo, Box, Video, VideoFile

FPS = 30.0
FOOTAGE_SUFFIXES = VIDEO_SUFFIXES + PHOTO_SUFFIXES


@dataclass(frozen=True)
class Footage:
    video: Video
    intrinsics: Intrinsics
    # When each picture was taken, in seconds after the first tick of the clock.
    times: Float[np.ndarray, " frames"]
    # For the user, if the field of view is only a guess.
    caveat: str = ""

    def between(self, start: int, stop: int) -> Self:
        return replace(self, video=self.video[start:stop], times=self.times[start:stop] - start / FPS)


def open_footage(
    path: PathLike, fov: float | None = None, intrinsics: ArrayLike | None = None, crop: Box | None = None
) -> Footage:
    """`fov` and `intrinsics` describe the whole upright picture, before any crop."""
    path = require_file(path)
    if fov is not None and intrinsics is not None:
        raise HandcastError("both fov and intrinsics are given; give one")
    video: Video
    if path.suffix.lower() in PHOTO_SUFFIXES:
        video, times = ArrayVideo(read_image(path)[None]), np.zeros(1)
        fov = exif_fov(path, video.size) if fov is None else fov
    else:
        video = VideoFile.open(path, FPS)
        times = video.times - video.times[0]
    if intrinsics is not None:
        K = check_intrinsics(np.asarray(intrinsics, float))
    else:
        K = guess_intrinsics(video.size) if fov is None else intrinsics_from_fov(fov, video.size)
    caveat = f"{path}: the field of view is a guess ({field_of_view(K, video.size):.0f}°); set it with --fov"
    if crop is not None:
        (left, top, right, bottom), (height, width) = crop, video.size
        if not (0 <= left <= right - 16 <= width - 16 and 0 <= top <= bottom - 16 <= height - 16):
            raise HandcastError(
                f"{path}: the crop {left} {top} {right} {bottom} does not fit its {width}×{height} picture; "
                "give left, top, right and bottom, at least 16 pixels apart"
            )
        video, K = video.cropped(crop), K - np.array([[0, 0, left], [0, 0, top], [0, 0, 0]])
    return Footage(video, K, times, caveat if fov is None and intrinsics is None else "")
