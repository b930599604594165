"""From files to a network on its device, with never a second copy of the weights."""

from dataclasses import replace
from pathlib import Path

import torch
from accelerate import cpu_offload

from handcast.errors import HandcastError, naming
from handcast.models.checkpoint import opened, read_facts, stream_tensors
from handcast.models.world.config import STAGES, WAN
from handcast.models.world.network import WorldNetwork
from handcast.models.world.released import our_name, released_config

# Bytes of GPU memory that activations and the VAE need at the released size; an estimate.
_WORKING_MEMORY = 12 * 2**30


class Weights:
    """One file, or the authors' two, of which only the one in use is in memory."""

    def __init__(
        self,
        filming: Path,
        forecasting: Path | None,
        device: str,
        dtype: torch.dtype | None = None,
        offload: bool | None = None,
        encoders: str | None = None,
    ) -> None:
        self._paths, self._encoders = {True: filming, False: forecasting}, encoders
        self.device, self._dtype, self._offload = torch.device(device), dtype, offload
        self._loaded: dict[Path, WorldNetwork] = {}
        with naming(filming):
            described = self._empty(filming)
        self.config, self.notice, self.trained = described.config, described.notice, described.trained
        self.authors = not read_facts(filming)
        if not self.config.released:
            self.network(filming=True)

    def network(self, filming: bool) -> WorldNetwork:
        if (path := self._paths[filming]) is None:
            raise HandcastError("stage2 only films a given motion; for a forecast load stage3, or the folder of both")
        if path not in self._loaded:
            self._loaded.clear()
            with naming(path):
                self._loaded[path] = self._filled(self._empty(path), path)
        return self._loaded[path]

    def _empty(self, path: Path) -> WorldNetwork:
        """A network without weights, whose parameters have been checked against the file's header."""
        facts = read_facts(path)
        with opened(path) as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        if facts:
            network = WorldNetwork.described_by(facts)
            network.config = replace(network.config, encoders=self._encoders or network.config.encoders)
        else:
            network = WorldNetwork.empty(released_config(shapes, path.parent, self._encoders or WAN))
            network.trained, shapes = STAGES, {our_name(name): shape for name, shape in shapes.items()}
        wanted = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
        if odd := sorted(wanted.items() ^ shapes.items()):
            raise HandcastError(f"its weights do not fit its sizes, {odd[0][0]} for one; copy it again")
        return network

    def _filled(self, network: WorldNetwork, path: Path) -> WorldNetwork:
        released, cuda = network.config.released, self.device.type == "cuda"
        # On a CPU a large model keeps its file's type, and so stays a view of that file.
        dtype = self._dtype or (torch.float32 if not released else torch.bfloat16 if cuda else None)
        offload = self._offload
        if offload is None:
            needed = sum(p.numel() for p in network.parameters()) * (dtype or torch.float32).itemsize
            offload = cuda and released and needed + _WORKING_MEMORY > torch.cuda.mem_get_info(self.device)[0]
        tensors = {}
        for name, tensor in stream_tensors(path):
            name = our_name(name) if self.authors else name
            in_dtype = torch.float32 if name.startswith("painter.") else dtype
            device = "cpu" if offload and ".blocks." in name else self.device
            tensors[name] = tensor.to(device, in_dtype, copy=not released)
        network.load_state_dict(tensors, assign=True)
        network.eval().requires_grad_(False)
        if offload:
            for block in (*network.video.blocks, *network.action.blocks, *network.condition.blocks):
                cpu_offload(block, self.device, preload_module_classes=[type(block).__name__])
        for module in network.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.float().to(self.device))
        return network
