"""The run folder: claiming it, and checking that a resumed run is the same run."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from handcast.errors import HandcastError
from handcast.files import atomic, require_unused
from handcast.training.recipes import Recipe
from handcast.training.sources import Source


@contextmanager
def claim_run(
    folder: Path, recipe: Recipe, data: Sequence[Source], validation: Sequence[Source], resume: bool
) -> Iterator[None]:
    """Start a run folder or, with `resume`, carry on in one. No other run can use it meanwhile."""
    files = {
        "recipe.json": json.loads(json.dumps(asdict(recipe))),
        "data.json": {"data": [d.fingerprint for d in data], "validation": [d.fingerprint for d in validation]},
    }
    if not (folder / "recipe.json").exists():
        require_unused(folder)
        with atomic(folder) as draft:
            draft.mkdir()
            for name, contents in files.items():
                (draft / name).write_text(json.dumps(contents, indent=2) + "\n", "utf-8")
    elif not resume:
        raise HandcastError(f"{folder} holds a run already; pass --resume to continue it, or choose another --out")
    for name, contents in files.items():
        if json.loads((folder / name).read_bytes()) != contents:
            what = "recipe, steps or seed" if name == "recipe.json" else "data"
            raise HandcastError(
                f"{folder} was started with other {what}; resume with the same, or choose another --out"
            )
    try:
        with FileLock(folder / ".lock", timeout=0):
            yield
    except Timeout as error:
        raise HandcastError(f"{folder} is being trained by another process; wait for it") from error
