"""Ways to run a sampler: as it is, as an int8 graph on a CPU, or compiled in bfloat16 on CUDA."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn

from handcast.errors import HandcastError
from handcast.models.coherenthand.dit import Block
from handcast.models.motion.sampler import Sampler, Samples

# Takes the arguments of `Sampler.forward`.
Runner = Callable[..., Samples]
# A narrower network spends little of its time in matrix products, and would not repay the wait for its graph.
_WIDE = 256


def runner_for(sampler: Sampler, dtype: torch.dtype | None) -> Runner:
    cuda = sampler.network.space.mean_state.is_cuda
    fast = torch.bfloat16 if cuda else torch.int8
    if dtype not in (None, torch.float32, fast):
        raise HandcastError(f"dtype is {dtype}; give torch.float32, or torch.int8 on a CPU, or torch.bfloat16 on CUDA")
    if dtype == torch.float32 or (dtype is None and sampler.config.width < _WIDE) or not sampler.decoder.traceable:
        return sampler
    return _compiled(sampler) if cuda else _quantised(sampler)


def _quantised(sampler: Sampler) -> Runner:
    @cache
    def graph() -> Runner:
        from handcast.models.motion.graph import QuantisedGraph

        return QuantisedGraph(sampler)

    def run(*arguments: Any) -> Samples:
        # The steps and refinements are part of the graph, so it serves the model's own alone.
        usual = arguments[-2:] == (sampler.default_steps, sampler.config.refine)
        return graph()(*arguments[:-2]) if usual else sampler(*arguments)

    return run


def _compiled(sampler: Sampler) -> Runner:
    """Only the transformers take bfloat16: in it, a joint half a metre away could be 1 mm off."""
    for module in sampler.modules():
        if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer | Block):
            module.forward = torch.autocast("cuda", torch.bfloat16)(module.forward)  # type: ignore[method-assign]
    return torch.compile(sampler, mode="reduce-overhead")
