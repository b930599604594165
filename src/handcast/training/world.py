"""Training a world model: the video DiT, then the action DiT, then the condition network on every task."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache
from diffusers import WanTransformer3DModel
from torch import Generator, Tensor, nn

from handcast.data import Episode
from handcast.downloads.pretrained import pretrained
from handcast.errors import HandcastError
from handcast.geometry import resize_intrinsics
from handcast.media.images import fit_within
from handcast.media.video import ArrayVideo
from handcast.models.handworld.network import HandWorldNetwork
from handcast.models.world.weights import ARCHITECTURES, Weights
from handcast.models.world_base.clips import Problem
from handcast.models.world_base.condition import DualBlock
from handcast.models.world_base.config import STAGES, ConditionMask, WorldConfig
from handcast.models.world_base.dits import DiTBlock
from handcast.models.world_base.network import WorldNetwork
from handcast.training.recipes import WorldRecipe
from handcast.training.sources import Part
from handcast.training.task import Task
from handcast.training.world_examples import WorldExamples

_VALIDATION = (0, len(STAGES), 0)


class WorldTask(Task):
    network: WorldNetwork
    units = DiTBlock, DualBlock

    def __init__(self, recipe: WorldRecipe, device: str, init: Path | None = None) -> None:
        self.recipe, self._device = recipe, device
        self._start = None if init is None else Weights([init], "cpu", offload=False)
        self.config: WorldConfig = self._start.config if self._start else recipe.model
        self._architecture = ARCHITECTURES[self.config.architecture]
        if self._architecture.recipe != ARCHITECTURES[recipe.model.architecture].recipe:
            raise HandcastError(f"{init} needs the recipe {self._architecture.recipe}")

    def slimmed(self, episode: Episode) -> Episode:
        if episode.video is None or (size := episode.size) is None:
            return episode
        small = fit_within(size, max(self.config.size))
        K = None if episode.intrinsics is None else resize_intrinsics(episode.intrinsics, size, small)
        return replace(episode, video=ArrayVideo(np.stack(list(episode.video.frames(small)))), intrinsics=K)

    def prepare(self, training: Sequence[Part], held_out: Sequence[Part]) -> None:
        sampling, processor = self.recipe.sampling, self._architecture.processor
        self.examples = WorldExamples(training, processor(self.config, self._device, self._device), sampling, True)
        self.held_out = WorldExamples(held_out, self.examples.processor, sampling, augment=False)
        self.config = replace(self.config, text_width=self.examples.prepare())
        self.held_out.prepare()
        # From here on they run in forked workers, which cannot use CUDA; and umT5 would fill the GPU.
        self.examples.processor = self.held_out.processor = processor(self.config)
        clear_device_cache(garbage_collection=True)

    def blank(self) -> WorldNetwork:
        network = self._architecture.network.empty(self.config)
        network.notice = self._start.notice if self._start else ""
        network.recompute = self.recipe.gradient_checkpointing
        return network

    def initial_weights(self) -> dict[str, Tensor]:
        if self._start:
            return self._start.network(filming=True).state_dict()
        torch.manual_seed(self.recipe.seed)
        network, wan = self._architecture.network(self.config), self.recipe.start_from
        if wan is not None and isinstance(network, HandWorldNetwork):
            base = pretrained(WanTransformer3DModel, wan, subfolder="transformer", use_safetensors=True)
            try:
                network.start_from(base.state_dict())
            except RuntimeError as error:
                raise HandcastError(
                    f"the transformer of {wan} is not of the recipe's sizes; check start_from"
                ) from error
        network.initialise()
        return network.state_dict()

    def forward(self, stage: str, batch: list[Problem], generator: Generator) -> dict[str, Tensor]:
        return {name: loss for problem in batch for name, loss in self.network.losses(problem, generator).items()}

    def learner(self, stage: str) -> nn.Module:
        return nn.ModuleList(map(self.network.get_submodule, ("condition", *self.network.learners[stage])))

    def batch(self, stage: str, seed: Sequence[int], rows: range) -> list[Problem]:
        masks = list(self._tasks(stage).values())
        mask = masks[np.random.default_rng(seed).integers(len(masks))]
        return self._problems(stage, self.examples, mask, seed, rows, self.recipe.sampling.masking * (stage == "joint"))

    def validate(self, stage: str, rows: range, generator: Generator) -> dict[str, float]:
        figures: dict[str, float] = {}
        for task, mask in self._tasks(stage).items():
            losses = self.run(stage, self._problems(stage, self.held_out, mask, _VALIDATION, rows, 0), generator)
            figures |= {f"{task} {name}": loss.item() for name, loss in losses.items()}
        return {"loss": sum(figures.values())} | figures

    def facts(self, stage: str) -> dict[str, Any]:
        self.network.trained = STAGES[: STAGES.index(stage) + 1]
        return self.network.facts()

    def _tasks(self, stage: str) -> dict[str, ConditionMask]:
        return self._architecture.network.tasks(self.config, stage)

    def _problems(
        self, stage: str, examples: WorldExamples, mask: ConditionMask, seed: Sequence[int], rows: range, masking: float
    ) -> list[Problem]:
        """Only a few rows see or make a whole video, and half as many where that follows another pass."""
        batch = next(own.batch for own in self.recipe.stages if own.name == stage)
        video_rows, problems = self.recipe.sampling.video_rows or batch, []
        for number, own in enumerate(self._architecture.network.passes_for(self.config, mask), 1):
            whole = self.config.video_frames(own) == self.config.frames
            some = rows[: -(-video_rows * len(rows) // (batch * number))] if whole else rows
            problems.append(examples.problem(own, seed, some, masking))
        return problems
