from json import dumps
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from handcast.progress import printable, with_progress


def main(path: Positional[Path], json: bool = False) -> None:
    """Describe an episode file, a prediction or a data set.

    Args:
        path: The file, or the data set's folder.
        json: Print one JSON document.
    """
    from handcast.data import Dataset, Prediction
    from handcast.data.dataset import MANIFEST
    from handcast.data.summary import summarise
    from handcast.readers import read

    summary: dict[str, Any]
    if (path / MANIFEST).exists():
        summary = {"kind": "data set"} | summarise(with_progress(Dataset(path), "reading"))
    elif path.suffix.lower() == ".npz":
        prediction = Prediction.load(path)
        summary = {"kind": "prediction", "samples": len(prediction)} | summarise([prediction[0]])
    else:
        episode = read(path)
        summary = {"kind": "episode", "name": episode.name, "size": episode.size} | summarise([episode])
    if json:
        print(dumps(summary, indent=2))
    else:
        for key, value in summary.items():
            print(f"{key.replace('_', ' '):<20}{printable(_plain(value))}")


def _plain(value: object) -> str:
    if isinstance(value, dict):
        value = ", ".join(f"{key}: {item}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        value = (" | " if isinstance(value, list) else " × ").join(map(str, value))
    return "none" if value in (None, "") else str(value)
