"""Videos as lazy sequences of upright RGB frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Self, overload

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from handcast.errors import HandcastError
from handcast.files import PathLike, atomic, content_digest, require_file
from handcast.geometry.cameras import Size
from handcast.geometry.lenses import Lens
from handcast.media.decoding import Playback, opened, pictures_at, survey
from handcast.media.images import Picture, resize
from handcast.media.straightening import straightened

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".ogv", ".avi", ".divx", ".wmv", ".asf"),
    *(".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob", ".mxf", ".flv", ".dv"),
)
LONGEST_HOURS = 24
_RESULT = "Made by handcast"
# OpenCV converts with BT.601's matrix, in limited range. Left to guess, players take BT.709's for large pictures.
_COLOURS = {"colorspace": "smpte170m", "color_range": "tv", "color_primaries": "bt709", "color_trc": "bt709"}
# Left, top, right and bottom, in upright pixels.
Box = tuple[int, int, int, int]


class Video(ABC):
    """`video[i]` is a picture; `video[a:b]` and `video[indices]` are videos, and decode nothing."""

    @property
    @abstractmethod
    def size(self) -> Size: ...

    @property
    @abstractmethod
    def is_whole(self) -> bool:
        """Whether the pictures are known to be uncropped, and so to have the lens's axis near their middle."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def frames(self, size: Size | None = None) -> Iterator[Picture]:
        """The pictures in order, one in memory at a time, resized if a size is given."""

    @abstractmethod
    def cropped(self, box: Box) -> Self: ...

    @abstractmethod
    def _select(self, index: slice | Int[np.ndarray, " n"]) -> Self: ...

    def __iter__(self) -> Iterator[Picture]:
        return self.frames()

    @overload
    def __getitem__(self, index: int) -> Picture: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray) -> Self: ...
    def __getitem__(self, index: int | slice | np.ndarray) -> Picture | Self:
        if isinstance(index, slice | np.ndarray):
            return self._select(index)
        (picture,) = self._select(np.array([index]))
        return picture


@dataclass(frozen=True, eq=False)
class ArrayVideo(Video):
    """Frames in memory. `order` says which picture each frame shows, so that selecting copies no pixels."""

    pixels: UInt8[np.ndarray, "pictures height width 3"]
    order: Int[np.ndarray, " frames"] = None  # type: ignore[assignment]  # Filled in: each picture once.
    is_whole: bool = False

    def __post_init__(self) -> None:
        if self.pixels.ndim != 4 or self.pixels.shape[-1] != 3 or self.pixels.dtype != np.uint8:
            raise HandcastError(f"video is {self.pixels.dtype} of shape {self.pixels.shape}; give uint8 RGB, T×H×W×3")
        if self.order is None:
            vars(self)["order"] = np.arange(len(self.pixels))

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[2]

    def __len__(self) -> int:
        return len(self.order)

    def frames(self, size: Size | None = None) -> Iterator[Picture]:
        return (resize(self.pixels[i], size or self.size) for i in self.order)

    def cropped(self, box: Box) -> Self:
        return replace(self, pixels=self.pixels[:, box[1] : box[3], box[0] : box[2]], is_whole=False)

    def _select(self, index: slice | np.ndarray) -> Self:
        return replace(self, order=self.order[index])


@dataclass(frozen=True, eq=False)
class VideoFile(Video):
    """Frames of a file, named by their timestamps in seconds. Make one with `VideoFile.open`."""

    path: Path
    times: Float[np.ndarray, " frames"]
    upright_size: Size
    crop: Box | None = None
    playback: Playback = field(default_factory=Playback)
    # The file's `content_digest` when it was opened, if that is known.
    digest: str = ""
    # Taken out of the upright pictures, before the crop.
    lens: Lens | None = None

    @classmethod
    def open(cls, path: PathLike, fps: float | None = None) -> Self:
        """Every frame of a file or, given `fps`, the nearest frame to each tick of that clock, in real time."""
        path = require_file(path)
        times, size, playback = survey(path)
        if (times[-1] - times[0]) / min(1, playback.slowed) > LONGEST_HOURS * 3600:
            raise HandcastError(f"{path} lasts over {LONGEST_HOURS} hours; cut it into shorter clips")
        if fps is not None:
            times = times[on_clock(times, playback.slowed / fps)]
        return cls(path.resolve(), times, size, None, playback, content_digest(path))

    @property
    def size(self) -> Size:
        if self.crop is None:
            return self.upright_size
        left, top, right, bottom = self.crop
        return bottom - top, right - left

    @property
    def is_whole(self) -> bool:
        return self.crop is None and bool(self.digest)

    def __len__(self) -> int:
        return len(self.times)

    def is_in(self, path: Path) -> bool:
        """Whether a file holds these frames: by its digest or, if none was recorded, by its size and times."""
        with suppress(HandcastError, OSError):
            if self.digest or path == self.path:
                return path.is_file() and (not self.digest or content_digest(path) == self.digest)
            other = VideoFile.open(path)
            # Such a record has the size as stored, whatever the shape of the pixels.
            same_size = sorted((other.playback.stored or ())[:2]) == sorted(self.upright_size)
            return same_size and bool(np.isin(self.times, other.times).all())
        return False

    def require_path(self) -> Path:
        """The file, if it is still the one that was opened."""
        if not self.path.exists():
            raise HandcastError(
                f"{self.path} is no longer there; put it back, or find it with `handcast relink DATASET FOLDER`"
            )
        if self.digest and content_digest(self.path) != self.digest:
            raise HandcastError(
                f"{self.path} has been replaced since its hands were found; run `track` or `import` again, or find "
                "the old video with `handcast relink DATASET FOLDER`"
            )
        return self.path

    def frames(self, size: Size | None = None) -> Iterator[Picture]:
        left, top, right, bottom = self.crop or (0, 0, None, None)
        enough = size if size and self.crop is None else self.upright_size
        pictures = pictures_at(self.require_path(), self.times, self.playback, enough)
        if self.lens is not None:
            pictures = straightened(pictures, self.lens.resized(self.upright_size, enough), enough)
        for picture in pictures:
            picture = picture if self.crop is None else resize(picture, self.upright_size)[top:bottom, left:right]
            yield resize(np.ascontiguousarray(picture), size or self.size)

    def cropped(self, box: Box) -> Self:
        x, y = (self.crop or (0, 0))[:2]
        return replace(self, crop=(box[0] + x, box[1] + y, box[2] + x, box[3] + y))

    def _select(self, index: slice | np.ndarray) -> Self:
        return replace(self, times=self.times[index])


def on_clock(times: Float[np.ndarray, " pictures"], step: float) -> Int[np.ndarray, " ticks"]:
    """The nearest picture to each tick of a clock that starts with the first."""
    ticks = np.arange(times[0], times[-1] + step / 2, step)
    # The nudge settles ties, as at half the rate, the same way every time.
    return np.searchsorted((times[:-1] + times[1:]) / 2, ticks - 0.02 * step)


def is_result(path: Path) -> bool:
    """Whether a file is a video that we drew or generated, and so is not footage."""
    with suppress(HandcastError, OSError), opened(require_file(path)) as container:
        return container.metadata.get("comment") == _RESULT
    return False


def write_video(
    path: PathLike,
    pictures: Iterable[Picture],
    fps: float,
    quality: int = 20,
    key_frames: int | None = None,
    *,
    result: bool = False,
    overwrite: bool = True,
) -> None:
    """Write H.264 that browsers play. `quality` is x264's CRF, and `key_frames` the most frames between two.

    An odd side grows by one pixel. A `result` is marked, so that it is never taken for footage.
    """
    import av

    with atomic(path, overwrite) as draft, av.open(str(draft), "w", options={"movflags": "faststart"}) as container:
        container.metadata.update({"comment": _RESULT} if result else {})
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": str(quality), "preset": "superfast"} | _COLOURS)
        codec = stream.codec_context
        if key_frames:
            codec.gop_size = key_frames
        # One thread keeps the file the same on any machine, and leaves the cores to parallel workers.
        codec.thread_count = 1
        for index, picture in enumerate(pictures):
            height, width = picture.shape[:2]
            if height % 2 or width % 2:
                picture = np.pad(picture, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            if index == 0:
                codec.height, codec.width = picture.shape[:2]
            planes: np.ndarray = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
