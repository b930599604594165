"""Training the motion model: the codebook, then the indexer, then the flow decoder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from handcast.data import Episode
from handcast.media.video import ArrayVideo
from handcast.models.checkpoint import Checkpoint
from handcast.models.encoders import STORED
from handcast.models.motion.batches import Batch
from handcast.models.motion.network import STAGES, MotionNetwork
from handcast.models.motion.objectives import OBJECTIVES, Losses
from handcast.models.motion.quantiser import perplexity
from handcast.progress import note
from handcast.training.examples import Examples
from handcast.training.features import Features
from handcast.training.recipes import Recipe, Stage
from handcast.training.sources import Part
from handcast.training.task import Task

# Seeds of the draws that belong to no stage.
_STATISTICS, _VALIDATION = (0, len(STAGES), 0), (0, len(STAGES), 1)


class MotionTask(Task):
    network: MotionNetwork

    def __init__(self, recipe: Recipe, device: str, init: Path | None = None) -> None:
        self.recipe = recipe
        self._start = None if init is None else MotionNetwork.read(init)
        self.features = Features(
            self._start.config if self._start else recipe.model, recipe.sampling.image_stride, device
        )

    def slimmed(self, episode: Episode) -> Episode:
        assert episode.video is not None
        stride = self.features.stride(episode)
        return replace(
            episode, video=ArrayVideo(np.stack(list(episode.video[::stride])), np.arange(len(episode)) // stride)
        )

    def prepare(self, training: Sequence[Part], held_out: Sequence[Part], fresh: bool) -> None:
        recipe, config, start = self.recipe, self.features.config, self._start
        firsts = [data[int(indices[0])] for data, indices in training]
        if not start and all(episode.video is None and episode.image_features is not None for episode in firsts):
            note("the data has features and no video, so the model will read those features alone")
            config = replace(config, image_encoder=STORED, text_encoder=STORED, vlm=None, pointer=False)
            self.features = Features(config, 1)
        self.examples = Examples(training, config, recipe.sampling, self.features, augment=True)
        self.held_out = Examples(held_out, config, recipe.sampling, self.features, augment=False)
        seen = self.examples.prepare()
        self.held_out.prepare()
        torch.manual_seed(recipe.seed)
        self.network = start or MotionNetwork(replace(config, seen=seen))
        self.examples.config = self.held_out.config = self.network.config
        for name in (name for name in ("text_width", "image_width", "contacts") if getattr(seen, name)):
            if not getattr(self.network.config.seen, name):
                note(f"the starting model has no part for the data's {name.removesuffix('_width')}, so it stays unused")
        if fresh and not start:
            self.network.space.measure(
                self.examples.batch(_STATISTICS, range(4 * recipe.validation_examples), pictures=False)
            )

    def blank(self) -> nn.Module:
        return MotionNetwork(self.network.config, self.network.notice)

    def forward(self, stage: str, batch: Batch, generator: torch.Generator) -> Losses:
        return OBJECTIVES[stage](self.network, batch, generator)

    def learner(self, stage: str) -> nn.Module:
        return self.network.get_submodule(stage)

    def batch(self, stage: str, seed: Sequence[int], rows: range) -> Batch:
        return self.examples.batch(seed, rows)

    def validate(self, stage: Stage) -> dict[str, float]:
        generator = torch.Generator().manual_seed(0)
        values, codes = defaultdict(list), []
        for start in range(0, self.recipe.validation_examples, stage.batch):
            rows = range(start, min(start + stage.batch, self.recipe.validation_examples))
            batch = self.on_device(self.held_out.batch(_VALIDATION, rows))
            for name, loss in self.run(stage.name, batch, generator).items():
                values[name].append(loss.item())
            if stage.name == "codebook":
                codes.append(self.network.true_codes(batch, generator))
        figures = {name: float(np.mean(losses)) for name, losses in values.items()}
        figures = {"loss": sum(figures.values())} | figures
        return figures | ({"perplexity": perplexity(torch.cat(codes)).mean().item()} if codes else {})

    def checkpoint(self, stage: str) -> Checkpoint:
        self.network.trained = STAGES[: STAGES.index(stage) + 1]
        return self.network.checkpoint()
