"""Episode files of other tools and of our own. A new format is one module and one row of `_READERS`."""

from collections.abc import Callable
from pathlib import Path

from handcast.data import Dataset, Episode, Prediction
from handcast.errors import HandcastError, naming
from handcast.files import PathLike, require_file
from handcast.readers.egodex import read_egodex


def _read_motion(path: Path) -> Episode:
    return Prediction.load(path)[0]


_READERS: dict[str, Callable[[Path], Episode]] = {".hdf5": read_egodex, ".h5": read_egodex, ".npz": _read_motion}
SUFFIXES = tuple(_READERS)


def read(path: PathLike) -> Episode:
    """Read an EgoDex episode, the first sample of a `motion.npz`, or the first episode of a data set."""
    path = Path(path)
    if path.is_dir():
        if not (dataset := Dataset(path)):
            raise HandcastError(f"{path} holds no episodes; give another data set")
        return dataset[0]
    require_file(path)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise HandcastError(f"{path} is not an episode file ({', '.join(SUFFIXES)}); a video or a photo needs `track`")
    with naming(path):
        return reader(path)
