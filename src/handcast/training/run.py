"""From a recipe and data to a finished run, for either model."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.models.checkpoint import MODEL_FILE
from handcast.progress import note
from handcast.training.loop import STATE_FILE, Loop, Task
from handcast.training.motion import MotionTask
from handcast.training.recipes import Recipe, WorldRecipe, find_recipe
from handcast.training.runs import claim_run
from handcast.training.sources import Data, open_sources, split


def train(
    recipe: Recipe | WorldRecipe | PathLike,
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
    recipe = recipe if isinstance(recipe, Recipe | WorldRecipe) else find_recipe(recipe)
    recipe = recipe if steps is None else recipe.with_steps(steps)
    recipe = recipe if seed is None else replace(recipe, seed=seed)
    if recipe.seed < 0:
        raise HandcastError(f"seed is {recipe.seed}; give 0 or more")
    # A batch without pictures or contacts, or of one task, leaves some weights unused.
    accelerator = Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])
    task, folder = _task(recipe, str(accelerator.device)), Path(out)
    datasets, held_out = open_sources(data, task.slimmed), open_sources(validation, task.slimmed)
    if not datasets:
        raise HandcastError("there is no data to train on; give at least one data set")
    parts = [split(dataset, 0 if held_out else recipe.validation_share) for dataset in datasets]
    training = [kept for kept, _ in parts]
    checks = [split(dataset, 0)[0] for dataset in held_out] or [held for _, held in parts if len(held[1])]
    if not checks:
        note("too few recordings to hold one out; validating on the training data")

    claim = claim_run(folder, recipe, datasets, held_out, resume) if accelerator.is_main_process else nullcontext()
    with claim, torch.random.fork_rng(devices=[]):
        with accelerator.main_process_first():
            task.prepare(training, checks or training, fresh=not (folder / STATE_FILE).exists())
        Loop(task, recipe, folder, accelerator).run()
    return folder / MODEL_FILE


def _task(recipe: Recipe | WorldRecipe, device: str) -> Task:
    if isinstance(recipe, Recipe):
        return MotionTask(recipe, device)
    from handcast.training.world import WorldTask  # It imports diffusers, which takes seconds.

    return WorldTask(recipe, device)
