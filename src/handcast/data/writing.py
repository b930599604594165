"""Writing a data set, and carrying on with one."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from handcast.data.dataset import FILES, FORMAT, INDEX, INDEX_ROW, MANIFEST, VERSION, Dataset, is_dataset, read_manifest
from handcast.data.episode import Episode
from handcast.data.records import link, places, to_record
from handcast.errors import HandcastError
from handcast.files import PathLike, atomic, content_digest, exclusively, require_unused, write_json
from handcast.media.video import ArrayVideo, VideoFile, write_video

_ALIGNMENT = 16


class DatasetWriter:
    """Appends episodes in place. A crash loses only what came after the last `commit`.

    `job` describes the work, in JSON values. A writer for the same job carries on with an existing data set, whose
    episodes are `earlier`; anything else at `path` is refused. `source` is a kind of work and its input, which
    `require_same_source` lets move.
    """

    def __init__(
        self, path: PathLike, job: dict[str, Any] | None = None, source: tuple[str, Path] | None = None
    ) -> None:
        self.path, self._given = Path(path).resolve(), path
        job = json.loads(json.dumps(job))
        if source:
            job = {source[0]: str(source[1].resolve())} | job
        self._is_new = job is None or not (self.path / MANIFEST).exists()
        if self._is_new:
            require_unused(Path(path))
            empty = {"complete": False, "episodes": 0, "fingerprint": "", "bytes": dict.fromkeys(FILES, 0)}
            with atomic(self.path) as draft:
                draft.mkdir()
                write_json(draft / MANIFEST, {"format": FORMAT, "version": VERSION, "job": job} | empty)
        self._start()
        before, self._moved = self._manifest["job"] or {}, False
        if source and source[0] in before:
            self._moved, nearby = before[source[0]] != job[source[0]], places(source[1].resolve(), self.path)[0]
            if not self._moved or self._manifest.get("source") == nearby or _is_gone(Path(before[source[0]])):
                before, self._manifest["source"] = before | {source[0]: job[source[0]]}, nearby
        if any(before.get(key) != value for key, value in (job or {}).items()):
            self._stack.close()
            raise self._other_job()
        self.job = self._manifest["job"] = before | (job or {})

    @classmethod
    def reopened(cls, path: PathLike) -> Self:
        """A writer for an existing data set, whatever made it."""
        writer = object.__new__(cls)
        writer.path, writer._is_new = Path(path).resolve(), False
        writer._start()
        return writer

    def _start(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(exclusively(self.path))
            self._manifest: dict[str, Any] = read_manifest(self.path) | {"version": VERSION}
            self.earlier = object.__new__(Dataset)
            self.earlier._open(self.path, self._manifest)
            sizes = self._manifest["bytes"]
            self._rows = np.delete(np.arange(sizes[INDEX] // INDEX_ROW.itemsize), self._manifest["dropped"])
            self._files = {name: stack.enter_context((self.path / name).open("ab")) for name in FILES}
            for name, file in self._files.items():
                if file.tell() > sizes[name]:
                    file.truncate(sizes[name])
                    file.seek(sizes[name])
            self._count, self._stack = len(self.earlier), stack.pop_all()

    def __len__(self) -> int:
        return self._count

    def require_same_source(self, shares_a_file: bool) -> None:
        """A source at a new place is taken for the old one only if it has one of the same files."""
        if self._moved and self.earlier and not shares_a_file:
            raise self._other_job()

    def _other_job(self) -> HandcastError:
        return HandcastError(f"{self._given} was made from other input or options; choose another --out")

    def add(self, episode: Episode) -> None:
        """Append an episode. Frames that are only in memory, or in another data set, go into this one's `videos/`."""
        if not isinstance(episode, Episode):
            raise HandcastError(f"a data set holds episodes, but was given a {type(episode).__name__}")
        data, records, index = (self._files[name] for name in FILES)
        if isinstance(episode.video, ArrayVideo):
            episode = store_video(episode, self.path / "videos" / f"{index.tell() // INDEX_ROW.itemsize:06d}.mp4")
        elif isinstance(video := episode.video, VideoFile) and self._is_anothers(video.path):
            episode = replace(episode, video=replace(video, path=self._copied(video.require_path())), _checked=True)
        values, arrays = to_record(episode, self.path)
        # The fingerprint follows the contents, so that a run can tell whether its data has changed.
        digest = hashlib.sha256(self._manifest["fingerprint"].encode())
        values["arrays"] = {}
        for name, array in arrays.items():
            values["arrays"][name] = array.dtype.str, array.shape, data.tell()
            data.write(raw := array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
            digest.update(raw)
        start = records.tell()
        records.write(line := json.dumps(values).encode() + b"\n")
        digest.update(line)
        index.write(np.array((start, records.tell(), len(episode)), INDEX_ROW).tobytes())
        self._manifest["fingerprint"], self._count = digest.hexdigest(), self._count + 1

    def drop(self, number: int) -> None:
        """Take out one of the `earlier` episodes. Its bytes stay, and no longer count."""
        self._manifest["dropped"].append(row := int(self._rows[number]))
        self._manifest["fingerprint"] = hashlib.sha256(f"{self._manifest['fingerprint']}-{row}".encode()).hexdigest()
        self._count -= 1

    def link(self, number: int, path: Path) -> None:
        """Say where the video of one of the `earlier` episodes is now."""
        path = self._copied(path) if self._is_anothers(path := path.resolve()) else path
        link(self._manifest["links"], self.earlier._record(number)["video"], self.path, path)

    def _is_anothers(self, path: Path) -> bool:
        return not path.is_relative_to(self.path) and any(map(is_dataset, path.parents))

    def _copied(self, path: Path) -> Path:
        if not (copy := self.path / "videos" / f"{content_digest(path)}{path.suffix}").exists():
            with atomic(copy) as draft:
                shutil.copyfile(path, draft)
        return copy

    def commit(self, complete: bool = False) -> None:
        """Make everything so far survive a crash."""
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())
        sizes = {name: file.tell() for name, file in self._files.items()}
        self._manifest |= {"complete": complete, "episodes": len(self), "bytes": sizes}
        write_json(self.path / MANIFEST, self._manifest)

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
    whole = video.size == (height, width) and episode.video.is_whole
    return replace(episode, video=video if whole else video.cropped((0, 0, width, height)))


def _is_gone(source: Path) -> bool:
    return not source.exists() or (source.is_dir() and not any(source.glob("[!.]*")))
