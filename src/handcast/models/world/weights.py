"""The classes of each world model, and the way from files to its network, with never a second copy of the weights."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate import cpu_offload
from pydantic import TypeAdapter, ValidationError

from handcast.errors import HandcastError, naming
from handcast.hands.registry import drawable_name
from handcast.models.checkpoint import opened, read_facts, stream_tensors
from handcast.models.compact.network import CompactNetwork
from handcast.models.compact.processor import CompactProcessor
from handcast.models.compact.sampler import CompactSampler
from handcast.models.handworld.authors import STAGE2, other_sizes, our_name, released_config
from handcast.models.handworld.config import WAN, HandWorldConfig
from handcast.models.handworld.network import HandWorldNetwork
from handcast.models.handworld.processor import HandWorldProcessor
from handcast.models.handworld.sampler import HandWorldSampler
from handcast.models.layered.network import LayeredNetwork
from handcast.models.layered.processor import LayeredProcessor
from handcast.models.layered.sampler import LayeredSampler
from handcast.models.miniature.network import MiniatureNetwork
from handcast.models.miniature.processor import MiniatureProcessor
from handcast.models.world.config import AnyWorldConfig
from handcast.models.world_base.config import STAGES, WorldConfig
from handcast.models.world_base.network import KIND, WorldNetwork
from handcast.models.world_base.processor import Processor
from handcast.models.world_base.sampler import WorldSampler

# Bytes of GPU memory that activations and the VAE need at the released size; an estimate.
_WORKING_MEMORY = 12 * 2**30


class Architecture(NamedTuple):
    network: type[WorldNetwork]
    processor: type[Processor]
    sampler: type[WorldSampler]
    # A recipe that trains it.
    recipe: str


ARCHITECTURES = {
    "handworld": Architecture(HandWorldNetwork, HandWorldProcessor, HandWorldSampler, "world-paper"),
    "miniature": Architecture(MiniatureNetwork, MiniatureProcessor, HandWorldSampler, "world-paper-small"),
    "layered": Architecture(LayeredNetwork, LayeredProcessor, LayeredSampler, "world-small"),
    "compact": Architecture(CompactNetwork, CompactProcessor, CompactSampler, "world-small"),
}


class Weights:
    """One file, or the authors' two, of which only the one in use is fetched and in memory."""

    def __init__(
        self,
        paths: list[Path],
        device: str,
        dtype: torch.dtype | None = None,
        offload: bool | None = None,
        encoders: str | None = None,
        fetch: Callable[[Path], Path] = lambda path: path,
    ) -> None:
        """`fetch` downloads a file that is not there yet."""
        self._paths, self._encoders, self._fetch = paths, encoders, fetch
        self.device, self._dtype, self._offload = torch.device(device), dtype, offload
        self._loaded: dict[Path, WorldNetwork] = {}
        self.config: WorldConfig = HandWorldConfig(encoders=encoders or WAN, hand_model=drawable_name("mano"))
        self.notice, self.authors = "", True
        self.trained: tuple[str, ...] = STAGES
        here = next((path for path in paths if path.exists()), None)
        if here is None and other_sizes(paths[0].parent):  # Only the weights' shapes tell the rest of its sizes.
            here = fetch(paths[-1])
        if here:
            with naming(here):
                described = self._empty(here)
            self.config, self.notice, self.trained = described.config, described.notice, described.trained
            self.authors = not read_facts(here)
            if not described.large:
                self.network(filming=True)

    def network(self, filming: bool) -> WorldNetwork:
        path = self._paths[0 if filming else -1]
        if path.name == STAGE2 and not filming:
            raise HandcastError("stage2 only films a given motion; for a forecast load stage3, or the folder of both")
        if path not in self._loaded:
            self._loaded.clear()
            with naming(file := self._fetch(path)):
                if (network := self._empty(file)).config != self.config:
                    raise HandcastError("it is not of the size that was expected; download it, and give its folder")
                self._loaded[path] = self._filled(network, file)
        return self._loaded[path]

    def _empty(self, path: Path) -> WorldNetwork:
        """A network without weights, whose parameters have been checked against the file's header."""
        with opened(path) as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        if facts := read_facts(path):
            network = self._described_by(facts)
        else:
            network = HandWorldNetwork.empty(released_config(shapes, path.parent, self._encoders or WAN))
            network.trained, shapes = STAGES, {our_name(name): shape for name, shape in shapes.items()}
        wanted = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
        if odd := sorted(wanted.items() ^ shapes.items()):
            raise HandcastError(f"its weights do not fit its sizes, {odd[0][0]} for one; copy it again")
        return network

    def _described_by(self, facts: dict) -> WorldNetwork:
        if facts.get("kind") != KIND:
            raise HandcastError(f"it is a {facts.get('kind')}, and not a {KIND}")
        try:
            config: WorldConfig = TypeAdapter(AnyWorldConfig).validate_python(facts["config"])
            config = replace(config, encoders=self._encoders or config.encoders)
            network = ARCHITECTURES[config.architecture].network.empty(config)
            network.notice, network.trained = facts["notice"], tuple(facts["trained"])
        except (ValidationError, KeyError) as error:
            raise HandcastError("its config is damaged; copy it again") from error
        return network

    def _filled(self, network: WorldNetwork, path: Path) -> WorldNetwork:
        large, cuda = network.large, self.device.type == "cuda"
        # On a CPU a large model keeps its file's type, and so stays a view of that file.
        dtype = self._dtype or (torch.float32 if not large else torch.bfloat16 if cuda else None)
        offload = self._offload
        if offload is None:
            torch.cuda.empty_cache()  # What the other stage's network held would count as taken.
            needed = sum(p.numel() for p in network.parameters()) * (dtype or torch.float32).itemsize
            offload = cuda and large and needed + _WORKING_MEMORY > torch.cuda.mem_get_info(self.device)[0]
        tensors = {}
        for name, tensor in stream_tensors(path):
            name = our_name(name) if self.authors else name
            in_dtype = torch.float32 if name.startswith("painter.") else dtype
            device = "cpu" if offload and ".blocks." in name else self.device
            tensors[name] = tensor.to(device, in_dtype, copy=not large)
        network.load_state_dict(tensors, assign=True)
        network.eval().requires_grad_(False)
        if offload:
            for block in (*network.video.blocks, *network.action.blocks, *network.condition.blocks):
                cpu_offload(block, self.device, preload_module_classes=[type(block).__name__])
        for module in network.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.float().to(self.device))
        return network
