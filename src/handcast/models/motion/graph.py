"""A sampler as a graph in int8."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from handcast.data.episode import Episode
from handcast.graphs import Graph, traced
from handcast.models.batching import Track, collate
from handcast.models.inputs.observation import Observation
from handcast.models.motion.sampler import Sampler, Samples
from handcast.models.motion_base.hand_choice import UNDECIDED
from handcast.models.motion_base.noise import Noise

if TYPE_CHECKING:
    import onnx

_BATCH = 16


def quantised_sampler(sampler: Sampler) -> Callable[..., Samples]:
    """It is kept under the weights and the code that made it."""
    package = Path(__file__).parents[2]
    code = [path.read_bytes() for part in ("models", "hands") for path in sorted((package / part).rglob("*.py"))]
    key = sampler.config, type(sampler.decoder), code, *(tensor.numpy() for tensor in sampler.state_dict().values())
    one = Graph("this model", key, lambda: exported(sampler), int8=True)
    many = Graph("this model for batches", key, lambda: exported(sampler, _BATCH), int8=True)

    def run(*arguments: Any) -> Samples:
        """In batches for as long as every thread gets one, and the rest alone."""
        arrays = [tensor.numpy() for tensor in _tensors(arguments)]
        rows = len(arrays[0])
        batched = rows - rows % (_BATCH * torch.get_num_threads())
        parts = [many.by_row(*(x[:batched] for x in arrays), at_once=_BATCH)] if batched else []
        parts += [one.by_row(*(x[batched:] for x in arrays))] if batched < rows else []
        outputs = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return Samples(*map(torch.from_numpy, outputs))

    return run


def exported(sampler: Sampler, rows: int = 1) -> "onnx.ModelProto":
    """From the tensors of a call with so many rows to those of `Samples`."""
    config = sampler.config
    past = Track.observed(Episode.without_hands(), 0, config.fps, config.history)
    observation, hands = collate([Observation(past, {})] * rows), torch.tensor([UNDECIDED] * rows)
    with torch.no_grad():
        example = observation.past, sampler.encode(observation), hands, Noise.of(config, 1, [0], rows)

    def forecast(*tensors: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(tensors)
        arguments = tree_map_only(Tensor, lambda _: next(remaining), example)
        return tuple(sampler(*arguments, sampler.default_steps, config.refine))

    return traced(sampler, forecast, _tensors(example), Samples._fields)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if leaf is not None]
