"""Data sets on disk: three files that only grow, and a manifest that says how much of them counts.

docs/data.md gives the layout.
"""

import hashlib
import json
import math
import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from handcast.data.episode import Episode
from handcast.data.records import from_record
from handcast.errors import HandcastError, check_version
from handcast.files import PathLike

VERSION = 4
MANIFEST, FORMAT = "dataset.json", "handcast-dataset"
ARRAYS, RECORDS, INDEX = FILES = "arrays.bin", "episodes.jsonl", "index.bin"
INDEX_ROW = np.dtype([("start", "<i8"), ("stop", "<i8"), ("frames", "<i8")])


class Dataset(Sequence[Episode]):
    """A sequence of episodes whose arrays are read-only views of a memory-mapped file."""

    def __init__(self, path: PathLike) -> None:
        manifest = read_manifest(Path(path))
        if not manifest["complete"]:
            raise HandcastError(f"{path} is unfinished; run the command that made it again, to finish it")
        self._open(Path(path).resolve(), manifest)

    def _open(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self._links = path, manifest["links"]
        self.fingerprint: str = manifest["fingerprint"]
        maps = {name: _map(self.path / name, size) for name in FILES if (size := manifest["bytes"][name])}
        self._maps = list(maps.values())
        self._bytes = {name: np.frombuffer(maps.get(name, b""), np.uint8) for name in FILES}
        self._index = self._bytes[INDEX].view(INDEX_ROW)
        if manifest["dropped"]:
            self._index = np.delete(self._index, manifest["dropped"])

    @classmethod
    def write(cls, path: PathLike, episodes: Iterable[Episode]) -> Self:
        """Write a new data set, whole or not at all. Video files stay where they are, unless in another data set."""
        from handcast.data.writing import new_dataset  # The writer reads with this class.

        with new_dataset(path) as writer:
            for episode in episodes:
                writer.add(episode)
        return cls(path)

    @property
    def lengths(self) -> np.ndarray:
        """The number of frames in each episode."""
        return self._index["frames"]

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, {len(self)} episodes)"

    def __reduce__(self) -> tuple[type[Self], tuple[Path], dict[str, Any] | None]:
        # A worker process maps the files again, and is not sent their contents. A subset sends its own index.
        subset = {"_index": self._index, "fingerprint": self.fingerprint} if self._index.flags.owndata else None
        return type(self), (self.path,), subset

    def subset(self, indices: ArrayLike) -> Self:
        """Some of the episodes, as a data set with a fingerprint of its own. Nothing is copied but their index."""
        part = object.__new__(type(self))
        vars(part).update(vars(self), _index=self._index[np.asarray(indices) if np.size(indices) else []])
        part.fingerprint = hashlib.sha256(self.fingerprint.encode() + part._index.tobytes()).hexdigest()
        return part

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> list[Episode]: ...
    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> Episode | list[Episode]:
        """A slice, a list of numbers or a mask gives a list."""
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if np.ndim(index) == 1 and not isinstance(index, tuple):
            return self.subset(index)[:]
        if not isinstance(index, int | np.integer):
            raise TypeError(f"a data set takes a number, a slice or a list of numbers, and not {index!r}")
        try:
            values = self._record(index)
            arrays = {
                name: np.frombuffer(self._bytes[ARRAYS], dtype, math.prod(shape), offset).reshape(shape)
                for name, (dtype, shape, offset) in values.pop("arrays").items()
            }
            return from_record(values, arrays, self.path, self._links, checked=True)
        except (ValueError, KeyError, TypeError) as error:
            raise HandcastError(f"{self.path}: episode {index} is damaged; copy it again") from error

    def __iter__(self) -> Iterator[Episode]:
        return self.stream(range(len(self)))

    def stream(self, indices: Iterable[int]) -> Iterator[Episode]:
        """Some episodes in turn. The pages that were read are given back, so a pass takes no more memory than a few."""
        for count, index in enumerate(indices, 1):
            yield self[index]
            if count % 64 == 0 and hasattr(mmap, "MADV_DONTNEED"):
                for mapped in self._maps:
                    mapped.madvise(mmap.MADV_DONTNEED)

    def _record(self, index: int | np.integer) -> dict[str, Any]:
        start, stop, _ = self._index[int(index)]
        return json.loads(self._bytes[RECORDS][start:stop].tobytes())


def is_dataset(folder: Path) -> bool:
    """Other tools have a `dataset.json` too."""
    with suppress(OSError), (folder / MANIFEST).open("rb") as file:
        return FORMAT.encode() in file.read(100)
    return False


def read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise HandcastError(f"{folder} does not exist; check the path")
    if not (folder / MANIFEST).is_file():
        raise HandcastError(f"{folder} is not a handcast data set; make one from it with `handcast import`")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise HandcastError(f"{folder / MANIFEST} is damaged; copy the data set again") from error
    check_version(folder, version, VERSION)
    return {"format": FORMAT, "dropped": [], "links": {}} | manifest


def _map(path: Path, size: int) -> mmap.mmap:
    if not path.is_file() or path.stat().st_size < size:
        raise HandcastError(f"{path} is missing or cut short; copy the data set again")
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
