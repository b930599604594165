"""A user's photo or video, upright, at 30 frames a second, with the best camera that can be found for it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from handcast.errors import HandcastError, naming
from handcast.files import PathLike, require_file
from handcast.geometry import field_of_view, intrinsics_from_fov
from handcast.geometry.cameras import Intrinsics, Size, check_intrinsics, guess_intrinsics
from handcast.media.decoding import Playback
from handcast.media.images import PHOTO_SUFFIXES, exif_fov, read_image
from handcast.media.video import VIDEO_SUFFIXES, ArrayVideo, Box, Video, VideoFile

FPS = 30.0
FOOTAGE_SUFFIXES = VIDEO_SUFFIXES + PHOTO_SUFFIXES
Holding = Literal["landscape", "portrait"]


@dataclass(frozen=True)
class Footage:
    video: Video
    intrinsics: Intrinsics
    # When each picture was taken, in seconds after the first tick of the clock.
    times: Float[np.ndarray, " frames"]
    # For the user, if the field of view is only a guess.
    caveat: str = ""
    # For the user too: what was odd about the file, and how it was read.
    remarks: tuple[str, ...] = ()

    def between(self, start: int, stop: int) -> Self:
        return replace(self, video=self.video[start:stop], times=self.times[start:stop] - start / FPS)


def open_footage(
    path: PathLike,
    fov: float | None = None,
    intrinsics: ArrayLike | None = None,
    crop: Box | None = None,
    fov_of: Holding | None = None,
) -> Footage:
    """`fov` and `intrinsics` describe the whole upright picture, before any crop.

    If `fov_of` names the other way of holding the camera than this file's, `fov` is that of its height.
    """
    path = require_file(path)
    if fov is not None and intrinsics is not None:
        raise HandcastError("both fov and intrinsics are given; give one")
    video: Video
    remarks: list[str] = []
    if path.suffix.lower() in PHOTO_SUFFIXES:
        video, times = ArrayVideo(read_image(path)[None], is_whole=True), np.zeros(1)
        fov = exif_fov(path, video.size) if fov is None else fov
    else:
        video = VideoFile.open(path, FPS)
        times, remarks = (video.times - video.times[0]) / video.playback.slowed, _remarks(path, video.playback)
    if intrinsics is not None:
        with naming(path):
            K = check_intrinsics(np.asarray(intrinsics, float), video.size)
    elif fov is not None and fov_of and holding(video.size) not in (None, fov_of):
        K = intrinsics_from_fov(fov, video.size)
        K[0, 0] = K[1, 1] = K[0, 0] * video.size[0] / video.size[1]
        remarks.append(f"{path}: --fov is of the {fov_of} clips, so for this one it is the angle from top to bottom")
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
    return Footage(video, K, times, caveat if fov is None and intrinsics is None else "", tuple(remarks))


def holding(size: Size) -> Holding | None:
    """None for a square picture."""
    return None if size[0] == size[1] else "landscape" if size[1] > size[0] else "portrait"


def _remarks(path: Path, playback: Playback) -> list[str]:
    odd = {
        f"it is in slow motion, {playback.slowed:.3g} times over; it is read in real time": playback.slowed > 1,
        f"it is a time-lapse, {1 / playback.slowed:.3g} times as fast; it is read in real time": playback.slowed < 1,
        "its clock restarts, so its parts are read one after the other": playback.restarts,
        f"of its {playback.streams} video streams, number {playback.stream} is read": playback.streams > 1,
    }
    return [f"{path}: {what}" for what, applies in odd.items() if applies]
