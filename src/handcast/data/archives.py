"""Reads .npz files, without pickles and within the limit on what they may unpack to."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from handcast.errors import HandcastError
from handcast.files import require_file
from handcast.limits import MOST_BYTES


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(require_file(path)) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            if sum(_declared_bytes(archive, name) for name in names) > MOST_BYTES:
                raise HandcastError(f"{path} unpacks to over the limit of {MOST_BYTES >> 30} GiB; split it up")
            return {name.removesuffix(".npy"): npy.read_array(archive.open(name), allow_pickle=False) for name in names}
    except HandcastError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise HandcastError(f"{path} is cut short or damaged ({error}); copy it again") from error


def _declared_bytes(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(name) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return abs(math.prod(shape)) * dtype.itemsize
