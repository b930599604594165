"""From a recipe and data to a finished run, for either model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from handcast.data import Dataset
from handcast.data.provenance import Provenance, marks, marks_of
from handcast.data.splits import PUBLISHED, is_divided, split_for_training
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.models.checkpoint import MODEL_FILE, read_facts
from handcast.models.loading import fetched, find_model
from handcast.progress import note
from handcast.training.loop import Loop
from handcast.training.motion import MotionTask
from handcast.training.presets import find_recipe
from handcast.training.processes import new_accelerator
from handcast.training.recipes import Recipe, WorldRecipe
from handcast.training.runs import claim_run
from handcast.training.sources import Data, EpisodeSet, Part, hold_out, mixable, open_sources
from handcast.training.task import Task

# Fine-tuning takes this share of a recipe's learning rates.
_GENTLER = 0.25


def train(
    recipe: Recipe | WorldRecipe | PathLike,
    data: Data,
    out: PathLike,
    *,
    steps: int | None = None,
    seed: int | None = None,
    validation: Data = (),
    split: str | None = None,
    stages: Sequence[str] = (),
    init: PathLike | None = None,
    reuse: PathLike | None = None,
    resume: bool = False,
    as_published: bool = False,
) -> Path:
    """Run a recipe's stages in the folder `out`, and return the path of the best checkpoint.

    Args:
        data: A data set, its path, or a finite iterable of episodes; or a list of those.
        steps: Replaces the length of every stage.
        validation: Picks the best checkpoint. By default it is the split's val part, or else a share of `data`.
        split: Train on this split's train part alone, such as "official" or "object".
        stages: Of a motion recipe, just these. "diffusion" is the LatentActDiff baseline.
        init: A model to fine-tune. It brings its own sizes and encoders, and the recipe gives the schedule.
        reuse: A motion model whose other stages are kept as they are, while `stages` are trained anew.
        resume: Carry on with the run in `out`.
        as_published: Keep the faults of LatentAct's HoloAssist clips even beside other data, as its protocols do.
    """
    recipe = recipe if isinstance(recipe, Recipe | WorldRecipe) else find_recipe(recipe)
    if (stages or reuse) and not isinstance(recipe, Recipe):
        raise HandcastError("--stages and --reuse are for motion recipes; leave them out")
    if init and reuse:
        raise HandcastError("--init fine-tunes a model and --reuse keeps its stages; give one of the two")
    recipe = recipe.with_stages(stages) if stages and isinstance(recipe, Recipe) else recipe
    start = fetched(str(init or reuse), find_model(str(init or reuse))[-1]) if init or reuse else None
    if start and init and not stages and isinstance(recipe, Recipe):
        recipe = _for_stages_of(recipe, read_facts(start).get("trained", ()))
    recipe = recipe if steps is None else recipe.with_steps(steps)
    recipe = recipe if seed is None else replace(recipe, seed=seed)
    if recipe.seed < 0:
        raise HandcastError(f"seed is {recipe.seed}; give 0 or more")
    gentle = tuple(replace(stage, learning_rate=_GENTLER * stage.learning_rate) for stage in recipe.stages)
    accelerator, folder = new_accelerator(), Path(out)
    task = _task(recipe, str(accelerator.device), start, bool(reuse))
    datasets, held_out = open_sources(data, task.slimmed), open_sources(validation, task.slimmed)
    if not datasets:
        raise HandcastError("there is no data to train on; give at least one data set")
    datasets, held_out, set_aside = _split(datasets, held_out, split)
    if not as_published:
        datasets, held_out = mixable(datasets, held_out)
    parts = [hold_out(dataset, 0 if held_out else recipe.validation_share) for dataset in datasets]
    training = [kept for kept, _ in parts]
    checks = [hold_out(dataset, 0)[0] for dataset in held_out] or [held for _, held in parts if len(held[1])]
    if not checks:
        note("too few recordings to hold one out; validating on the training data")

    if init and isinstance(task, MotionTask) and all(data[0].source != "simulated" for data in datasets):
        training += [hold_out(episodes, 0)[0] for episodes in task.rehearsal()]

    claim = claim_run(folder, recipe, datasets, held_out, start, resume)
    gpus = [accelerator.device] if accelerator.device.type == "cuda" else []
    with claim if accelerator.is_main_process else nullcontext(), torch.random.fork_rng(devices=gpus):
        accelerator.wait_for_everyone()
        task.prepare(training, checks or training)
        inherited = Provenance.of(read_facts(start)) if start else None
        learned = _provenance(training, checks, set_aside) | (inherited or Provenance())
        Loop(task, replace(recipe, stages=gentle) if init else recipe, folder, accelerator, learned.facts()).run()
    return folder / MODEL_FILE


def _for_stages_of(recipe: Recipe, trained: Sequence[str]) -> Recipe:
    """A model is fine-tuned in the stages that it has, even by a recipe for another decoder."""
    own = ["actor"] if "actor" in trained else [name for name in trained if name != "diffusion"]
    return recipe.with_stages(own) if own and ("actor" in own) != (recipe.model.decoder == "actor") else recipe


def _split(
    datasets: list[EpisodeSet], held_out: list[EpisodeSet], name: str | None
) -> tuple[list[EpisodeSet], list[EpisodeSet], list[Dataset]]:
    """The parts to train on, to validate on and to set aside. Even unasked, the publishers' test part is set aside."""
    kept: list[EpisodeSet] = []
    checks: list[EpisodeSet] = []
    tests: list[Dataset] = []
    for dataset in datasets:
        if not isinstance(dataset, Dataset) and name:
            raise HandcastError("a split needs data sets on disk; write the episodes with Dataset.write")
        if isinstance(dataset, Dataset) and (name or is_divided(dataset)):
            dataset, val, test, description = split_for_training(dataset, name or "official")
            dataset = dataset if PUBLISHED in description else _without_copies(dataset, test)
            note(f"{dataset.path.name}: training on {len(dataset)} episodes of the split {description}")
            checks += [val] if val else []
            tests.append(test)
        kept.append(dataset)
    return kept, held_out or (checks if len(checks) == len(kept) else []), tests


def _without_copies(train: Dataset, test: Dataset) -> Dataset:
    """A clip that is there twice, or two that were cut from one video, may have fallen on both sides."""
    tested = marks_of(episode for episode in test if episode.valid.any())
    copies = np.array([bool(marks(episode) & tested) for episode in train])
    if copies.all():
        note(f"{train.path.name}: every episode shares its hands or its video with the test part, so scores flatter")
    elif copies.any():
        note(f"{train.path.name}: {copies.sum()} episodes share their hands or video with the test part, and go unused")
        return train.subset(np.flatnonzero(~copies))
    return train


def _provenance(training: Sequence[Part], checks: Sequence[Part], tests: Sequence[Dataset]) -> Provenance:
    """A published split may put one recording on both sides, and its test part is still to be scored whole."""
    trained, validated = (marks_of(data[int(i)] for data, at in parts for i in at) for parts in (training, checks))
    tested = marks_of(episode for test in tests for episode in test)
    return Provenance(trained - tested, validated - tested)


def _task(recipe: Recipe | WorldRecipe, device: str, start: Path | None, reuse: bool) -> Task:
    if isinstance(recipe, Recipe):
        return MotionTask(recipe, device, start, reuse)
    from handcast.training.world import WorldTask  # It imports diffusers, which takes seconds.

    return WorldTask(recipe, device, start)
