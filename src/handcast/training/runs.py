"""The run folder: claiming it, checking that a resumed run is the same run, and the state that it resumes from."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from safetensors import SafetensorError
from torch import Tensor, nn

from handcast.errors import HandcastError
from handcast.files import atomic, exclusively, require_unused, write_json
from handcast.models.checkpoint import MODEL_FILE, Checkpoint, read_facts, stream_tensors
from handcast.training.presets import find_recipe
from handcast.training.processes import uses_deepspeed
from handcast.training.recipes import Schedule
from handcast.training.sources import EpisodeSet

STATE_FILE = "state.safetensors"
_KIND, _NETWORK = "training state", "network/"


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


class Position(NamedTuple):
    stage: int
    step: int
    # The lowest validation loss of the stage so far.
    best: float


class State:
    """Each process writes its part of the tensors into a new folder, and then the state file names that.

    The parts are safetensors, since torch's own format is pickled. Any number of processes can read them back,
    except under DeepSpeed, which cuts the optimiser up in a way of its own.
    """

    def __init__(self, folder: Path, accelerator: Accelerator) -> None:
        self.path, self.accelerator = folder / STATE_FILE, accelerator
        self._partitions = accelerator.num_processes if uses_deepspeed(accelerator) else 0

    def position(self) -> Position | None:
        if not self.path.exists():
            return None
        if (facts := read_facts(self.path)).get("kind") != _KIND:
            raise HandcastError(f"{self.path} is not a handcast {_KIND}; copy the run again")
        if facts.get("partitions", self._partitions) != self._partitions:
            raise HandcastError(f"{self.path} was saved by another launch; DeepSpeed resumes only its own, unchanged")
        return Position(facts["stage"], facts["step"], facts["best"])

    def inline_weights(self) -> dict[str, Tensor]:
        """At version 3 the state file held the weights itself. Such a run goes on with a new optimiser."""
        return {k.removeprefix(_NETWORK): v for k, v in stream_tensors(self.path) if k.startswith(_NETWORK)}

    def save(self, position: Position, network: nn.Module, optimiser: Any) -> None:
        accelerator, folder = self.accelerator, self._folder(position)
        if accelerator.is_main_process and folder.exists():  # From a run that was killed here.
            shutil.rmtree(folder)
        accelerator.wait_for_everyone()
        writer = dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True)
        try:
            _collective(dcp.save, self._tensors(network, optimiser), storage_writer=writer)
        except SafetensorError as error:
            raise OSError(f"could not write {folder} ({error})") from error
        if accelerator.is_main_process:
            Checkpoint({}, {"kind": _KIND, "partitions": self._partitions} | position._asdict()).write(self.path)
            for old in set(folder.parent.iterdir()) - {folder}:
                shutil.rmtree(old) if old.is_dir() else old.unlink()
        accelerator.wait_for_everyone()

    def restore(self, position: Position, network: nn.Module, optimiser: Any) -> None:
        folder = self._folder(position)
        try:
            reader = dcp.HuggingFaceStorageReader(str(folder))
            saved = reader.read_metadata().state_dict_metadata
            # A parameter has moments only once it has had a gradient.
            for key, parameter, moments in self._slots(optimiser):
                if f"{key}/step" in saved:
                    moments["step"] = torch.zeros((), device=parameter.device)
                    moments |= {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            _collective(dcp.load, self._tensors(network, optimiser), storage_reader=reader)
        except (OSError, RuntimeError, ValueError, SafetensorError) as error:
            raise HandcastError(f"{folder} is missing or cut short, so the run cannot resume; copy it again") from error

    def _tensors(self, network: nn.Module, optimiser: Any) -> dict[str, Tensor]:
        """The live ones, so that loading into them restores the run."""
        tensors = {_NETWORK + name: tensor for name, tensor in network.state_dict().items()}
        for key, parameter, moments in self._slots(optimiser):
            # DeepSpeed's own copy of the weights is more exact than the network's.
            values = moments | ({"weights": parameter.detach()} if self._partitions else {})
            tensors |= {f"{key}/{name}": torch.as_tensor(value) for name, value in values.items()}
        return tensors

    def _slots(self, optimiser: Any) -> list[tuple[str, Tensor, dict[str, Any]]]:
        """Each parameter that this process updates, with a key and its moments, from under any wrappers."""
        while hasattr(optimiser, "optimizer"):
            optimiser = optimiser.optimizer
        owner = f"partition{self.accelerator.process_index}" if self._partitions else "optimiser"
        parameters = (parameter for group in optimiser.param_groups for parameter in group["params"])
        return [(f"{owner}/{number}", p, optimiser.state[p]) for number, p in enumerate(parameters)]

    def _folder(self, position: Position) -> Path:
        return self.path.parent / "shards" / f"{position.stage}-{position.step}"


def _collective(action: Callable[..., object], tensors: dict[str, Tensor], **storage: Any) -> None:
    """torch warns of a lone process, and wraps every fault, Ctrl+C included, in one of its own."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            action(tensors, **storage)
    except dcp.CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from None
