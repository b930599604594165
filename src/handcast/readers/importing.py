"""A folder of recordings to a data set, in parallel, resuming where an earlier run stopped."""

import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from handcast.data import Dataset, Episode
from handcast.data.dataset import DatasetWriter
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.parallel import in_parallel
from handcast.progress import note, with_progress
from handcast.readers import find_recordings, read_clips
from handcast.readers.sources import Companions

_SECONDS_BETWEEN_COMMITS = 2
# Fewer files than this are read in the time that it takes to start other processes.
_FEW = 64


class Imported(NamedTuple):
    dataset: Dataset
    # Files that could not be read, and clips of readable files that were left out.
    skipped_files: int
    skipped_clips: int


def import_folder(
    source: PathLike, out: PathLike, companions: Companions | None = None, workers: int | None = None
) -> Imported:
    """Read one recording, or every one under a folder, into the data set `out`. All that is skipped is named.

    Called again with the same source and companions, it reads only the files that the data set lacks.
    """
    source, companions = Path(source), companions or Companions()
    root, files = source if source.is_dir() else source.parent, find_recordings(source)
    job = {
        key: path and str(path.resolve(strict=True)) for key, path in (asdict(companions) | {"import": source}).items()
    }
    skipped_files = skipped_clips = 0
    with DatasetWriter(out, job) as writer, ExitStack() as stack:
        if writer.files:
            note(f"{out} holds {len(writer.files)} of the {len(files)} files already")
        left = [file for file in files if file.relative_to(root).as_posix() not in writer.files]
        light = len(left) < _FEW and all(file.suffix in (".hdf5", ".h5", ".npz") for file in left)
        results = in_parallel(partial(_read, companions), left, 1 if workers is None and light else workers)
        stack.callback(results.close)
        committed = time.monotonic()
        for clips, file in zip(with_progress(results, "importing", len(left)), left, strict=True):
            if isinstance(clips, str):
                if len(files) == 1:
                    raise HandcastError(clips)
                note(f"skipped {clips}")
                skipped_files += 1
                continue
            for clip in clips:
                if isinstance(clip, str):
                    note(f"skipped {clip}")
                    skipped_clips += 1
                else:
                    writer.add(
                        replace(clip, labels=clip.labels | {"file": file.relative_to(root).as_posix()}, _checked=True)
                    )
            # Only between files, so that a file is in the data set whole or not at all.
            if time.monotonic() - committed > _SECONDS_BETWEEN_COMMITS:
                writer.commit()
                committed = time.monotonic()
        if not writer.names:
            raise HandcastError(f"none of the {len(files)} files in {source} could be read")
    return Imported(Dataset(out), skipped_files, skipped_clips)


def _read(companions: Companions, file: Path) -> list[Episode | str] | str:
    """A file's clips, or what is wrong with it."""
    try:
        return list(read_clips(file, companions))
    except (HandcastError, OSError) as error:
        return str(error)
