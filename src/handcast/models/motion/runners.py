"""Ways to run the one network: as it is, as an int8 graph on a CPU, or compiled in bfloat16 on CUDA."""

from collections.abc import Callable
from functools import cache

import torch

from handcast.errors import HandcastError
from handcast.models.motion.network import MotionNetwork, Request, Samples

Runner = Callable[[Request, int], Samples]
# A narrower network spends little of its time in matrix products, and would not repay the wait for its graph.
_WIDE = 256


def runner_for(network: MotionNetwork, dtype: torch.dtype | None) -> Runner:
    cuda = network.space.mean_state.is_cuda
    if dtype is None:
        dtype = torch.float32 if network.config.width < _WIDE else torch.bfloat16 if cuda else torch.int8
    if dtype == torch.float32:
        return network
    if dtype == torch.bfloat16 and cuda:
        return _compiled(network)
    if dtype == torch.int8 and not cuda:
        return _quantised(network)
    raise HandcastError(f"dtype is {dtype}; give torch.float32, or torch.int8 on a CPU, or torch.bfloat16 on CUDA")


def _quantised(network: MotionNetwork) -> Runner:
    @cache
    def graph() -> Callable[[Request], Samples]:
        from handcast.models.motion.graph import QuantisedGraph

        return QuantisedGraph(network)

    # The steps are unrolled in the graph, so it serves the model's own number alone.
    return lambda request, steps: graph()(request) if steps == network.config.steps else network(request, steps)


def _compiled(network: MotionNetwork) -> Runner:
    """Only the transformers take bfloat16: in it, a joint half a metre away could be 1 mm off."""
    for module in (network.indexer.encoder, network.indexer.decoder, *network.flow.blocks):
        module.forward = torch.autocast("cuda", torch.bfloat16)(module.forward)
    return torch.compile(network, mode="reduce-overhead")
