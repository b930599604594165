"""Episode files of other tools and of our own. A new format is one module and one entry of `_FORMATS`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from handcast.data import Dataset, Episode, Prediction
from handcast.data.archives import episode_of, read_arrays
from handcast.data.dataset import MANIFEST
from handcast.data.table import is_table, read_table
from handcast.errors import HandcastError, naming
from handcast.files import PathLike, require_file
from handcast.readers.egodex import EGODEX
from handcast.readers.holoassist import HOLOASSIST
from handcast.readers.hot3d import HOT3D
from handcast.readers.latentact import LATENTACT
from handcast.readers.openego import OPENEGO
from handcast.readers.sources import Companions, Format

_ARCHIVE = Format(lambda path: path.suffix.lower() == ".npz", lambda path, _: iter([_read_archive(path)[0]]))
_TABLE = Format(is_table, lambda path, _: iter([read_table(path)]))
_FORMATS = OPENEGO, EGODEX, HOLOASSIST, HOT3D, LATENTACT, _ARCHIVE, _TABLE
_KNOWN = "EgoDex, HoloAssist, HOT3D, OpenEgo, LatentAct, or handcast's NPZ or CSV"


def read(path: PathLike) -> Episode:
    """Read a recording, from its file or its folder. Of a data set, or a file of clips or samples, the first."""
    return read_all(path)[0]


def read_all(path: PathLike) -> Sequence[Episode]:
    """A `Dataset`, a `Prediction` from its file or its folder, or a list of one recording."""
    path = Path(path)
    if (path / MANIFEST).exists():
        if not (dataset := Dataset(path)):
            raise HandcastError(f"{path} holds no episodes; give another data set")
        return dataset
    path, *others = find_recordings(path)
    if others:
        raise HandcastError(f"that folder holds {1 + len(others)} recordings; give one, or use `handcast import`")
    with naming(path):
        if (kind := _format_of(path)) is _ARCHIVE:
            return _read_archive(path)
        if kind.whole:
            return [kind.whole(path, Companions())]
        for clip in read_clips(path, Companions()):
            if isinstance(clip, Episode):
                return [clip]
        raise HandcastError("none of its clips can be read; `handcast import` says why")


def read_clips(path: Path, companions: Companions) -> Iterator[Episode | str]:
    """The episodes that a recording gives a data set, and a line for each that is left out."""
    with naming(path):
        yield from _format_of(path).clips(require_file(path), companions)


def find_recordings(source: Path) -> list[Path]:
    """The file that stands for each recording under a folder, in a fixed order, or the one file given."""
    if not source.is_dir():
        _format_of(require_file(source))
        return [source]
    found = []
    for folder, folders, names in os.walk(source):
        # macOS leaves a hidden `._name` beside each file that it copies to a card.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        found += [path for path in paths if any(kind.marks(path) for kind in _FORMATS)]
    if not found:
        raise HandcastError(f"{source} holds no {_KNOWN} files, and is not a data set; check the path")
    return found


def _read_archive(path: Path) -> Sequence[Episode]:
    arrays = read_arrays(path)
    return [episode_of(path, arrays)] if "episode" in arrays else Prediction.of(path, arrays)


def _format_of(path: Path) -> Format:
    for kind in _FORMATS:
        if kind.marks(path):
            return kind
    raise HandcastError(f"{path} is not an episode file ({_KNOWN}); a video or a photo needs `track`")
