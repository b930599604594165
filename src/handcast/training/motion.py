"""Training the motion model: the codebook, then the indexer, then the flow decoder."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import nn

from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.models.checkpoint import MODEL_FILE, Checkpoint
from handcast.models.motion.batches import Batch, map_tensors
from handcast.models.motion.network import STAGES, MotionNetwork
from handcast.models.motion.objectives import OBJECTIVES, Losses
from handcast.models.motion.quantiser import perplexity
from handcast.progress import note
from handcast.training.examples import Examples, split
from handcast.training.features import Features
from handcast.training.loop import STATE_FILE, Loop, Task
from handcast.training.recipes import Recipe, Stage, find_recipe
from handcast.training.runs import claim_run
from handcast.training.sources import Data, open_sources

# Seeds of the draws that belong to no stage.
_STATISTICS, _VALIDATION = (0, len(STAGES), 0), (0, len(STAGES), 1)


def train(
    recipe: Recipe | PathLike,
    data: Data,
    out: PathLike,
    *,
    steps: int | None = None,
    seed: int | None = None,
    validation: Data = (),
    resume: bool = False,
) -> Path:
    """Run a recipe's stages in the folder `out`, and return the path of the best checkpoint.

    `data` is a data set, its path, or a finite iterable of episodes; or a list of those.
    `steps` replaces the length of every stage. Without `validation`, a share of `data` is held out.
    """
    recipe = recipe if isinstance(recipe, Recipe) else find_recipe(recipe)
    recipe = recipe if steps is None else recipe.with_steps(steps)
    recipe = recipe if seed is None else replace(recipe, seed=seed)
    if recipe.seed < 0:
        raise HandcastError(f"seed is {recipe.seed}; give 0 or more")
    if tuple(stage.name for stage in recipe.stages) not in (STAGES, STAGES[:-1]):
        raise HandcastError(f"a motion recipe's stages are {', '.join(STAGES)}, in that order")
    # A batch without pictures or contacts leaves some weights unused.
    accelerator = Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])
    features = Features(recipe.model, recipe.sampling.image_stride, str(accelerator.device))
    datasets, held_out, folder = open_sources(data, features), open_sources(validation, features), Path(out)
    if not datasets:
        raise HandcastError("there is no data to train on; give at least one data set")
    parts = [split(dataset, 0 if held_out else recipe.validation_share) for dataset in datasets]
    checks = [split(dataset, 0)[0] for dataset in held_out] or [held for _, held in parts if len(held[1])]
    if not checks:
        note("too few recordings to hold one out; validating on the training data")

    training = Examples([kept for kept, _ in parts], recipe.model, recipe.sampling, features, augment=True)
    checking = Examples(checks or training.parts, recipe.model, recipe.sampling, features, augment=False)
    claim = claim_run(folder, recipe, datasets, held_out, resume) if accelerator.is_main_process else nullcontext()
    with claim, torch.random.fork_rng(devices=[]):
        with accelerator.main_process_first():
            seen = training.prepare()
            checking.prepare()
        torch.manual_seed(recipe.seed)
        network = MotionNetwork(replace(recipe.model, seen=seen))
        if not (folder / STATE_FILE).exists():
            network.space.measure(training.batch(_STATISTICS, range(4 * recipe.validation_examples), pictures=False))
        Loop(MotionTask(network, training, checking, recipe.validation_examples), recipe, folder, accelerator).run()
    return folder / MODEL_FILE


class MotionTask(Task):
    network: MotionNetwork

    def __init__(self, network: MotionNetwork, examples: Examples, held_out: Examples, count: int) -> None:
        super().__init__()
        self.network, self.examples, self.held_out, self.count = network, examples, held_out, count

    def forward(self, stage: str, batch: Batch, generator: torch.Generator) -> Losses:
        return OBJECTIVES[stage](self.network, batch, generator)

    def learner(self, stage: str) -> nn.Module:
        return self.network.get_submodule(stage)

    def batch(self, seed: Sequence[int], rows: range) -> Batch:
        return self._on_device(self.examples.batch(seed, rows))

    def validate(self, stage: Stage) -> dict[str, float]:
        generator = torch.Generator().manual_seed(0)
        values, codes = defaultdict(list), []
        for start in range(0, self.count, stage.batch):
            rows = range(start, min(start + stage.batch, self.count))
            batch = self._on_device(self.held_out.batch(_VALIDATION, rows))
            for name, loss in self(stage.name, batch, generator).items():
                values[name].append(loss.item())
            if stage.name == "codebook":
                codes.append(self.network.true_codes(batch, generator))
        figures = {name: float(np.mean(losses)) for name, losses in values.items()}
        figures = {"loss": sum(figures.values())} | figures
        return figures | ({"perplexity": perplexity(torch.cat(codes)).mean().item()} if codes else {})

    def checkpoint(self, stage: str) -> Checkpoint:
        self.network.trained = STAGES[: STAGES.index(stage) + 1]
        return self.network.checkpoint()

    def _on_device(self, batch: Batch) -> Batch:
        return map_tensors(batch, lambda tensor: tensor.to(self.network.space.mean_state.device))
