"""Training the motion model: the codebook, the indexer, the flow decoder, and any stage that is added to them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np
import torch
from torch import nn

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.media.video import ArrayVideo
from handcast.models.checkpoint import Checkpoint
from handcast.models.encoders import STORED
from handcast.models.motion.batches import Batch
from handcast.models.motion.network import BUILDS_ON, STAGES, MotionNetwork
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

    def __init__(self, recipe: Recipe, device: str, start: Path | None = None, reuse: bool = False) -> None:
        """The recipe's stages go on from the weights of `start` or, with `reuse`, begin anew beside its others."""
        self.recipe, self._names, self._reuse = recipe, [stage.name for stage in recipe.stages], reuse
        self._start = None if start is None else MotionNetwork.read(start)
        # What was built on a stage does not outlive its retraining; but the object's reader bears fine-tuning.
        self._kept = [
            name
            for name in (self._start.trained if self._start else ())
            if not {name, *BUILDS_ON[name]} & set(self._names) or (name == "objects" and not reuse)
        ]
        for name in self._names:
            if missing := [base for base in BUILDS_ON[name] if base not in (*self._kept, *self._names)]:
                raise HandcastError(f"the stage {name} needs a trained {missing[0]}; add that stage, or --reuse a run")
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
        seen = self.examples.prepare(recipe.sampling.vlm_clips)
        # The same share of the held-out clips is guided.
        share = len(self.held_out.picker.keys()) / len(self.examples.picker.keys())
        self.held_out.prepare(ceil(share * recipe.sampling.vlm_clips))
        with_objects = "objects" in self._names and self.examples.with_objects()
        if self._names == ["objects"] and not with_objects:
            raise HandcastError(
                "no episode of the data has object points; give data that does, such as the simulator's"
            )

        seen_before = config.seen if start else seen
        config = replace(
            config,
            seen=replace(seen_before, object_points=bool(with_objects) or "objects" in self._kept),
            diffusion="diffusion" in (*self._names, *self._kept),
        )
        if "diffusion" in self._names and not (start and start.diffusion):
            sizes = recipe.model
            config = replace(config, diffusion_layers=sizes.diffusion_layers, diffusion_steps=sizes.diffusion_steps)
        torch.manual_seed(recipe.seed)
        self.network = MotionNetwork(config, start.notice if start else "")
        if start:
            taken = ("space", *(self._kept if self._reuse else BUILDS_ON))
            weights = {name: tensor for name, tensor in start.state_dict().items() if name.split(".")[0] in taken}
            self.network.load_state_dict(weights, strict=False)
        self.examples.config = self.held_out.config = config
        self._drawn = {name: (self.examples, self.held_out) for name in self._names if name != "objects"}
        if with_objects:
            with_objects.config = config
            self._drawn["objects"] = with_objects, self.held_out.with_objects() or with_objects
        for name in (name for name in ("text_width", "image_width", "contacts") if getattr(seen, name)):
            if not getattr(self.network.config.seen, name):
                note(f"the starting model has no part for the data's {name.removesuffix('_width')}, so it stays unused")
        if fresh and not start:
            self.network.space.measure(
                self.examples.batch(_STATISTICS, range(4 * recipe.validation_examples), pictures=False)
            )

    def has_data_for(self, stage: str) -> bool:
        return stage in self._drawn

    def blank(self) -> nn.Module:
        return MotionNetwork(self.network.config, self.network.notice)

    def forward(self, stage: str, batch: Batch, generator: torch.Generator) -> Losses:
        return OBJECTIVES[stage](self.network, batch, generator)

    def learner(self, stage: str) -> nn.Module:
        return self.network.get_submodule(stage)

    def batch(self, stage: str, seed: Sequence[int], rows: range) -> Batch:
        return self._drawn[stage][0].batch(seed, rows)

    def validate(self, stage: Stage) -> dict[str, float]:
        generator = torch.Generator().manual_seed(0)
        values, codes = defaultdict(list), []
        for start in range(0, self.recipe.validation_examples, stage.batch):
            rows = range(start, min(start + stage.batch, self.recipe.validation_examples))
            batch = self.on_device(self._drawn[stage.name][1].batch(_VALIDATION, rows))
            for name, loss in self.run(stage.name, batch, generator).items():
                values[name].append(loss.item())
            if stage.name == "codebook":
                codes.append(self.network.true_codes(batch, generator))
        figures = {name: float(np.mean(losses)) for name, losses in values.items()}
        # The diffusion's side losses overfit long before it has learned to denoise, so they do not pick its best.
        figures = {"loss": figures["latents"] if stage.name == "diffusion" else sum(figures.values())} | figures
        return figures | ({"perplexity": perplexity(torch.cat(codes)).mean().item()} if codes else {})

    def checkpoint(self, stage: str) -> Checkpoint:
        done = {*self._kept, *filter(self.has_data_for, self._names[: self._names.index(stage) + 1])}
        self.network.trained = tuple(name for name in BUILDS_ON if name in done)
        return self.network.checkpoint()
