"""Episode files of other tools and of our own. A new format is one module and one entry of `_FORMATS`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from handcast.data import Dataset, Episode, Prediction
from handcast.data.archives import archive_names, episode_of, read_arrays
from handcast.data.dataset import MANIFEST, is_dataset
from handcast.data.finding import files_under
from handcast.data.prediction import MOTION_FILE
from handcast.data.table import is_table, read_table
from handcast.errors import HandcastError, naming
from handcast.files import PathLike, require_file
from handcast.media.video import VideoFile
from handcast.progress import note
from handcast.readers.aria import ARIA
from handcast.readers.arrays import ARRAYS
from handcast.readers.egodex import EGODEX
from handcast.readers.holoassist import HOLOASSIST
from handcast.readers.hot3d import HOT3D
from handcast.readers.latentact import LATENTACT
from handcast.readers.mano import HAWOR
from handcast.readers.openego import OPENEGO
from handcast.readers.sources import Companions, Convention, Format


def _is_our_archive(path: Path) -> bool:
    names = archive_names(path) if path.suffix.lower() == ".npz" else set()
    return "version" in names and bool(names & {"episode", "observed"})


_ARCHIVE = Format(_is_our_archive, lambda path, _: iter([_read_archive(path)[0]]))
_TABLE = Format(is_table, lambda path, _: iter([read_table(path)]))
_FORMATS = OPENEGO, EGODEX, HOLOASSIST, HOT3D, LATENTACT, ARIA, HAWOR, _ARCHIVE, ARRAYS, _TABLE
_KNOWN = "EgoDex, HoloAssist, HOT3D, OpenEgo, LatentAct, Aria, HaWoR, NPY, NPZ, or handcast's CSV"


def read(path: PathLike, **convention: Any) -> Episode:
    """Read a recording, from its file or its folder. Of a data set, or a file of clips or samples, the first.

    Plain arrays take `order`, `units`, `fps`, `hand`, `up` and `camera_axes`, as `handcast import` does.
    """
    return read_all(path, Convention(**convention))[0]


def read_all(path: PathLike, convention: Convention | None = None) -> Sequence[Episode]:
    """A `Dataset`, a `Prediction` from its file or its folder, or a list of one recording."""
    path = Path(path)
    if (path / MANIFEST).exists():
        if not (dataset := Dataset(path)):
            raise HandcastError(f"{path} holds no episodes; give another data set")
        return dataset
    path, companions = _only_recording(path), Companions(convention=convention or Convention())
    with naming(path):
        require_convention_used(companions.convention, [path])
        if (kind := _format_of(path)) is _ARCHIVE:
            return _read_archive(path)
        if kind.whole:
            return [kind.whole(path, companions)]
        for clip in read_clips(path, companions):
            if isinstance(clip, Episode):
                return [clip]
        raise HandcastError("none of its clips can be read; `handcast import` says why")


def read_clips(path: Path, companions: Companions) -> Iterator[Episode | str]:
    """The episodes that a recording gives a data set, and a line for each that is left out."""
    with naming(path):
        yield from _format_of(path).clips(require_file(path), companions)


def require_convention_used(convention: Convention, files: Iterable[Path]) -> None:
    if convention != Convention() and not any(_format_of(file) in (ARRAYS, HAWOR) for file in files):
        given = next(name for name, value in vars(convention).items() if value != getattr(Convention, name))
        raise HandcastError(f"{given} is for plain arrays, and these files say it themselves; leave it out")


def find_recordings(source: Path) -> list[Path]:
    """The file that stands for each recording under a folder, in a fixed order, or the one file given.

    Our own exports count only where there are no recordings that they could be copies of, and forecasts only where
    there is nothing else.
    """
    if not source.is_dir():
        _format_of(require_file(source))
        return [source]
    if is_dataset(source):
        raise HandcastError(f"{source} is a data set already; use it as it is, or copy it with `Dataset.write`")
    ranks = {path: _rank(path) for path in files_under(source) if any(kind.marks(path) for kind in _FORMATS)}
    if not ranks:
        raise HandcastError(f"{source} holds no {_KNOWN} files, and is not a data set; check the path")
    best = min(ranks.values())
    # Other tools leave arrays of every kind beside their recordings.
    for why, kinds in {"it lies among recordings of another format": [1], "handcast made it": [2, 3]}.items():
        if left := [path for path, rank in ranks.items() if rank in kinds and rank > best]:
            note(f"left out, as {why}: {left[0]}" + f" and {len(left) - 1} more" * (len(left) > 1))
    return [path for path, rank in ranks.items() if rank == best]


def files_of(path: Path, companions: Companions | None = None) -> Iterator[Path]:
    """The files that `read_all` reads, videos included."""
    if (path / MANIFEST).exists():
        yield from (episode.video.path for episode in Dataset(path) if isinstance(episode.video, VideoFile))
    else:
        yield (path := _only_recording(path))
        yield from filter(Path.is_file, _format_of(path).parts(path, companions or Companions()))


def _only_recording(path: Path) -> Path:
    """A result folder stands for its forecast, whatever was added to it, unless it is a recording's own folder."""
    if (path / MOTION_FILE).is_file():
        patterns = {kind: "*/" * kind.depth + "*" for kind in _FORMATS if kind.depth is not None}
        owners = (file for kind, pattern in patterns.items() for file in path.glob(pattern) if kind.marks(file))
        return next(owners, path / MOTION_FILE)
    path, *others = find_recordings(path)
    if others:
        raise HandcastError(f"that folder holds {1 + len(others)} recordings; give one, or use `handcast import`")
    return path


def _rank(path: Path) -> int:
    """0 for a recording, 1 for plain arrays, 2 for an export of ours, and 3 for a forecast."""
    if (kind := _format_of(path)) is _ARCHIVE:
        return 3 if "observed" in archive_names(path) else 2
    return 2 if kind is _TABLE else int(kind is ARRAYS)


def _read_archive(path: Path) -> Sequence[Episode]:
    arrays = read_arrays(path)
    return [episode_of(path, arrays)] if "episode" in arrays else Prediction.of(path, arrays)


def _format_of(path: Path) -> Format:
    for kind in _FORMATS:
        if kind.marks(path):
            return kind
    raise HandcastError(f"{path} is not an episode file ({_KNOWN}); a video or a photo needs `track`")
