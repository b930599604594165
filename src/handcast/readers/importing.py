"""A folder of recordings to a data set, in parallel, resuming where an earlier run stopped."""

import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from handcast.clusters import on_cluster
from handcast.data import Dataset, Episode
from handcast.data.cache import cache_key
from handcast.data.relinking import relink_in, videos_under
from handcast.data.writing import DatasetWriter
from handcast.errors import HandcastError, failure
from handcast.files import PathLike, content_digest
from handcast.parallel import in_parallel
from handcast.progress import note, with_progress
from handcast.readers import files_of, find_recordings, read_clips, require_convention_used
from handcast.readers.sources import Companions, Convention

_SECONDS_BETWEEN_COMMITS = 2
# Fewer files than this are read in the time that it takes to start other processes.
_FEW = 64
_STAMP = "file stamp"


class Imported(NamedTuple):
    dataset: Dataset
    # Files that could not be read, and clips of readable files that were left out.
    skipped_files: int
    skipped_clips: int


class _Stamp(NamedTuple):
    """Digests of a recording's own file and of those that go with it, and how many those are."""

    own: str = ""
    parts: str = ""
    number: str = "0"

    @staticmethod
    def of(file: Path, companions: Companions) -> "_Stamp":
        with suppress(HandcastError, OSError):
            own, *parts = map(content_digest, files_of(file, companions))
            return _Stamp(own, cache_key(*parts)[:16], str(len(parts)))
        return _Stamp("unreadable")

    def covers(self, now: "_Stamp") -> bool:
        """What was read from a file that has since been taken away still holds."""
        return self.own == now.own and (self.parts == now.parts or int(now.number) < int(self.number))


def import_folder(
    source: PathLike,
    out: PathLike,
    companions: Companions | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> Imported:
    """Read one recording, or every one under a folder, into the data set `out`. All that is skipped is named.

    Called again, it reads only the recordings that are new, or of whose files one has changed or arrived.
    """
    source, companions = Path(source), companions or Companions()
    root = source if source.is_dir() else source.parent
    files = {file.relative_to(root).as_posix(): file for file in find_recordings(source)}
    for missing in (path for path in companions.paths.values() if path and not path.exists()):
        raise HandcastError(f"{missing} does not exist; check the path")
    require_convention_used(companions.convention, files.values())
    skipped_files = skipped_clips = 0
    job = {"arrays": None if companions.convention == Convention() else asdict(companions.convention)}
    with on_cluster(cluster), DatasetWriter(out, job, ("import", source)) as writer, ExitStack() as stack:
        for name, path in companions.paths.items():
            if writer.job.get(name) and not path:
                raise HandcastError(f"{out} was made with --{name}; give that again, or choose another --out")
            writer.job[name] = path and str(path.resolve())
        left, outdated = _catch_up(writer, files, companions)
        relink_in(writer, videos_under(root, *filter(None, [companions.videos])))
        if writer.earlier:
            note(f"{out} holds {len(files) - len(left)} of the {len(files)} files already")
        light = len(left) < _FEW and all(files[name].suffix in (".hdf5", ".h5", ".npz", ".npy") for name in left)
        results = in_parallel(
            partial(_read, companions.resolved()),
            [files[name].absolute() for name in left],
            1 if workers is None and light and not cluster else workers,
            lambda path: f"{path}: it crashed the process that read it",
        )
        stack.callback(results.close)
        committed = time.monotonic()
        for clips, name in zip(with_progress(results, "importing", len(left)), left, strict=True):
            if isinstance(clips, str):
                if len(files) == 1:
                    raise HandcastError(clips)
                note(f"skipped {clips}")
                skipped_files += 1
                continue
            if name in outdated:
                note(f"{name} or a file that goes with it has changed, so it is read again")
            for number in outdated.get(name, ()):
                writer.drop(number)
            for clip in clips:
                if isinstance(clip, str):
                    note(f"skipped {clip}")
                    skipped_clips += 1
                else:
                    writer.add(replace(clip, labels=clip.labels | {"file": name}, _checked=True))
            # Only between files, so that a file is in the data set whole or not at all.
            if time.monotonic() - committed > _SECONDS_BETWEEN_COMMITS:
                writer.commit()
                committed = time.monotonic()
        if not len(writer):
            raise HandcastError(f"none of the {len(files)} files in {source} could be read")
    return Imported(Dataset(out), skipped_files, skipped_clips)


def _catch_up(
    writer: DatasetWriter, files: dict[str, Path], companions: Companions
) -> tuple[list[str], dict[str, list[int]]]:
    """The files to read, and the episodes that each of them replaces."""
    numbers, before = defaultdict(list), {}
    for number, episode in enumerate(writer.earlier):
        numbers[name := episode.labels.get("file", "")].append(number)
        before[name] = _Stamp(*episode.labels.get(_STAMP, "").split())
    # A recording that was only renamed is not a second one.
    gone = {stamp.own: name for name, stamp in before.items() if name not in files}
    left, outdated, shared = [], {}, False
    for name, file in with_progress(files.items(), "checking"):
        now = _Stamp.of(file, companions) if gone or name in before else _Stamp()
        if (old := name if name in before else gone.pop(now.own, None)) is not None:
            shared |= before[old].own in ("", now.own)
            if old == name and before[old].covers(now):
                continue
            outdated[name] = numbers[old]
        left.append(name)
    writer.require_same_source(shared)
    return left, outdated


def _read(companions: Companions, file: Path) -> list[Episode | str] | str:
    """A file's clips, or what is wrong with it."""
    try:
        labels = {_STAMP: " ".join(_Stamp.of(file, companions))}
        return [
            clip if isinstance(clip, str) else replace(clip, labels=clip.labels | labels, _checked=True)
            for clip in read_clips(file, companions)
        ]
    except Exception as error:  # Whatever one file does, the rest go on.
        return failure(file, error)
