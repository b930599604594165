"""Data sets on disk: three files that only grow, and a manifest that says how much of them counts.

docs/data.md gives the layout.
"""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any, Self, overload

import numpy as np

from handcast.data.episode import Episode
from handcast.data.records import from_record, to_record
from handcast.errors import HandcastError, check_version
from handcast.files import PathLike, atomic, exclusively, require_unused
from handcast.media.video import ArrayVideo, VideoFile, write_video

VERSION = 2
MANIFEST = "dataset.json"
_ARRAYS, _RECORDS, _INDEX = _FILES = "arrays.bin", "episodes.jsonl", "index.bin"
_INDEX_ROW = np.dtype([("start", "<i8"), ("stop", "<i8"), ("frames", "<i8")])
_ALIGNMENT = 16


class Dataset(Sequence[Episode]):
    """A sequence of episodes whose arrays are read-only views of a memory-mapped file."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        manifest = _read_manifest(Path(path))
        if not manifest["complete"]:
            raise HandcastError(f"{path} is unfinished; run the command that made it again, to finish it")
        self.fingerprint: str = manifest["fingerprint"]
        self._bytes = {name: _map(self.path / name, manifest["bytes"][name]) for name in _FILES}
        self._index = self._bytes[_INDEX].view(_INDEX_ROW)

    @classmethod
    def write(cls, path: PathLike, episodes: Iterable[Episode]) -> Self:
        """Write a new data set, whole or not at all. Video files stay where they are."""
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
        return (
            type(self),
            (self.path,),
            {"_index": self._index, "fingerprint": self.fingerprint} if self._index.flags.owndata else None,
        )

    def subset(self, indices: np.ndarray) -> Self:
        """Some of the episodes, as a data set with a fingerprint of its own. Nothing is copied but their index."""
        part = object.__new__(type(self))
        vars(part).update(vars(self), _index=self._index[indices])
        part.fingerprint = hashlib.sha256(self.fingerprint.encode() + part._index.tobytes()).hexdigest()
        return part

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        start, stop, _ = self._index[index]
        try:
            values = json.loads(self._bytes[_RECORDS][start:stop].tobytes())
            arrays = {
                name: np.frombuffer(self._bytes[_ARRAYS], dtype, math.prod(shape), offset).reshape(shape)
                for name, (dtype, shape, offset) in values.pop("arrays").items()
            }
            return from_record(values, arrays, self.path, checked=True)
        except (ValueError, KeyError, TypeError) as error:
            raise HandcastError(f"{self.path}: episode {index} is damaged; copy it again") from error


class DatasetWriter:
    """Appends episodes in place. A crash loses only what came after the last `commit`.

    `job` describes the work, in JSON values. A writer for the same job carries on with an existing data
    set, whose episodes are listed in `names` and `texts`, and their "file" labels in `files`;
    anything else at `path` is refused.
    """

    def __init__(self, path: PathLike, job: dict[str, Any] | None = None) -> None:
        self.path = Path(path).resolve()
        job = json.loads(json.dumps(job))
        self._is_new = job is None or not (self.path / MANIFEST).exists()
        if self._is_new:
            require_unused(Path(path))
            empty = {"complete": False, "episodes": 0, "fingerprint": "", "bytes": dict.fromkeys(_FILES, 0)}
            with atomic(self.path) as draft:
                draft.mkdir()
                _write_manifest(draft, {"format": "handcast-dataset", "version": VERSION, "job": job} | empty)
        with ExitStack() as stack:
            stack.enter_context(exclusively(self.path))
            self._manifest = _read_manifest(self.path)
            if self._manifest["job"] != job:
                raise HandcastError(f"{path} was made from other input or options; choose another --out")
            sizes = self._manifest["bytes"]
            self.names: list[str] = []
            self.texts: list[str] = []
            self.files: set[str] = set()
            if self._manifest["episodes"]:
                with (self.path / _RECORDS).open("rb") as lines:
                    for record in map(json.loads, islice(lines, self._manifest["episodes"])):
                        self.names.append(record["name"])
                        self.texts.append(record["text"])
                        self.files.add(record["labels"].get("file", ""))
            for name, size in sizes.items():  # Refuses a file that is shorter than the manifest says.
                _map(self.path / name, size)
            self._files = {name: stack.enter_context((self.path / name).open("ab")) for name in _FILES}
            for name, file in self._files.items():
                file.truncate(sizes[name])
                file.seek(sizes[name])
            self._stack = stack.pop_all()

    def add(self, episode: Episode) -> None:
        """Append an episode. Frames that are only in memory are encoded into the data set's `videos/`."""
        if not isinstance(episode, Episode):
            raise HandcastError(f"a data set holds episodes, but was given a {type(episode).__name__}")
        if isinstance(episode.video, ArrayVideo):
            episode = store_video(episode, self.path / "videos" / f"{len(self.names):06d}.mp4")
        values, arrays = to_record(episode, self.path)
        # The fingerprint follows the contents, so that a run can tell whether its data has changed.
        digest = hashlib.sha256(self._manifest["fingerprint"].encode())
        data, records = self._files[_ARRAYS], self._files[_RECORDS]
        values["arrays"] = {}
        for name, array in arrays.items():
            values["arrays"][name] = array.dtype.str, array.shape, data.tell()
            data.write(raw := array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
            digest.update(raw)
        start = records.tell()
        records.write(line := json.dumps(values).encode() + b"\n")
        digest.update(line)
        self._files[_INDEX].write(np.array((start, records.tell(), len(episode)), _INDEX_ROW).tobytes())
        self._manifest["fingerprint"] = digest.hexdigest()
        self.names.append(episode.name)
        self.texts.append(episode.text)

    def commit(self, complete: bool = False) -> None:
        """Make everything added so far survive a crash."""
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())
        sizes = {name: file.tell() for name, file in self._files.items()}
        self._manifest |= {"complete": complete, "episodes": len(self.names), "bytes": sizes}
        _write_manifest(self.path, self._manifest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            with self._stack:
                self.commit(complete=True)
            return
        with suppress(OSError):  # On a full disk, closing fails as the write did.
            self._stack.close()
        if self._is_new and not self._manifest["episodes"]:
            shutil.rmtree(self.path)


@contextmanager
def new_dataset(path: PathLike) -> Iterator[DatasetWriter]:
    """A writer whose data set appears at `path` only if the block succeeds."""
    require_unused(Path(path))
    with atomic(path) as draft, DatasetWriter(draft) as writer:
        yield writer


def store_video(episode: Episode, path: Path) -> Episode:
    """Encode an episode's frames to a file, and return the episode that refers to it."""
    if episode.video is None:
        return episode
    write_video(path, episode.video, episode.fps, quality=16)
    video, (height, width) = VideoFile.open(path), episode.video.size
    padded = video.size != (height, width)
    return replace(episode, video=video.cropped((0, 0, width, height)) if padded else video)


def _read_manifest(folder: Path) -> dict[str, Any]:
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
    return manifest


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    with atomic(folder / MANIFEST) as draft:
        draft.write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")


def _map(path: Path, size: int) -> np.ndarray:
    if size == 0:
        return np.empty(0, np.uint8)
    if not path.is_file() or path.stat().st_size < size:
        raise HandcastError(f"{path} is missing or cut short; copy the data set again")
    return np.asarray(np.memmap(path, np.uint8, "r", shape=(size,)))
