"""One safetensors file that holds a model whole: weights, statistics, config, notice and format version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from handcast.errors import HandcastError, check_version
from handcast.files import atomic, require_file
from handcast.models.migration import migrated_config, renamed

VERSION = 4
MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    # JSON values. "kind" says what the tensors are.
    facts: dict[str, Any]

    def write(self, path: Path) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self.tensors.items()}
        with atomic(path) as draft:
            draft.touch()
            mode = draft.stat().st_mode
            try:
                save_file(tensors, draft, {"handcast": json.dumps(self.facts | {"version": VERSION})})
            except SafetensorError as error:
                raise OSError(f"could not write {path} ({error})") from error
            draft.chmod(mode)  # The library makes its files private.

    @classmethod
    def read(cls, path: Path, kind: str) -> Self:
        facts = read_facts(path)
        if facts.get("kind") != kind:
            raise HandcastError(f"{path} is not a handcast {kind}; give a run folder or its {MODEL_FILE}")
        return cls({name: tensor.clone() for name, tensor in stream_tensors(path)}, facts)


def read_facts(path: Path) -> dict[str, Any]:
    """As this release would have written them. Empty for a safetensors file that handcast did not write."""
    with opened(path) as file:
        facts = json.loads((file.metadata() or {}).get("handcast", "{}"))
    if facts:
        check_version(path, facts.get("version"), VERSION)
    if "config" in facts:
        facts["config"] = migrated_config(facts["config"])
    return facts


def stream_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """One at a time, as views of the file in memory."""
    with opened(path) as file:
        for name in file.keys():  # noqa: SIM118
            yield renamed(name), file.get_tensor(name)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(require_file(path), "pt") as file:
            yield file
    except (SafetensorError, json.JSONDecodeError) as error:
        raise HandcastError(f"{path} is cut short or is not a checkpoint; copy it again") from error
