"""What the readers share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.limits import MOST_FRAMES


@dataclass(frozen=True)
class Companions:
    """Files that go with a data set, where they are not in their usual places. docs/data.md describes them."""

    annotations: Path | None = None
    splits: Path | None = None
    listing: Path | None = None
    videos: Path | None = None


class Format(NamedTuple):
    # Whether a file is the one that stands for a recording.
    marks: Callable[[Path], bool]
    # Its episodes for a data set, and a line for each that had to be left out.
    clips: Callable[[Path, Companions], Iterator[Episode | str]]
    # The whole recording, where that is more than its first clip.
    whole: Callable[[Path, Companions], Episode] | None = None


def hdf5_array(file: h5py.File, name: str, shape: tuple[int | None, ...], kind: str) -> np.ndarray:
    """An axis of None is the frames."""
    if not isinstance(array := file.get(name), h5py.Dataset):
        raise HandcastError(f"it has no '{name}'; give {kind}")
    if array.ndim != len(shape) or any(n not in (None, found) for n, found in zip(shape, array.shape, strict=True)):
        raise HandcastError(f"'{name}' has shape {array.shape}, not {shape}; download it again")
    if array.dtype.kind not in "biuf" or max(array.shape, default=0) > MOST_FRAMES:
        raise HandcastError(f"'{name}' is not numbers, or is over the limit of {MOST_FRAMES} frames; download it again")
    return array[()]
