""".npz files, read without pickles and within the limit on what they may unpack to; and an episode as one."""

import json
import math
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from handcast.data.episode import Episode
from handcast.data.records import from_record, to_record
from handcast.errors import HandcastError, check_version, parsing
from handcast.files import require_file
from handcast.limits import MOST_BYTES

EPISODE_VERSION = 2


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with parsing(path, "an .npz file", zlib.error, EOFError), zipfile.ZipFile(require_file(path)) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        if sum(_declared_bytes(archive, name) for name in names) > MOST_BYTES:
            raise HandcastError(f"{path} unpacks to over the limit of {MOST_BYTES >> 30} GiB; split it up")
        return {name.removesuffix(".npy"): npy.read_array(archive.open(name), allow_pickle=False) for name in names}


def read_array(path: Path) -> np.ndarray:
    """An .npy file. It is mapped, so a header cannot ask for more than the file holds."""
    with parsing(path, "an .npy file of numbers", EOFError):
        return npy.open_memmap(require_file(path), "r")


def archive_names(path: Path) -> set[str]:
    """Of the arrays in an .npz file; none if it cannot be opened."""
    with suppress(HandcastError, OSError, zipfile.BadZipFile), zipfile.ZipFile(require_file(path)) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}
    return set()


def write_episode(path: Path, episode: Episode) -> None:
    """Every field but the video. The joints of a hand that is not valid are NaN."""
    values, fields = to_record(replace(episode, video=None, up=episode.upward))
    arrays: dict[str, Any] = fields | {"joints": np.where(episode.valid[..., None, None], episode.joints, np.nan)}
    arrays |= {"fps": values.pop("fps"), "text": values.pop("text")}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays, episode=json.dumps(values), version=EPISODE_VERSION)


def episode_of(path: Path, arrays: dict[str, np.ndarray]) -> Episode:
    """From what `read_arrays` found in a file of `write_episode`."""
    with parsing(path, "an episode from `handcast export`"):
        check_version(path, arrays.pop("version").tolist(), EPISODE_VERSION)
        values = json.loads(str(arrays.pop("episode"))) | {name: arrays.pop(name).item() for name in ("fps", "text")}
        return from_record(values | {"video": None}, arrays, path.parent)


def _declared_bytes(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(name) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return abs(math.prod(shape)) * dtype.itemsize
