"""Shares a network and its batches among processes, by DDP, FSDP or DeepSpeed; and draws those batches in others."""

import os
import shutil
import sys
import warnings
from collections.abc import Callable, Generator
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, DistributedType, InitProcessGroupKwargs
from accelerate.utils import broadcast, patch_environment
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader

from handcast.errors import HandcastError
from handcast.parallel import torch_threads

# `accelerate launch` sets this for a config that asks for FSDP.
_FSDP = "ACCELERATE_USE_FSDP"
T = TypeVar("T")
_MOST_WORKERS = 8


def new_accelerator() -> Accelerator:
    # A batch without pictures or contacts, or of one task, leaves some weights unused.
    # Processes may finish filling the cache hours apart.
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True)
    # We shard for ourselves: accelerate would cast the batch, and needs every process to build the whole network.
    with patch_environment(**{_FSDP: "false"}):
        accelerator = Accelerator(kwargs_handlers=[ddp, InitProcessGroupKwargs(timeout=timedelta(days=2))])
    if plugin := accelerator.state.deepspeed_plugin:  # It asks for this, though the loop shares out the rows.
        plugin.deepspeed_config["train_micro_batch_size_per_gpu"] = 1
    return accelerator


def uses_deepspeed(accelerator: Accelerator) -> bool:
    return accelerator.distributed_type == DistributedType.DEEPSPEED


def micro_batches(rows: int, size: int, rank: int, processes: int) -> list[range]:
    """A process's share of some rows, `size` at a time.

    Every process gets as many, since each pass waits for the others' under FSDP. So the last may be empty.
    """
    own, most = range(rank * rows // processes, (rank + 1) * rows // processes), -(-rows // processes)
    return [own[start : start + size] for start in range(0, most, size)]


def distributed(
    model: nn.Module,
    weights: dict[str, Tensor] | None,
    units: tuple[type[nn.Module], ...],
    optimiser_for: Callable[[], torch.optim.Optimizer],
    accelerator: Accelerator,
) -> tuple[nn.Module, Any]:
    """A blank model on its devices, and its optimiser.

    The main process gives the `weights` and the others an empty dict; or all give None, and restore them afterwards.
    """
    sharded = units and torch.distributed.is_initialized() and os.environ.get(_FSDP, "").lower() == "true"
    if sharded:
        _shard(model, units, accelerator)
    elif uses_deepspeed(accelerator) and accelerator.mixed_precision == "bf16":
        model.bfloat16()  # As it would itself, but before the weights take any room.
    buffers = dict(model.named_buffers())
    model.to_empty(device=accelerator.device)
    for name, buffer in model.named_buffers():
        buffer.copy_(buffers[name])
    if sharded:
        if weights is not None:
            options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
            set_model_state_dict(model, dict(weights), options=options)
        return model, accelerator.prepare_optimizer(optimiser_for())
    if weights:
        model.load_state_dict(weights)
    # Wrapping sends the main process's parameters to the others, but DeepSpeed leaves the buffers out.
    broadcast(list(model.buffers()))
    return accelerator.prepare(model, optimiser_for())


def whole_weights(model: nn.Module, accelerator: Accelerator) -> dict[str, Tensor]:
    """On the main process. Every process must ask."""
    if isinstance(model, FSDPModule):
        options = StateDictOptions(full_state_dict=True, cpu_offload=True)
        return get_model_state_dict(model, options=options)  # type: ignore[return-value]
    return accelerator.get_state_dict(model) or {}


def _shard(model: nn.Module, units: tuple[type[nn.Module], ...], accelerator: Accelerator) -> None:
    """The blocks' weights travel in the short type. Inputs are never cast: autocast picks what may be rounded."""
    mesh = init_device_mesh(accelerator.device.type, (accelerator.num_processes,))
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(accelerator.mixed_precision)
    policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    # It warns that changing a block's output in place would lose gradients. Nothing does.
    warnings.filterwarnings("ignore", ".*returned a view tensor")
    for module in model.modules():
        if isinstance(module, units):
            fully_shard(module, mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh)


def drawn_ahead(draw: Callable[[int], T], steps: range, on_cpu: bool) -> Generator[T]:
    """`map(draw, steps)`. Meanwhile torch leaves the workers their cores, or every thread would wait for them."""

    def drawn(step: Any) -> T | HandcastError:
        try:
            return draw(step)
        except HandcastError as error:  # The loader would put a traceback into its message.
            return error

    threads = torch.get_num_threads()
    # Workers are forked, so that they share the data, and they hand over their tensors in shared memory.
    possible = sys.platform == "linux" and shutil.disk_usage("/dev/shm").free > 2**30
    workers = min(threads // 2, 1 + threads // 8 if on_cpu else _MOST_WORKERS) if possible else 0
    loader: DataLoader = DataLoader(
        steps,  # type: ignore[arg-type]
        batch_size=None,
        num_workers=workers,
        collate_fn=drawn,
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),
    )
    with torch_threads(threads - workers):
        for batch in loader:
            if isinstance(batch, HandcastError):
                raise batch
            yield batch
