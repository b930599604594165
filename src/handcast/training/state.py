"""What a run needs to resume: the weights, the optimiser and the step."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor, nn

from handcast.errors import HandcastError
from handcast.models.checkpoint import Checkpoint, read_facts, stream_tensors

STATE_FILE = "state.safetensors"
_KIND, _NETWORK = "training state", "network/"


class Position(NamedTuple):
    stage: int
    step: int
    # The lowest validation loss of the stage so far.
    best: float


def is_sharded(accelerator: Accelerator) -> bool:
    return accelerator.distributed_type in (DistributedType.FSDP, DistributedType.DEEPSPEED)


class State:
    """One file holds it all, unless the optimiser is sharded. Each process then writes its own part first."""

    def __init__(self, folder: Path, accelerator: Accelerator) -> None:
        self.path, self.accelerator = folder / STATE_FILE, accelerator
        self._shards = accelerator.num_processes if is_sharded(accelerator) else 0

    def position(self) -> Position | None:
        if not self.path.exists():
            return None
        if (facts := read_facts(self.path)).get("kind") != _KIND:
            raise HandcastError(f"{self.path} is not a handcast {_KIND}; copy the run again")
        if facts.get("shards", 0) != self._shards:
            raise HandcastError(f"{self.path} was saved by another launch; resume with the same config and processes")
        return Position(facts["stage"], facts["step"], facts["best"])

    def weights(self) -> dict[str, Tensor]:
        return {k.removeprefix(_NETWORK): v for k, v in stream_tensors(self.path) if k.startswith(_NETWORK)}

    def save(self, position: Position, model: nn.Module, optimiser: Any) -> None:
        accelerator, tensors = self.accelerator, dict[str, Tensor]()
        for number, (parameter, values) in enumerate(_slots(optimiser)):
            # A shard keeps its own weights too: DeepSpeed's are more exact than the model's.
            values = values | ({"weights": parameter.detach()} if self._shards else {})
            tensors |= {f"{number}/{name}": _local(torch.as_tensor(value)) for name, value in values.items()}
        facts = {"kind": _KIND, "shards": self._shards} | position._asdict()
        if self._shards:
            Checkpoint(tensors, facts).write(self._shard(position))
            accelerator.wait_for_everyone()
        weights = {_NETWORK + name: tensor for name, tensor in whole_weights(model, accelerator).items()}
        if accelerator.is_main_process:
            Checkpoint(weights | ({} if self._shards else tensors), facts).write(self.path)
            for old in self.path.parent.glob("shards/*.safetensors"):
                if not old.name.startswith(f"{position.stage}-{position.step}-"):
                    old.unlink()
        accelerator.wait_for_everyone()

    def restore(self, position: Position, optimiser: Any) -> None:
        saved: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in stream_tensors(self._shard(position) if self._shards else self.path):
            owner, name = key.split("/")
            saved[owner][name] = tensor
        for number, (parameter, values) in enumerate(_slots(optimiser)):
            for name, tensor in saved[str(number)].items():
                if name == "step":
                    values[name] = tensor.to(parameter.device, copy=True)
                else:
                    target = (
                        parameter.detach()
                        if name == "weights"
                        else values.setdefault(name, torch.zeros_like(parameter))
                    )
                    _local(target).copy_(tensor)

    def _shard(self, position: Position) -> Path:
        return (
            self.path.parent
            / "shards"
            / f"{position.stage}-{position.step}-{self.accelerator.process_index}.safetensors"
        )


def whole_weights(model: nn.Module, accelerator: Accelerator) -> dict[str, Tensor]:
    """The network's, on the main process. Every process must ask."""
    weights = accelerator.get_state_dict(model) or {}
    return {name.removeprefix("network."): tensor for name, tensor in weights.items()}


def _slots(optimiser: Any) -> list[tuple[Tensor, dict[str, Any]]]:
    """Each parameter that this process updates, with its state, from under any wrappers."""
    while hasattr(optimiser, "optimizer"):
        optimiser = optimiser.optimizer
    return [(p, optimiser.state[p]) for group in optimiser.param_groups for p in group["params"]]


def _local(tensor: Any) -> Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
