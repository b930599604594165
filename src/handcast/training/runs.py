"""The run folder: claiming it, and checking that a resumed run is the same run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from handcast.errors import HandcastError
from handcast.files import atomic, exclusively, require_unused, write_json
from handcast.models.checkpoint import MODEL_FILE
from handcast.training.presets import find_recipe
from handcast.training.recipes import Schedule
from handcast.training.sources import EpisodeSet
from handcast.training.state import STATE_FILE


@contextmanager
def claim_run(
    folder: Path,
    recipe: Schedule,
    data: Sequence[EpisodeSet],
    validation: Sequence[EpisodeSet],
    init: Path | None,
    resume: bool,
) -> Iterator[None]:
    """Start a run folder or, with `resume`, carry on in one. No other run can use it meanwhile."""
    files = {
        "recipe.json": json.loads(json.dumps(asdict(recipe))),
        "data.json": {"data": [d.fingerprint for d in data], "validation": [d.fingerprint for d in validation]}
        | ({"init": _digest(init)} if init else {}),
    }
    if not (folder / "data.json").exists() or not (folder / "recipe.json").exists():
        require_unused(folder)
        with atomic(folder) as draft:
            _write(draft, files)
    with exclusively(folder):
        # A run that stopped before its first step has nothing to lose.
        started = (folder / STATE_FILE).exists() or (folder / MODEL_FILE).exists()
        if started and not resume:
            raise HandcastError(f"{folder} holds a run already; pass --resume to continue it, or choose another --out")
        if started and not (folder / STATE_FILE).exists():
            raise HandcastError(f"{folder} has lost its {STATE_FILE}, so it cannot resume; choose another --out")
        if not started:
            _write(folder, files)
        # The recipe is compared as parsed, so that a field which was added since takes its default.
        same = {
            "recipe, steps or seed": find_recipe(folder / "recipe.json") == recipe,
            "data, split, --init or --reuse": json.loads((folder / "data.json").read_bytes()) == files["data.json"],
        }
        for what in (what for what, matches in same.items() if not matches):
            raise HandcastError(f"{folder} was started with other {what}; use the same, or choose another --out")
        yield


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(folder: Path, files: dict[str, object]) -> None:
    for name, contents in files.items():
        write_json(folder / name, contents)
