"""What the readers share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import h5py
import numpy as np

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.geometry.cameras import centred_size, check_intrinsics, intrinsics_fit, resize_intrinsics
from handcast.limits import MOST_FRAMES
from handcast.media.video import VideoFile
from handcast.progress import note

SPARE_FRAMES = 2


Order = Literal["handcast", "mano", "openxr", "arkit"]
Units = Literal["m", "cm", "mm"]
Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
Side = Literal["left", "right"]
CameraAxes = Literal["opencv", "opengl"]


@dataclass(frozen=True, kw_only=True)
class Convention:
    """What plain arrays do not say of themselves."""

    order: Order = "handcast"
    units: Units = "m"
    fps: float | None = None
    hand: Side | None = None
    up: Axis | None = None
    camera_axes: CameraAxes = "opencv"

    def __post_init__(self) -> None:
        for name, kind in {"order": Order, "units": Units, "hand": Side, "up": Axis, "camera_axes": CameraAxes}.items():
            if (value := getattr(self, name)) not in (*get_args(kind), getattr(Convention, name)):
                raise HandcastError(f"{name} is {value!r}; choose from {', '.join(get_args(kind))}")
        if self.fps is not None and not 0 < self.fps <= 1000:
            raise HandcastError(f"fps is {self.fps}; give a frame rate above 0, up to 1000")


@dataclass(frozen=True)
class Companions:
    """Files that go with a data set, where they are not in their usual places. docs/data.md describes them."""

    annotations: Path | None = None
    splits: Path | None = None
    listing: Path | None = None
    videos: Path | None = None
    convention: Convention = field(default_factory=Convention)

    @property
    def paths(self) -> dict[str, Path | None]:
        return {name: value for name, value in vars(self).items() if name != "convention"}

    def resolved(self) -> "Companions":
        """For a process that may have another working folder."""
        paths: Any = {name: path and path.absolute() for name, path in self.paths.items()}
        return replace(self, **paths)


class Format(NamedTuple):
    # Whether a file is the one that stands for a recording.
    marks: Callable[[Path], bool]
    # Its episodes for a data set, and a line for each that had to be left out.
    clips: Callable[[Path, Companions], Iterator[Episode | str]]
    # The whole recording, where that is more than its first clip.
    whole: Callable[[Path, Companions], Episode] | None = None
    # The other files that it is read from, whether or not they are there yet.
    parts: Callable[[Path, Companions], Iterable[Path]] = lambda path, companions: ()
    # How many folders up from that file the recording's own folder is, if it has one.
    depth: int | None = None


def with_video(path: Path, fields: dict[str, Any], video: Path | None, per_frame: Sequence[str]) -> dict[str, Any]:
    """A recording's fields with its video. Copies of public data sets have resized videos, and a label or a frame too
    many at the end."""
    if video is None:
        return fields
    pictures, frames, K = VideoFile.open(video), len(fields["joints"]), fields.get("intrinsics")
    if 0 < abs(len(pictures) - frames) <= SPARE_FRAMES:
        note(f"{path}: its video has {len(pictures)} frames and its poses {frames}, so the longer loses its end")
        frames = min(frames, len(pictures))
        pictures, fields = pictures[:frames], fields | {name: fields[name][:frames] for name in per_frame}
    if K is not None and not intrinsics_fit(check_intrinsics(K), pictures.size):
        (height, width), scale = pictures.size, pictures.size[1] / max(1, centred_size(K)[1])
        if abs(scale * centred_size(K)[0] / height - 1) < 0.03:
            note(f"{path}: its intrinsics are for another size, and are scaled to its {width}×{height} video")
            K = resize_intrinsics(K, centred_size(K), pictures.size)
    return fields | {"video": pictures, "intrinsics": K}


def hdf5_array(file: h5py.File, name: str, shape: tuple[int | None, ...], kind: str) -> np.ndarray:
    """An axis of None is the frames."""
    if not isinstance(array := file.get(name), h5py.Dataset):
        raise HandcastError(f"it has no '{name}'; give {kind}")
    if array.ndim != len(shape) or any(n not in (None, found) for n, found in zip(shape, array.shape, strict=True)):
        raise HandcastError(f"'{name}' has shape {array.shape}, not {shape}; download it again")
    if array.dtype.kind not in "biuf" or max(array.shape, default=0) > MOST_FRAMES:
        raise HandcastError(f"'{name}' is not numbers, or is over the limit of {MOST_FRAMES} frames; download it again")
    return array[()]
