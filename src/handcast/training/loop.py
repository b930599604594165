"""The one training loop. It knows nothing of any model: a `Task` gives it batches and losses.

Every random number comes from the seed, the stage and the step, so the state to keep is only the weights, the
optimiser and the step, and a run that is killed resumes to the weights of an unbroken one.
"""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.models.checkpoint import MODEL_FILE, Checkpoint, stream_tensors
from handcast.progress import note, progress_bar
from handcast.training.recipes import Schedule, Stage
from handcast.training.sources import Part

STATE_FILE = "state.safetensors"
_STATE = "training state"
_SECONDS_BETWEEN_SAVES = 60


class Task(nn.Module, ABC):
    """A model in training. `forward(stage, batch, generator)` returns named losses, which are summed."""

    network: nn.Module

    @abstractmethod
    def slimmed(self, episode: Episode) -> Episode:
        """An episode whose frames are in memory, without the pixels that training will not use."""

    @abstractmethod
    def prepare(self, training: Sequence[Part], held_out: Sequence[Part], fresh: bool) -> None:
        """Fill the cache and make the network. Unless it is `fresh`, its weights are about to be restored."""

    @abstractmethod
    def learner(self, stage: str) -> nn.Module:
        """The part that a stage trains; the rest is frozen."""

    @abstractmethod
    def batch(self, stage: str, seed: Sequence[int], rows: range) -> Any:
        """These rows of the training batch for a seed, on the network's device."""

    @abstractmethod
    def validate(self, stage: Stage) -> dict[str, float]:
        """Figures on held-out data. The lowest "loss" marks the best checkpoint."""

    @abstractmethod
    def checkpoint(self, stage: str) -> Checkpoint:
        """The model as it stands, trained up to and including a stage."""


class Loop:
    def __init__(self, task: Task, recipe: Schedule, folder: Path, accelerator: Accelerator) -> None:
        self.task, self.accelerator = task.to(accelerator.device), accelerator
        self.recipe, self.folder = recipe, folder

    def run(self) -> None:
        """Train each stage in turn, from wherever the folder's state left off."""
        state = Checkpoint.read(self.folder / STATE_FILE, _STATE) if (self.folder / STATE_FILE).exists() else None
        for index, stage in enumerate(self.recipe.stages):
            if state is None or index >= state.facts["stage"]:
                self._train(index, stage, state if state and index == state.facts["stage"] else None)
                # The next stage builds on the best of this one.
                self.accelerator.wait_for_everyone()
                self.task.network.load_state_dict(dict(stream_tensors(self.folder / MODEL_FILE)))
                self.accelerator.wait_for_everyone()

    def _train(self, index: int, stage: Stage, state: Checkpoint | None) -> None:
        task, accelerator, main = self.task, self.accelerator, self.accelerator.is_main_process
        task.requires_grad_(False).eval()
        learner = task.learner(stage.name).requires_grad_(True)
        optimiser = _optimiser(learner, stage)
        done, best = self._restore(state, optimiser) if state else (0, math.inf)
        # Saved at once, so that the best checkpoint on disk never belongs to a later stage than the state.
        saved = self._save(optimiser, index, done, best)
        model, prepared = accelerator.prepare(task, optimiser)
        rows = range(accelerator.process_index, stage.batch, accelerator.num_processes)
        log = SummaryWriter(self.folder / "logs" / stage.name, purge_step=done + 1) if main else None
        with progress_bar() as bar:
            line = bar.add_task(stage.name, total=stage.steps, completed=done, visible=main)
            for step in range(done + 1, stage.steps + 1):
                seed = (self.recipe.seed, index, step)
                # Dropout draws from torch's global generator, so that is the one to seed.
                generator = torch.manual_seed(int(np.random.default_rng([*seed, rows[0], 1]).integers(2**63)))
                learner.train()
                prepared.zero_grad()
                losses = self._gradients(model, stage, seed, rows, generator)
                loss = self._descend(losses, prepared, learner, stage, step)
                bar.update(line, completed=step, description=f"{stage.name}  loss {loss:.3f}")
                if log and (step % 10 == 0 or step == stage.steps):
                    _record(log, "train", {"loss": loss} | {k: v.item() for k, v in losses.items()}, step)
                validating = step % self.recipe.validate_every == 0 or step == stage.steps
                if log and validating:
                    best = self._validate(stage, step, best, log)
                if validating or time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    saved = self._save(optimiser, index, step, best)
        if log:
            log.close()
        accelerator.free_memory()
        accelerator.unwrap_model(model, keep_fp32_wrapper=False)

    def _gradients(
        self, model: nn.Module, stage: Stage, seed: Sequence[int], rows: range, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Add up the gradients of this process's rows, `stage.at_once` at a time, and return their losses."""
        size, totals = stage.at_once or len(rows), defaultdict[str, Tensor](lambda: torch.zeros(()))
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            with self.accelerator.no_sync(model) if start + size < len(rows) else nullcontext():
                losses = model(stage.name, self.task.batch(stage.name, seed, some), generator)
                self.accelerator.backward(torch.stack(list(losses.values())).sum() * len(some) / len(rows))
            for name, loss in losses.items():
                totals[name] = totals[name] + loss.detach() * len(some) / len(rows)
        return totals

    def _descend(self, losses: dict[str, Tensor], optimiser: Any, learner: nn.Module, stage: Stage, step: int) -> float:
        loss = torch.stack(list(losses.values())).sum()
        norm = self.accelerator.clip_grad_norm_(learner.parameters(), 1.0)
        # Under float16 the scaler skips a step whose gradients overflow, so only the loss tells.
        gradients_usable = self.accelerator.scaler is not None or norm.isfinite()
        if not (self.accelerator.reduce(loss.detach()).isfinite() and gradients_usable):
            raise HandcastError(
                f"the {stage.name} loss is not finite at step {step}; the last good checkpoint is kept. "
                "Lower the learning rate, or check the data"
            )
        warmup = min(1.0, step / (0.03 * stage.steps))
        for group in optimiser.param_groups:
            group["lr"] = stage.learning_rate * warmup * (1 + math.cos(math.pi * (step - 1) / stage.steps)) / 2
        optimiser.step()
        return loss.item()

    def _validate(self, stage: Stage, step: int, best: float, log: SummaryWriter) -> float:
        self.task.eval()
        with torch.no_grad():
            figures = self.task.validate(stage)
        _record(log, "validation", figures, step)
        log.flush()
        note(f"{stage.name} {step}/{stage.steps}  validation " + ", ".join(f"{k} {v:.4g}" for k, v in figures.items()))
        if not math.isfinite(figures["loss"]):
            raise HandcastError(f"the {stage.name} validation loss is not finite; check the validation data")
        if figures["loss"] < best:
            self.task.checkpoint(stage.name).write(self.folder / MODEL_FILE)
        return min(best, figures["loss"])

    def _save(self, optimiser: torch.optim.Optimizer, index: int, step: int, best: float) -> float:
        if self.accelerator.is_main_process:
            tensors = {f"network/{name}": tensor for name, tensor in self.task.network.state_dict().items()}
            for number, values in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{name}": tensor for name, tensor in values.items()}
            facts = {"kind": _STATE, "stage": index, "step": step, "best": best}
            Checkpoint(tensors, facts).write(self.folder / STATE_FILE)
        return time.monotonic()

    def _restore(self, state: Checkpoint, optimiser: torch.optim.Optimizer) -> tuple[int, float]:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.tensors.items():
            owner, name = key.split("/")
            groups.setdefault(owner, {})[name] = tensor
        self.task.network.load_state_dict(groups.pop("network"))
        optimiser.load_state_dict(optimiser.state_dict() | {"state": {int(k): v for k, v in groups.items()}})
        return state.facts["step"], state.facts["best"]


def _optimiser(learner: nn.Module, stage: Stage) -> torch.optim.Optimizer:
    matrices = [p for p in learner.parameters() if p.ndim > 1]
    others = [p for p in learner.parameters() if p.ndim <= 1]
    groups = [{"params": matrices, "weight_decay": stage.weight_decay}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, stage.learning_rate, betas=(0.9, 0.99), fused=True)


def _record(log: SummaryWriter, prefix: str, figures: dict[str, float], step: int) -> None:
    for name, value in figures.items():
        log.add_scalar(f"{prefix}/{name}", value, step)
