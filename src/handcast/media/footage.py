"""A user's photo or video, upright, at 30 frames a second, with the best camera that can be found for it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from handcast.errors import HandcastError, naming
from handcast.files import PathLike, require_file
from handcast.geometry import field_of_view, intrinsics_from_fov
from handcast.geometry.cameras import Intrinsics, Size, check_intrinsics, fov_from_film, guess_intrinsics
from handcast.geometry.lenses import Lens
from handcast.media.calibration import Calibration
from handcast.media.decoding import Playback
from handcast.media.images import PHOTO_SUFFIXES, exif_fov, read_image
from handcast.media.straightening import box_within, straightened
from handcast.media.tags import tagged_focal_length
from handcast.media.turning import fov_from_turning
from handcast.media.video import VIDEO_SUFFIXES, ArrayVideo, Box, Video, VideoFile, on_clock

FPS = 30.0
FOOTAGE_SUFFIXES = VIDEO_SUFFIXES + PHOTO_SUFFIXES
Holding = Literal["landscape", "portrait"]


class Framing(NamedTuple):
    """What was done to the user's pictures: a lens was taken out, and then they were cropped."""

    lens: Lens | None = None
    crop: Box | None = None

    def pixel(self, original: Float[np.ndarray, " 2"]) -> Float[np.ndarray, " 2"]:
        """Where a pixel of the user's own picture went."""
        straight = self.lens.straightened(original) if self.lens and np.isfinite(original).all() else original
        return straight - (self.crop or (0, 0))[:2]


class _Camera(NamedTuple):
    K: Intrinsics
    lens: Lens | None = None
    remark: str = ""
    guessed: bool = False
    estimate: float | None = None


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
    framing: Framing = field(default_factory=Framing)
    # The whole picture's field of view, if it came from the camera's turning.
    estimate: float | None = None

    def between(self, start: int, stop: int) -> Self:
        return replace(self, video=self.video[start:stop], times=self.times[start:stop] - start / FPS)


def open_footage(
    path: PathLike,
    fov: float | None = None,
    intrinsics: ArrayLike | None = None,
    crop: Box | None = None,
    fov_of: Holding | None = None,
    calibration: Calibration | None = None,
) -> Footage:
    """`fov`, `intrinsics` and `calibration` describe the whole upright picture, and `crop` is in its pixels.

    If `fov_of` names the other way of holding the camera than this file's, `fov` is that of its height.
    """
    path = require_file(path)
    require_one_camera(fov=fov, intrinsics=intrinsics, calibration=calibration)
    video: ArrayVideo | VideoFile
    remarks: list[str] = []
    if path.suffix.lower() in PHOTO_SUFFIXES:
        video, times = ArrayVideo(read_image(path)[None], is_whole=True), np.zeros(1)
    else:
        video = VideoFile.open(path, FPS)
        times, remarks = (video.times - video.times[0]) / video.playback.slowed, _remarks(path, video.playback)
    return _framed(path, video, times, remarks, fov, intrinsics, crop, fov_of, calibration)


def footage_of_frames(
    frames: ArrayLike,
    fps: float = FPS,
    fov: float | None = None,
    intrinsics: ArrayLike | None = None,
    crop: Box | None = None,
    calibration: Calibration | None = None,
) -> Footage:
    """From T×H×W×3 pictures at that rate, or from one."""
    require_one_camera(fov=fov, intrinsics=intrinsics, calibration=calibration)
    if not 1 <= fps <= 1000:
        raise HandcastError(f"fps is {fps:g}; give the frames' rate, from 1 to 1000")
    try:
        pixels = np.asarray(frames)
    except ValueError as error:
        raise HandcastError("the frames differ in size; give uint8 RGB, T×H×W×3") from error
    video = ArrayVideo(pixels[None] if pixels.ndim == 3 else pixels, is_whole=True)
    if not len(video) or min(video.size) < 16:
        raise HandcastError(f"the frames have the shape {pixels.shape}; give T×H×W×3, at least 16 pixels a side")
    shown = on_clock(times := np.arange(len(video)) / fps, 1 / FPS)
    return _framed("the frames", video[shown], times[shown], [], fov, intrinsics, crop, None, calibration)


def _framed(
    path: Path | str,
    video: ArrayVideo | VideoFile,
    times: np.ndarray,
    remarks: list[str],
    fov: float | None,
    intrinsics: ArrayLike | None,
    crop: Box | None,
    fov_of: Holding | None,
    calibration: Calibration | None,
) -> Footage:
    """`path` is the file, or else what to call the pictures."""
    with naming(path):
        _check_crop(crop, video.size)
        if calibration is not None:
            camera = _Camera(*calibration.fitted(video.size))
        elif intrinsics is not None:
            camera = _Camera(check_intrinsics(np.asarray(intrinsics, float), video.size))
        else:
            camera = _found_camera(path, video, crop) if fov is None else _camera_of_fov(fov, fov_of, video.size)
        if camera.lens is not None:
            video, crop = _through(camera.lens, video), crop and box_within(crop, camera.lens, video.size)
    K, remarks = camera.K, remarks + [f"{path}: {camera.remark}"] * bool(camera.remark)
    caveat = f"{path}: the field of view is a guess ({field_of_view(K, video.size):.0f}°); set it with --fov"
    if crop is not None:
        video, K = video.cropped(crop), K - np.array([[0, 0, crop[0]], [0, 0, crop[1]], [0, 0, 0]])
    return Footage(
        video, K, times, caveat * camera.guessed, tuple(remarks), Framing(camera.lens, crop), camera.estimate
    )


def require_one_camera(**ways: object) -> None:
    if len(given := [name for name, value in ways.items() if value is not None]) > 1:
        raise HandcastError(f"both {given[0]} and {given[1]} are given; give one")


def _camera_of_fov(fov: float, fov_of: Holding | None, size: Size) -> _Camera:
    K = intrinsics_from_fov(fov, size)
    if not fov_of or holding(size) in (None, fov_of):
        return _Camera(K)
    K[0, 0] = K[1, 1] = K[0, 0] * size[0] / size[1]
    return _Camera(K, remark=f"--fov is of the {fov_of} clips, so for this one it is the angle from top to bottom")


def _found_camera(path: Path | str, video: ArrayVideo | VideoFile, crop: Box | None) -> _Camera:
    """From the file's tags, or else from the camera's turning, or else a guess."""
    if isinstance(video, ArrayVideo) and isinstance(path, Path):
        if fov := exif_fov(path, video.size):
            return _Camera(intrinsics_from_fov(fov, video.size))
    elif isinstance(video, VideoFile) and (millimetres := tagged_focal_length(Path(path), video.playback.stream)):
        fov = fov_from_film(millimetres, video.size)
        remark = f"the field of view is {fov:.0f}°, from its tag for a {millimetres:g} mm lens; --fov overrides it"
        return _Camera(intrinsics_from_fov(fov, video.size), remark=remark)
    elif fov := fov_from_turning(video, crop):
        remark = f"the field of view is estimated from the camera's turning ({fov:.0f}°); --fov overrides it"
        return _Camera(intrinsics_from_fov(fov, video.size), remark=remark, estimate=fov)
    return _Camera(guess_intrinsics(video.size), guessed=True)


def _through(lens: Lens, video: ArrayVideo | VideoFile) -> ArrayVideo | VideoFile:
    if isinstance(video, VideoFile):
        return replace(video, lens=lens)
    return replace(video, pixels=np.stack(list(straightened(iter(video.pixels), lens, video.size))))


def _check_crop(crop: Box | None, size: Size) -> None:
    if crop is None:
        return
    (left, top, right, bottom), (height, width) = crop, size
    if not (0 <= left <= right - 16 <= width - 16 and 0 <= top <= bottom - 16 <= height - 16):
        raise HandcastError(
            f"the crop {left} {top} {right} {bottom} does not fit its {width}×{height} picture; "
            "give left, top, right and bottom, at least 16 pixels apart"
        )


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
