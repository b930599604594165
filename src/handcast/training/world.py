"""Training the world model: the video DiT, then the action DiT, then the condition network on every task."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.geometry import resize_intrinsics
from handcast.media.images import fit_within
from handcast.media.video import ArrayVideo
from handcast.models.checkpoint import Checkpoint
from handcast.models.encoders import pretrained
from handcast.models.world.config import STAGES, Pattern
from handcast.models.world.network import WorldNetwork
from handcast.models.world.objectives import Problem, world_losses
from handcast.models.world.weights import Weights
from handcast.training.recipes import Stage, WorldRecipe
from handcast.training.sources import Part
from handcast.training.task import Task
from handcast.training.world_examples import WorldExamples

_VALIDATION = (0, len(STAGES), 0)


class WorldTask(Task):
    network: WorldNetwork
    units = "DiTBlock", "DualBlock"

    def __init__(self, recipe: WorldRecipe, device: str, init: Path | None = None) -> None:
        self._start = None if init is None else Weights(init, init, "cpu", torch.float32, offload=False)
        if self._start and self._start.config.released != recipe.model.released:
            raise HandcastError(
                f"{init} needs the recipe {'world-paper' if self._start.config.released else 'world-small'}"
            )
        self.recipe, self.encoders_on = replace(recipe, model=self._start.config) if self._start else recipe, device

    def slimmed(self, episode: Episode) -> Episode:
        if episode.video is None or (size := episode.size) is None:
            return episode
        small = fit_within(size, max(self.recipe.model.size))
        K = None if episode.intrinsics is None else resize_intrinsics(episode.intrinsics, size, small)
        return replace(episode, video=ArrayVideo(np.stack(list(episode.video.frames(small)))), intrinsics=K)

    def prepare(self, training: Sequence[Part], held_out: Sequence[Part], fresh: bool) -> None:
        recipe, sampling = self.recipe, self.recipe.sampling
        self.examples = WorldExamples(training, recipe.model, sampling, self.encoders_on, augment=True)
        self.held_out = WorldExamples(held_out, recipe.model, sampling, self.encoders_on, augment=False)
        text_width = self.examples.prepare()
        self.held_out.prepare()
        torch.manual_seed(recipe.seed)
        if self._start:
            self.network = self._start.network(filming=True)
        else:
            self.network = WorldNetwork(replace(recipe.model, text_width=text_width))
        self.network.recompute = recipe.gradient_checkpointing
        if fresh and not self._start:
            _initialise(self.network, recipe.start_from)
        self._start = None

    def blank(self) -> nn.Module:
        network = WorldNetwork(self.network.config, self.network.notice)
        network.recompute = self.network.recompute
        return network

    def forward(self, stage: str, batch: list[Problem], generator: torch.Generator) -> dict[str, Tensor]:
        return {
            name: loss for problem in batch for name, loss in world_losses(self.network, problem, generator).items()
        }

    def learner(self, stage: str) -> nn.Module:
        network = self.network
        parts: dict[str, list[nn.Module | None]] = {
            "video": [network.video, network.painter],
            "action": [network.action, network.history],
            "joint": [network.painter, network.history],
        }
        return nn.ModuleList(part for part in [network.condition, *parts[stage]] if part is not None)

    def batch(self, stage: str, seed: Sequence[int], rows: range) -> list[Problem]:
        patterns = self._patterns(stage)
        task = patterns[np.random.default_rng(seed).integers(len(patterns))]
        return self._problems(stage, self.examples, task, seed, rows, self.recipe.sampling.masking * (stage == "joint"))

    def validate(self, stage: Stage) -> dict[str, float]:
        generator, values, config = torch.Generator().manual_seed(0), defaultdict(list), self.network.config
        names = {config.filming: "film", config.recovering: "recover", config.forecasting: "forecast"}
        for pattern in self._patterns(stage.name):
            for start in range(0, self.recipe.validation_examples, stage.at_once or stage.batch):
                rows = range(start, min(start + (stage.at_once or stage.batch), self.recipe.validation_examples))
                problems = self._problems(
                    stage.name, self.held_out, pattern, (*_VALIDATION, start), range(len(rows)), 0
                )
                for name, loss in self.run(stage.name, self.on_device(problems), generator).items():
                    values[f"{names[pattern]} {name}"].append(loss.item())
        figures = {name: float(np.mean(losses)) for name, losses in values.items()}
        return {"loss": sum(figures.values())} | figures

    def checkpoint(self, stage: str) -> Checkpoint:
        self.network.trained = STAGES[: STAGES.index(stage) + 1]
        return self.network.checkpoint()

    def _patterns(self, stage: str) -> list[Pattern]:
        config = self.network.config
        every = [config.filming, config.recovering, config.forecasting]
        return {"video": every[:1], "action": every[1:2], "joint": every}[stage]

    def _problems(
        self, stage: str, examples: WorldExamples, pattern: Pattern, seed: Sequence[int], rows: range, masking: float
    ) -> list[Problem]:
        config, most = self.network.config, self.recipe.sampling.video_rows
        batch = next(own.batch for own in self.recipe.stages if own.name == stage)
        few = rows if most is None else rows[: -(-most * len(rows) // batch)]
        if config.released or pattern != config.forecasting:
            tasks = [(pattern, few)]
        else:  # The compact joint forecast is its two steps: the actions, then their video.
            tasks = [(pattern, rows), (Pattern(config.history, config.frames), few[: -(-len(few) // 2)])]
        return [examples.problem(task, seed, some, masking) for task, some in tasks]


@torch.no_grad()
def _initialise(network: WorldNetwork, wan: str | None) -> None:
    """Hints start at zero, so that they leave a pretrained DiT as it was."""
    blocks: list[Any] = list(network.condition.blocks)
    if wan is not None:
        base = pretrained(WanTransformer3DModel, wan, subfolder="transformer", use_safetensors=True)
        try:
            network.video.load_state_dict(base.state_dict())
        except RuntimeError as error:
            raise HandcastError(f"the transformer of {wan} is not of the recipe's sizes; check start_from") from error
        for layer, block in zip(network.config.hint_layers, blocks, strict=True):
            block.video.block.load_state_dict(network.video.blocks[layer].state_dict())
        for block in blocks:
            for linear in (block.video.after_proj, block.action.after_proj, block.video.exchange.to_out[0]):
                linear.weight.zero_()
                linear.bias.zero_()
    network.action.head.weight.mul_(0.1)
    network.action.head.bias.zero_()
    if not network.config.released:
        # Most of what a compact DiT is given at first is noise, which would drown its hints.
        network.action.input_embedding.weight.mul_(0.1)
        network.video.patch_embedding.weight.mul_(0.1)
