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
    from handcast.data.summary import summarise
    from handcast.readers import read_all

    summary: dict[str, Any]
    episodes = read_all(path)
    if isinstance(episodes, Dataset):
        summary = {"kind": "data set"} | summarise(with_progress(episodes, "reading"))
    elif isinstance(episodes, Prediction):
        summary = {"kind": "prediction", "samples": len(episodes)} | summarise([episodes[0]])
    else:
        summary = {"kind": "episode", "name": episodes[0].name, "size": episodes[0].size} | summarise(episodes)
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
