from pathlib import Path

from tyro.conf import Positional

from handcast.errors import HandcastError


def main(dataset: Positional[Path], folders: Positional[list[Path]]) -> None:
    """Find a data set's videos again, after they were moved or renamed.

    Args:
        dataset: The data set's folder.
        folders: Where to look, with all that is under them.
    """
    from handcast.data import Dataset
    from handcast.data.relinking import relink

    found, missing = relink(dataset, *folders)
    print(f"{dataset}: found the videos of {len(found)} episodes")
    if missing:
        name = Dataset(dataset)[missing[0]].name or missing[0]
        raise HandcastError(f"{len(missing)} episodes still lack their video, the first being {name}; look elsewhere")
