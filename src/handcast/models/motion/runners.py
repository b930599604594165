"""Ways to run a sampler: as it is, as an int8 graph on a CPU, or compiled in bfloat16 on CUDA."""

import threading
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from handcast.errors import HandcastError
from handcast.models.batching import to_device
from handcast.models.coherenthand.dit import Block
from handcast.models.flow import quadrature
from handcast.models.motion.sampler import Sampler, Samples
from handcast.parallel import torch_threads

# Takes the arguments of `Sampler.forward`.
Runner = Callable[..., Samples]
# A narrower network spends little of its time in matrix products, and would not repay the wait for its graph.
_WIDE = 256


def runner_for(sampler: Sampler, dtype: torch.dtype | None) -> Runner:
    cuda = sampler.network.space.mean_state.is_cuda
    fast = torch.bfloat16 if cuda else torch.int8
    if dtype not in (None, torch.float32, fast):
        raise HandcastError(f"dtype is {dtype}; give torch.float32, or torch.int8 on a CPU, or torch.bfloat16 on CUDA")
    light = sampler.config.width < _WIDE or sampler.decoder.light
    if dtype == torch.float32 or (dtype is None and light) or not sampler.decoder.traceable:
        return sampler
    return _for_usual_calls(sampler, _compiled if cuda else _quantised)


def _for_usual_calls(sampler: Sampler, build: Callable[[Sampler], Runner]) -> Runner:
    """The steps and refinements are part of a graph, so it serves the model's own alone. It is built on first use."""
    graph = cache(lambda: build(sampler))

    def run(*arguments: Any) -> Samples:
        usual = arguments[-2:] == (sampler.default_steps, sampler.config.refine)
        return graph()(*arguments[:-2]) if usual else sampler(*arguments)

    return run


def _quantised(sampler: Sampler) -> Runner:
    from handcast.models.motion.graph import quantised_sampler

    return quantised_sampler(sampler)


def _compiled(sampler: Sampler) -> Runner:
    # NumPy's solver would break the graph. As a decorator, this would load the compiler for every user.
    torch.compiler.assume_constant_result(quadrature)
    short = _in_bfloat16(sampler)
    graph = torch.compile(short, mode="reduce-overhead")

    def run(*arguments: Any) -> Samples:
        settings = sampler.default_steps, sampler.config.refine
        # torch keeps its CUDA graphs with the thread that first asked for one, and fails in any other.
        if threading.current_thread() is not threading.main_thread():
            return short(*arguments, *settings)
        # It would compile anew for other strides, for one tensor in two places, or for another number of threads.
        with torch_threads(1):
            samples = graph(*_copied(arguments), *settings)
        # The next replay writes over these.
        return _copied(samples)

    return run


def _in_bfloat16(sampler: Sampler) -> Sampler:
    """A twin that shares the weights. Only its transformers round: a joint half a metre away could be 1 mm off."""
    twin = deepcopy(sampler, {id(tensor): tensor for tensor in (*sampler.parameters(), *sampler.buffers())})
    hand, device = twin.network.space.hand, twin.network.space.mean_state.device
    # Each copy from the CPU would cut the CUDA graph in two.
    vars(hand).update(to_device(vars(hand), device))
    for module in twin.modules():
        if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer | Block):
            module.forward = torch.autocast(device.type, torch.bfloat16)(module.forward)  # type: ignore[method-assign]
    return twin


def _copied(tensors: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.clone(memory_format=torch.contiguous_format), tensors)
