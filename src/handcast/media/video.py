"""Videos as lazy sequences of upright RGB frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Self, overload

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from handcast.errors import HandcastError
from handcast.files import PathLike, atomic, require_file
from handcast.geometry.cameras import Size
from handcast.limits import check_picture_size
from handcast.media.images import Picture, resize

# PyAV is imported where it is used, so that frames in memory need no codec.
if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".3gp", ".mpg", ".wmv")
LONGEST_HOURS = 24
# Left, top, right and bottom, in upright pixels.
Box = tuple[int, int, int, int]


class Video(ABC):
    """`video[i]` is a picture; `video[a:b]` and `video[indices]` are videos, and decode nothing."""

    @property
    @abstractmethod
    def size(self) -> Size: ...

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
        return replace(self, pixels=self.pixels[:, box[1] : box[3], box[0] : box[2]])

    def _select(self, index: slice | np.ndarray) -> Self:
        return replace(self, order=self.order[index])


@dataclass(frozen=True, eq=False)
class VideoFile(Video):
    """Frames of a file, named by their timestamps in seconds. Make one with `VideoFile.open`."""

    path: Path
    times: Float[np.ndarray, " frames"]
    upright_size: Size
    crop: Box | None = None

    @classmethod
    def open(cls, path: PathLike, fps: float | None = None) -> Self:
        """Every frame of a file or, given `fps`, the nearest frame to each tick of that clock."""
        path = require_file(path)
        with _decoding(path) as (container, stream):
            packets = [(p.pts, p.is_discard, p.is_corrupt) for p in container.demux(stream) if p.size]
            stamps = [pts for pts, discard, _ in packets if pts is not None and not discard]
            times = np.sort(stamps) * float(stream.time_base or 0)
            # An MP4 lists its frames, so a copy that stopped early can be told from a short clip.
            listed = len(stream.index_entries) if "mp4" in container.format.name else 0
        if len(packets) < listed or (packets and packets[-1][2]):
            raise HandcastError(f"{path} is cut short; copy or export it again")
        with _decoding(path) as (container, stream):
            first = next(container.decode(stream), None)
        if first is None or not len(times):
            raise HandcastError(f"{path} has no frames with timestamps; export it again as MP4")
        # Frames before the first that decodes belong to a part that was cut off.
        times = times[times > first.time - 1e-4]
        if times[-1] - times[0] > LONGEST_HOURS * 3600:
            raise HandcastError(f"{path} lasts over {LONGEST_HOURS} hours; cut it into shorter clips")
        if fps is not None:
            ticks = np.arange(times[0], times[-1] + 0.5 / fps, 1 / fps)
            # The nudge settles ties, as at half the rate, the same way every time.
            times = times[np.searchsorted((times[:-1] + times[1:]) / 2, ticks - 0.02 / fps)]
        turned = round(first.rotation / 90) % 2
        size = (first.width, first.height) if turned else (first.height, first.width)
        return cls(path.resolve(), times, size)

    @property
    def size(self) -> Size:
        if self.crop is None:
            return self.upright_size
        left, top, right, bottom = self.crop
        return bottom - top, right - left

    def __len__(self) -> int:
        return len(self.times)

    def require_path(self) -> Path:
        if not self.path.exists():
            raise HandcastError(f"{self.path} is no longer there; put it back, or import the data again")
        return self.path

    def frames(self, size: Size | None = None) -> Iterator[Picture]:
        from av.video.reformatter import VideoReformatter

        with _decoding(self.require_path()) as (container, stream):
            frame, decoded, converter = None, container.decode(stream), VideoReformatter()
            for time in self.times:
                if frame is None or not -1e-4 < time - frame.time < 2:
                    frame, decoded = None, _decode_from(container, stream, time)
                while frame is None or frame.time < time - 1e-4:
                    if (frame := next(decoded, None)) is None:
                        raise HandcastError(f"{self.path} is cut short at {time:.2f} s; copy it again")
                pixels = converter.reformat(frame, format="rgb24").to_ndarray()
                yield resize(self._upright(pixels, frame.rotation), size or self.size)

    def _upright(self, pixels: Picture, degrees: int) -> Picture:
        picture = np.rot90(pixels, round(degrees / 90))
        if self.crop is not None:
            left, top, right, bottom = self.crop
            picture = picture[top:bottom, left:right]
        return np.ascontiguousarray(picture)

    def cropped(self, box: Box) -> Self:
        x, y = (self.crop or (0, 0))[:2]
        return replace(self, crop=(box[0] + x, box[1] + y, box[2] + x, box[3] + y))

    def _select(self, index: slice | np.ndarray) -> Self:
        return replace(self, times=self.times[index])


@contextmanager
def _decoding(path: Path) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
    import av

    try:
        # A playlist saved as a video must not make FFmpeg reach for the network.
        with av.open(str(path.resolve()), "r", options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video:
                raise HandcastError(f"{path} holds no video; give a video file")
            stream = container.streams.video[0]
            check_picture_size(path, stream.width, stream.height)
            yield container, stream
    except av.FFmpegError as error:
        raise HandcastError(f"{path} is not a readable video ({error.strerror}); copy or export it again") from error


def _decode_from(
    container: "av.container.InputContainer", stream: "av.VideoStream", time: float
) -> Iterator["av.VideoFrame"]:
    """Frames from `time` or before. In a file without an index a seek can land late, so it backs off."""
    for margin in (0, 1, 16, LONGEST_HOURS * 3600):
        container.seek(round((time - margin) / (stream.time_base or 1)), stream=stream)
        decoded = container.decode(stream)
        if (first := next(decoded, None)) is not None and first.time < time + 1e-4:
            return chain([first], decoded)
    return iter(())


def write_video(
    path: PathLike, pictures: Iterable[Picture], fps: float, quality: int = 20, key_frames: int | None = None
) -> None:
    """Write H.264 that browsers play. `quality` is x264's CRF, and `key_frames` the most frames between two.

    An odd side grows by one pixel.
    """
    import av

    with atomic(path) as draft, av.open(str(draft), "w", options={"movflags": "faststart"}) as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": str(quality), "preset": "superfast"})
        if key_frames:
            stream.gop_size = key_frames
        # One thread keeps the file the same on any machine, and leaves the cores to parallel workers.
        stream.thread_count = 1
        for index, picture in enumerate(pictures):
            height, width = picture.shape[:2]
            if height % 2 or width % 2:
                picture = np.pad(picture, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            if index == 0:
                stream.height, stream.width = picture.shape[:2]
            planes: np.ndarray = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
