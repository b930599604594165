"""The trained modules together, by stage, and the losses of each."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Int
from pydantic import TypeAdapter, ValidationError
from torch import Generator, Tensor, nn

from handcast.errors import HandcastError
from handcast.models.batching import Losses
from handcast.models.checkpoint import Checkpoint
from handcast.models.decoders import components_for
from handcast.models.decoders.base import Component
from handcast.models.inputs.objects import ObjectReader
from handcast.models.inputs.observation import Example
from handcast.models.inputs.pictures import guess_loss, location_losses
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.trajectory import Target, TrajectorySpace

KIND = "motion model"


def components_of(config: MotionConfig) -> dict[str, Component]:
    """Every stage that such a model can have: the decoders', and the reader of object points."""
    components = components_for(config.decoder)

    def object_losses(codebook: Any, indexer: Any, flow: Any, objects: ObjectReader, *given: Any) -> Losses:
        """Those of the indexer and of the flow decoder, which reach the reader through those frozen networks."""
        batch, target, encoding, generator = given
        encoding = objects(batch.observation.inputs, encoding)
        losses = components["indexer"].losses(codebook, indexer, batch, target, encoding, generator)
        losses |= components["flow"].losses(codebook, indexer, flow, batch, target, encoding, generator)
        if batch.point is not None:
            losses["guess"] = guess_loss(encoding, batch.point, encoding.point[:, 3] == 0)
        return losses

    return components | {"objects": Component(ObjectReader, object_losses, ("codebook", "indexer", "flow"), "indexer")}


class MotionNetwork(nn.ModuleDict):
    space: TrajectorySpace

    def __init__(self, config: MotionConfig, stages: Iterable[str], notice: str = "") -> None:
        self.config, self.components = config, components_of(config)
        super().__init__({"space": TrajectorySpace(config)} | {s: self.components[s].build(config) for s in stages})
        # The terms and credit that come with the weights.
        self.notice = notice
        self.trained: tuple[str, ...] = ()

    def losses(self, stage: str, batch: Example, generator: Generator) -> Losses:
        component, reader = self.components[stage], self[self.components[stage].reader]
        encoding = reader.get_submodule("inputs").read(batch.observation)  # type: ignore[operator]
        modules = (self[name] for name in (*component.builds_on, stage))
        target = self._target(batch) if component.takes_poses else None
        losses = component.losses(*modules, batch, target, encoding, generator)
        if stage == component.reader and not component.sees_future:
            losses |= location_losses(batch.observation.inputs, encoding, batch.point)
        return losses

    def true_codes(self, batch: Example, generator: Generator) -> Int[Tensor, "frames levels"]:
        """The codes that the codebook gives a batch's futures, in the frames that have a hand."""
        codebook: Any = self["codebook"]
        return codebook.encode(batch, self._target(batch), generator).codes[batch.future.valid.any(-1)]

    def _target(self, batch: Example) -> Target:
        return self.space.target(batch.observation.past, batch.future, batch.camera_known)

    def facts(self) -> dict[str, Any]:
        return {"kind": KIND, "config": asdict(self.config), "trained": self.trained, "notice": self.notice}

    @classmethod
    def read(cls, path: Path) -> Self:
        tensors, facts = (checkpoint := Checkpoint.read(path, KIND)).tensors, checkpoint.facts
        try:
            config = TypeAdapter(MotionConfig).validate_python(facts["config"])
            stages = [stage for stage in components_of(config) if any(k.startswith(f"{stage}.") for k in tensors)]
            if not set(facts["trained"]) <= set(stages):
                raise KeyError("stages")
            if _least_size(config, stages) > sum(tensor.numel() for tensor in tensors.values()):
                raise KeyError("sizes")
            with torch.random.fork_rng(devices=[]):
                network = cls(config, stages, facts["notice"])
            network.load_state_dict(tensors)
            network.trained = tuple(facts["trained"])
        except (ValidationError, KeyError, RuntimeError) as error:
            raise HandcastError(f"{path} has weights that do not fit its config; copy it again") from error
        return network


def _least_size(config: MotionConfig, stages: list[str]) -> int:
    """A config is believed only as far as its file could hold such a network."""
    layers = {"indexer": config.context_layers, "flow": config.flow_blocks, "diffusion": config.diffusion_layers}
    layers["actor"] = config.context_layers + config.flow_blocks
    depth = 1 + sum(layers.get(stage, 0) for stage in stages)
    counts = config.history, config.plans, config.levels * config.codes, config.flow_patch * config.width
    widths = config.data.vlm_width, *config.data.inputs.values()
    return config.width * max(*counts, *widths, depth * (config.width + config.feedforward))
