"""The one training loop. It knows nothing of any model: a `Task` gives it batches and losses.

Every random number comes from the seed, the stage, the step and the row, so the state to keep is only the weights,
the optimiser and the step, and a run that is killed resumes to the weights of an unbroken one.
"""

import math
import time
from collections import defaultdict
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Generator, Tensor, nn
from torch.distributed.tensor import DTensor
from torch.utils.tensorboard import SummaryWriter

from handcast.errors import HandcastError
from handcast.models.batching import to_device
from handcast.models.checkpoint import MODEL_FILE, Checkpoint, stream_tensors
from handcast.progress import note, progress_bar
from handcast.training.processes import distributed, drawn_ahead, micro_batches, whole_weights
from handcast.training.recipes import Schedule, Stage
from handcast.training.runs import Position, State
from handcast.training.task import Task

_SECONDS_BETWEEN_SAVES = 60
# A large model is saved less often, so that saving takes no more than this share of the time.
_SAVING_SHARE = 0.05
# The rows of a pass that a process makes only to keep in step with the others. It counts for nothing.
_FILLER = range(1)
_PREFIX = "network."


class _Wrapped(nn.Module):
    """What is wrapped or sharded, anew for each stage."""

    def __init__(self, task: Task, accelerator: Accelerator) -> None:
        super().__init__()
        self.network, self._task, self._accelerator = task.network, task, accelerator

    def forward(self, stage: str, batch: Any, generator: Generator) -> dict[str, Tensor]:
        with self._accelerator.autocast():
            return self._task.forward(stage, to_device(batch, self._accelerator.device), generator)


class Loop:
    def __init__(
        self, task: Task, recipe: Schedule, folder: Path, accelerator: Accelerator, facts: dict[str, Any] | None = None
    ) -> None:
        """`facts` are added to each checkpoint's own."""
        self._facts = facts or {}
        self.task, self.recipe, self.folder, self.accelerator = task, recipe, folder, accelerator
        self.state, self._next_save = State(folder, accelerator), 0.0
        if (batch := min(stage.batch for stage in recipe.stages)) < accelerator.num_processes:
            raise HandcastError(
                f"a batch of {batch} cannot be shared by {accelerator.num_processes} processes; raise it"
            )

    def run(self) -> None:
        """Train each stage in turn, from wherever the folder's state left off."""
        position, started = self.state.position(), False
        self.accelerator.wait_for_everyone()
        for index, stage in list(enumerate(self.recipe.stages))[position.stage if position else 0 :]:
            if not self.task.has_data_for(stage.name):
                continue
            resumed = position if position and index == position.stage else None
            model, optimiser = self._start(stage, resumed, first=not (started or position))
            self._train(model, optimiser, stage, resumed or Position(index, 0, math.inf), bool(resumed))
            del model, optimiser, self.task.run
            self.accelerator.free_memory()
            started = True

    def _start(self, stage: Stage, resumed: Position | None, first: bool) -> tuple[nn.Module, Any]:
        """A stage's model and optimiser. Each stage builds on the best checkpoint of the one before."""
        task, accelerator = self.task, self.accelerator
        task.network = task.blank().requires_grad_(False).eval()
        task.learner(stage.name).requires_grad_(True)
        weights: dict[str, Tensor] | None = {}
        if resumed:
            weights = self.state.inline_weights() or None
        elif accelerator.is_main_process:
            weights = task.initial_weights() if first else dict(stream_tensors(self.folder / MODEL_FILE))
        weights = weights and {_PREFIX + name: weights[name] for name in task.network.state_dict()}
        model, optimiser = distributed(
            _Wrapped(task, accelerator),
            weights,
            task.units,
            lambda: _optimiser(task.learner(stage.name), stage),
            accelerator,
        )
        if resumed and weights is None:
            self.state.restore(resumed, task.network, optimiser)
        task.run = model
        return model, optimiser

    def _train(self, model: nn.Module, optimiser: Any, stage: Stage, position: Position, resumed: bool) -> None:
        task, accelerator, main = self.task, self.accelerator, self.accelerator.is_main_process
        if not resumed:  # At once, so that the best checkpoint on disk never belongs to a later stage than the state.
            self._save(position, optimiser)
        groups, steps = self._micro_batches(stage.batch, stage), range(position.step + 1, stage.steps + 1)
        seed, learner = (self.recipe.seed, position.stage), task.learner(stage.name)

        def draw(step: int) -> list[Any]:
            return [task.batch(stage.name, (*seed, step), rows or _FILLER) for rows in groups]

        log = SummaryWriter(self.folder / "logs" / stage.name, purge_step=steps.start) if main else None
        with (
            log or nullcontext(),
            progress_bar() as bar,
            closing(drawn_ahead(draw, steps, accelerator.device.type == "cpu")) as drawn,
        ):
            line = bar.add_task(stage.name, total=stage.steps, completed=position.step, visible=main)
            # Workers deliver in bursts, so one step's wait says little.
            seconds: list[tuple[float, float]] = []
            for step in steps:
                asked, batches, got = time.monotonic(), next(drawn), time.monotonic()
                position = position._replace(step=step)
                learner.train()
                losses = self._descend(model, optimiser, stage, position, dict(zip(groups, batches, strict=True)))
                bar.update(line, completed=step, description=f"{stage.name}  loss {losses['loss']:.3f}")
                seconds.append((got - asked, time.monotonic() - asked))
                if step % 10 == 0 or step == stage.steps:
                    _record(log, "train", losses, step)
                    waiting, whole = np.mean(seconds, 0)
                    _record(log, "seconds", {"waiting for data": waiting, "step": whole}, step)
                    seconds.clear()
                if validating := step % self.recipe.validate_every == 0 or step == stage.steps:
                    position = position._replace(best=self._validate(model, stage, position, log))
                if validating or self._mean({"due": torch.tensor(float(time.monotonic() > self._next_save))})["due"]:
                    self._save(position, optimiser)

    def _micro_batches(self, rows: int, stage: Stage) -> list[range]:
        accelerator = self.accelerator
        return micro_batches(rows, stage.at_once or stage.batch, accelerator.process_index, accelerator.num_processes)

    def _generator(self, *seed: int) -> Generator:
        """On the device, where its noise is needed. Dropout draws from torch's global one, so that is seeded too."""
        own, dropout = np.random.default_rng(seed).integers(2**63, size=2).tolist()
        torch.manual_seed(dropout)
        return Generator(self.accelerator.device).manual_seed(own)

    def _descend(
        self, model: nn.Module, optimiser: Any, stage: Stage, position: Position, batches: dict[range, Any]
    ) -> dict[str, float]:
        """One step. Returns the losses of the whole batch."""
        accelerator, step, totals = self.accelerator, position.step, defaultdict[str, Any](float)
        warmup = min(1.0, step / (0.03 * stage.steps))
        for group in optimiser.param_groups:
            group["lr"] = stage.learning_rate * warmup * (1 + math.cos(math.pi * (step - 1) / stage.steps)) / 2
        optimiser.zero_grad()
        for number, (rows, batch) in enumerate(batches.items(), 1):
            generator = self._generator(self.recipe.seed, position.stage, step, rows.start, 1)
            share = len(rows) * accelerator.num_processes / stage.batch
            # DeepSpeed steps within the last backward pass. FSDP keeps whole gradients unless it exchanges them.
            accelerator.sync_gradients = number == len(batches)
            waits = isinstance(model, nn.parallel.DistributedDataParallel) and not accelerator.sync_gradients
            with accelerator.no_sync(model) if waits else nullcontext():
                losses = model(stage.name, batch, generator)
                losses = {"loss": torch.stack(list(losses.values())).sum()} | losses
                accelerator.backward(share * losses["loss"])
            for name, loss in losses.items():
                totals[name] += share * loss.detach()
        norm = accelerator.clip_grad_norm_(model.parameters(), 1.0)
        norm = norm.full_tensor() if isinstance(norm, DTensor) else norm
        # Processes can have different losses, as when one's rows hold no contacts, so only the sum is shared.
        figures = {name: float(total) for name, total in totals.items()} | self._mean({"loss": totals["loss"]})
        # Under float16 the scaler skips a step whose gradients overflow, so only the loss tells.
        if not (math.isfinite(figures["loss"]) and (accelerator.scaler or norm is None or math.isfinite(norm))):
            raise HandcastError(
                f"the {stage.name} loss is not finite at step {step}; the last good checkpoint is kept. "
                "Lower the learning rate, or check the data"
            )
        optimiser.step()
        return figures

    def _validate(self, model: nn.Module, stage: Stage, position: Position, log: SummaryWriter | None) -> float:
        """Each process takes its share of the examples."""
        self.task.network.eval()
        with torch.no_grad():
            own = [
                (len(rows), self.task.validate(stage.name, rows or _FILLER, self._generator(rows.start)))
                for rows in self._micro_batches(self.recipe.validation_examples, stage)
            ]
        figures = _weighted_means(gather_object(own))
        if log:
            _record(log, "validation", figures, position.step)
            log.flush()
            listed = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            note(f"{stage.name} {position.step}/{stage.steps}  validation {listed}")
        if not math.isfinite(figures["loss"]):
            raise HandcastError(f"the {stage.name} validation loss is not finite; check the validation data")
        if figures["loss"] < position.best:
            weights = {k.removeprefix(_PREFIX): v for k, v in whole_weights(model, self.accelerator).items()}
            if log:
                Checkpoint(weights, self.task.facts(stage.name) | self._facts).write(self.folder / MODEL_FILE)
        return min(position.best, figures["loss"])

    def _save(self, position: Position, optimiser: Any) -> None:
        start = time.monotonic()
        self.state.save(position, self.task.network, optimiser)
        self._next_save = start + max(_SECONDS_BETWEEN_SAVES, (time.monotonic() - start) / _SAVING_SHARE)

    def _mean(self, values: dict[str, Tensor]) -> dict[str, float]:
        """Over the processes."""
        return {k: self.accelerator.reduce(v.to(self.accelerator.device), "mean").item() for k, v in values.items()}


def _weighted_means(groups: list[tuple[int, dict[str, float]]]) -> dict[str, float]:
    """Of each figure, over the groups of rows that have it."""
    pairs = defaultdict(list)
    for rows, figures in groups:
        for name, value in figures.items() if rows else ():
            pairs[name].append((value, rows))
    return {name: sum(v * n for v, n in own) / sum(n for _, n in own) for name, own in pairs.items()}


def _optimiser(learner: nn.Module, stage: Stage) -> torch.optim.Optimizer:
    matrices = [p for p in learner.parameters() if p.ndim > 1]
    others = [p for p in learner.parameters() if p.ndim <= 1]
    groups = [{"params": matrices, "weight_decay": stage.weight_decay}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, stage.learning_rate, betas=(0.9, 0.99), fused=True)


def _record(log: SummaryWriter | None, prefix: str, figures: dict[str, float], step: int) -> None:
    for name, value in figures.items() if log else ():
        log.add_scalar(f"{prefix}/{name}", value, step)  # type: ignore[union-attr]
