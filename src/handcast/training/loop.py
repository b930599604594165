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
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from handcast.errors import HandcastError
from handcast.models.checkpoint import MODEL_FILE, Checkpoint, stream_tensors
from handcast.progress import note, progress_bar
from handcast.training.feeding import drawn_ahead
from handcast.training.recipes import Schedule, Stage
from handcast.training.state import Position, State, is_sharded, whole_weights
from handcast.training.task import Task

_SECONDS_BETWEEN_SAVES = 60
# A large model is saved less often, so that saving takes no more than this share of the time.
_SAVING_SHARE = 0.05


class _Wrapped(nn.Module):
    """What accelerate wraps and shards, anew for each stage."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.network, self._task, self._no_split_modules = task.network, task, list(task.units)

    def forward(self, *inputs: Any) -> dict[str, Tensor]:
        return self._task.forward(*inputs)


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
        task, position = self.task, self.state.position()
        self.accelerator.wait_for_everyone()
        if position:
            task.network.load_state_dict(self.state.weights())
        for index, stage in list(enumerate(self.recipe.stages))[position.stage if position else 0 :]:
            if not task.has_data_for(stage.name):
                continue
            self._train(index, stage, position if position and index == position.stage else None)
            if is_sharded(self.accelerator):  # Sharding cannot be undone.
                task.network = task.blank()
            # The next stage builds on the best of this one.
            task.network.load_state_dict(dict(stream_tensors(self.folder / MODEL_FILE)))
            self.accelerator.wait_for_everyone()

    def _train(self, index: int, stage: Stage, resumed: Position | None) -> None:
        task, accelerator, main = self.task, self.accelerator, self.accelerator.is_main_process
        task.network.requires_grad_(False).eval().zero_grad()
        if not is_sharded(accelerator):
            task.network.to(accelerator.device)
        learner = task.learner(stage.name).requires_grad_(True)
        model, optimiser = accelerator.prepare(_Wrapped(task), _optimiser(learner, stage))
        task.run, position = model, resumed or Position(index, 0, math.inf)
        if resumed:
            self.state.restore(resumed, optimiser)
        else:  # At once, so that the best checkpoint on disk never belongs to a later stage than the state.
            self._save(position, model, optimiser)
        groups, steps = self._groups(stage), range(position.step + 1, stage.steps + 1)

        def draw(step: int) -> list[Any]:
            return [task.batch(stage.name, (self.recipe.seed, index, step), rows) for rows in groups]

        log = SummaryWriter(self.folder / "logs" / stage.name, purge_step=steps.start) if main else None
        with (
            log or nullcontext(),
            progress_bar() as bar,
            closing(drawn_ahead(draw, steps, accelerator.device.type == "cpu")) as drawn,
        ):
            line = bar.add_task(stage.name, total=stage.steps, completed=position.step, visible=main)
            for step in steps:
                asked, batches, got = time.monotonic(), next(drawn), time.monotonic()
                position = position._replace(step=step)
                learner.train()
                losses = self._descend(model, optimiser, stage, position, dict(zip(groups, batches, strict=True)))
                bar.update(line, completed=step, description=f"{stage.name}  loss {losses['loss']:.3f}")
                if step % 10 == 0 or step == stage.steps:
                    _record(log, "train", losses, step)
                    _record(log, "seconds", {"waiting for data": got - asked, "step": time.monotonic() - asked}, step)
                if validating := step % self.recipe.validate_every == 0 or step == stage.steps:
                    position = position._replace(best=self._validate(model, stage, position, log))
                if validating or self._mean({"due": torch.tensor(float(time.monotonic() > self._next_save))})["due"]:
                    self._save(position, model, optimiser)
        del task.run
        accelerator.free_memory()

    def _groups(self, stage: Stage) -> list[range]:
        """This process's rows of a batch, `stage.at_once` at a time."""
        rank, count = self.accelerator.process_index, self.accelerator.num_processes
        rows, size = range(rank * stage.batch // count, (rank + 1) * stage.batch // count), stage.at_once or stage.batch
        return [rows[start : start + size] for start in range(0, len(rows), size)]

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
            # Dropout draws from torch's global generator, so that is the one to seed.
            seed = np.random.default_rng([self.recipe.seed, position.stage, step, rows[0], 1]).integers(2**63)
            share = len(rows) * accelerator.num_processes / stage.batch
            # DeepSpeed steps within the last backward pass. FSDP keeps whole gradients unless it exchanges them.
            accelerator.sync_gradients = number == len(batches)
            with nullcontext() if accelerator.sync_gradients or is_sharded(accelerator) else accelerator.no_sync(model):
                losses = model(stage.name, self.task.on_device(batch), torch.manual_seed(int(seed)))
                losses = {"loss": torch.stack(list(losses.values())).sum()} | losses
                accelerator.backward(share * losses["loss"])
            for name, loss in losses.items():
                totals[name] += share * loss.detach()
        norm = accelerator.clip_grad_norm_(model.parameters(), 1.0)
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
        """Every process takes part, since a sharded network needs them all."""
        self.task.network.eval()
        with torch.no_grad():
            figures = self.task.validate(stage)
        figures |= self._mean({"loss": torch.tensor(figures["loss"], dtype=torch.float64)})
        if log:
            _record(log, "validation", figures, position.step)
            log.flush()
            note(
                f"{stage.name} {position.step}/{stage.steps}  validation "
                + ", ".join(f"{k} {v:.4g}" for k, v in figures.items())
            )
        if not math.isfinite(figures["loss"]):
            raise HandcastError(f"the {stage.name} validation loss is not finite; check the validation data")
        if figures["loss"] < position.best:
            weights = whole_weights(model, self.accelerator)
            if log:
                Checkpoint(weights, self.task.checkpoint(stage.name).facts | self._facts).write(
                    self.folder / MODEL_FILE
                )
        return min(position.best, figures["loss"])

    def _save(self, position: Position, model: nn.Module, optimiser: Any) -> None:
        start = time.monotonic()
        self.state.save(position, model, optimiser)
        self._next_save = start + max(_SECONDS_BETWEEN_SAVES, (time.monotonic() - start) / _SAVING_SHARE)

    def _mean(self, values: dict[str, Tensor]) -> dict[str, float]:
        """Over the processes."""
        return {k: self.accelerator.reduce(v.to(self.accelerator.device), "mean").item() for k, v in values.items()}


def _optimiser(learner: nn.Module, stage: Stage) -> torch.optim.Optimizer:
    matrices = [p for p in learner.parameters() if p.ndim > 1]
    others = [p for p in learner.parameters() if p.ndim <= 1]
    groups = [{"params": matrices, "weight_decay": stage.weight_decay}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, stage.learning_rate, betas=(0.9, 0.99), fused=True)


def _record(log: SummaryWriter | None, prefix: str, figures: dict[str, float], step: int) -> None:
    for name, value in figures.items() if log else ():
        log.add_scalar(f"{prefix}/{name}", value, step)  # type: ignore[union-attr]
