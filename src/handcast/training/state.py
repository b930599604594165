"""What a run needs to resume: the weights, the optimiser and the step."""

import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from safetensors import SafetensorError
from torch import Tensor, nn

from handcast.errors import HandcastError
from handcast.models.checkpoint import Checkpoint, read_facts, stream_tensors
from handcast.training.processes import uses_deepspeed

STATE_FILE = "state.safetensors"
_KIND, _NETWORK = "training state", "network/"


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
