"""Training the motion model: any of its decoders' stages, and the reader of object points."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache
from torch import Generator, Tensor, nn

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.media.video import ArrayVideo
from handcast.models.batching import Losses, to_device
from handcast.models.coherenthand.quantiser import perplexity
from handcast.models.encoders import STORED
from handcast.models.inputs.observation import Example
from handcast.models.motion.network import MotionNetwork, components_of
from handcast.progress import note, with_progress
from handcast.simulation import simulate
from handcast.training.examples import Examples
from handcast.training.features import Features
from handcast.training.recipes import Recipe
from handcast.training.sources import Episodes, Part
from handcast.training.task import Task

# Seeds of the draws that belong to no stage.
_STATISTICS, _VALIDATION = (0, 99, 0), (0, 99, 1)


class MotionTask(Task):
    network: MotionNetwork

    def __init__(self, recipe: Recipe, device: str, start: Path | None = None, reuse: bool = False) -> None:
        """The recipe's stages go on from the weights of `start` or, with `reuse`, begin anew beside its others."""
        self.recipe, self._names, self._reuse = recipe, [stage.name for stage in recipe.stages], reuse
        self._start = None if start is None else MotionNetwork.read(start)
        self.config, self._device = self._start.config if self._start else recipe.model, device
        self._stride = self._features().stride
        self._components = components = components_of(self.config)
        # What was built on a stage does not outlive its retraining; but the object's reader bears fine-tuning.
        self._kept = [
            name
            for name in (self._start.trained if self._start else ())
            if not {name, *components[name].builds_on} & set(self._names) or (name == "objects" and not reuse)
        ]
        for name in self._names:
            if missing := [base for base in components[name].builds_on if base not in (*self._kept, *self._names)]:
                raise HandcastError(f"the stage {name} needs a trained {missing[0]}; add that stage, or --reuse a run")
        if "diffusion" in self._names and not (self._start and "diffusion" in self._start):
            sizes = {"diffusion_layers": recipe.model.diffusion_layers, "diffusion_steps": recipe.model.diffusion_steps}
            self.config = replace(self.config, **sizes)  # type: ignore[arg-type]

    def slimmed(self, episode: Episode) -> Episode:
        assert episode.video is not None
        stride = self._stride(episode)
        pictures = np.stack(list(episode.video[::stride]))
        return replace(episode, video=ArrayVideo(pictures, np.arange(len(episode)) // stride))

    def rehearsal(self) -> list[Episodes]:
        """What fine-tuning goes over again. Few users' data shows contacts, or an action to its end."""
        data, count = self.config.data, self.recipe.rehearsed
        if not (count and data.width("schedule")) or self.config.image_encoder == STORED:
            return []
        episodes = simulate(count, workers=None, video=data.width("image") > 0)
        return [Episodes(with_progress(episodes, "simulating actions to rehearse", count), self.slimmed)]

    def prepare(self, training: Sequence[Part], held_out: Sequence[Part]) -> None:
        sampling, firsts = self.recipe.sampling, [data[int(indices[0])] for data, indices in training]
        if not self._start and all(episode.video is None and episode.image_features is not None for episode in firsts):
            note("the data has features and no video, so the model will read those features alone")
            self.config = replace(self.config.on_stored_features(), vlm=None)
        examples = Examples(training, self.config, sampling, self._features(self._device), augment=True)
        checks = Examples(held_out, self.config, sampling, examples.features, augment=False)
        data = examples.prepare(sampling.vlm_clips)
        # The same share of the held-out clips is guided.
        checks.prepare(ceil(sampling.vlm_clips * len(checks.picker.keys()) / len(examples.picker.keys())))
        if self._start:
            had = self.config.data
            unused = [name for name in ("text", "image") if data.width(name) and not had.width(name)]
            for name in unused + ["contacts"] * (data.contacts and not had.contacts):
                note(f"the starting model has no part for the data's {name}, so it stays unused")
        else:
            self.config = replace(self.config, data=data)
        # From here on they run in forked workers, which cannot use CUDA; and a VLM would fill the GPU.
        examples.features = checks.features = self._features()
        examples.config = checks.config = self.config
        clear_device_cache(garbage_collection=True)

        self._drawn = {name: (examples, checks) for name in self._names if name != "objects"}
        if "objects" in self._names and (with_objects := examples.with_objects()):
            self._drawn["objects"] = with_objects, checks.with_objects() or with_objects
        if not self._drawn:
            raise HandcastError(
                "no episode of the data has object points; give data that does, such as the simulator's"
            )

    def has_data_for(self, stage: str) -> bool:
        return stage in self._drawn

    def blank(self) -> MotionNetwork:
        stages = [name for name in self._components if name in (*self._kept, *self._drawn)]
        return MotionNetwork(self.config, stages, self._start.notice if self._start else "")

    def initial_weights(self) -> dict[str, Tensor]:
        torch.manual_seed(self.recipe.seed)
        network = self.blank()
        if self._start:
            for name in ("space", *(self._kept if self._reuse else set(network) & set(self._start))):
                network[name].load_state_dict(self._start[name].state_dict())
        else:
            examples, _ = next(iter(self._drawn.values()))
            batch = examples.batch(_STATISTICS, range(4 * self.recipe.validation_examples), pictures=False)
            network.space.measure(batch.observation.past, batch.future, batch.camera_known)
        return network.state_dict()

    def forward(self, stage: str, batch: Example, generator: Generator) -> Losses:
        return self.network.losses(stage, batch, generator)

    def learner(self, stage: str) -> nn.Module:
        return self.network[stage]

    def batch(self, stage: str, seed: Sequence[int], rows: range) -> Example:
        return self._drawn[stage][0].batch(seed, rows)

    def validate(self, stage: str, rows: range, generator: Generator) -> dict[str, float]:
        batch = self._drawn[stage][1].batch(_VALIDATION, rows)
        figures = {name: loss.item() for name, loss in self.run(stage, batch, generator).items()}
        criterion = self._components[stage].criterion
        figures = {"loss": figures[criterion] if criterion else sum(figures.values())} | figures
        if stage == "codebook":
            codes = self.network.true_codes(to_device(batch, generator.device), generator)
            figures["perplexity"] = perplexity(codes).mean().item()
        return figures

    def facts(self, stage: str) -> dict[str, Any]:
        done = {*self._kept, *filter(self.has_data_for, self._names[: self._names.index(stage) + 1])}
        self.network.trained = tuple(name for name in self._components if name in done)
        return self.network.facts()

    def _features(self, device: str = "cpu") -> Features:
        return Features(self.config, self.recipe.sampling.image_stride, device, self.recipe.sampling.most_images)
