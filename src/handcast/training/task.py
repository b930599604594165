"""What the training loop asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from handcast.data import Episode
from handcast.models.batching import map_tensors
from handcast.models.checkpoint import Checkpoint
from handcast.training.recipes import Stage
from handcast.training.sources import Part


class Task(ABC):
    network: nn.Module
    # `forward`, through whatever wraps the network for several devices. The loop sets it.
    run: Callable[..., dict[str, Tensor]]
    # The classes whose modules FSDP shards one by one.
    units: tuple[str, ...] = ()

    @abstractmethod
    def slimmed(self, episode: Episode) -> Episode:
        """An episode whose frames are in memory, without the pixels that training will not use."""

    @abstractmethod
    def prepare(self, training: Sequence[Part], held_out: Sequence[Part], fresh: bool) -> None:
        """Fill the cache and make the network. Unless it is `fresh`, its weights are about to be restored."""

    def has_data_for(self, stage: str) -> bool:
        return True

    @abstractmethod
    def blank(self) -> nn.Module:
        """Another network like this one, whose weights are about to be restored."""

    @abstractmethod
    def learner(self, stage: str) -> nn.Module:
        """The part that a stage trains; the rest is frozen."""

    @abstractmethod
    def batch(self, stage: str, seed: Sequence[int], rows: range) -> Any:
        """These rows of the training batch for a seed. This may run in another process."""

    @abstractmethod
    def forward(self, stage: str, batch: Any, generator: torch.Generator) -> dict[str, Tensor]:
        """Named losses, which are summed."""

    @abstractmethod
    def validate(self, stage: Stage) -> dict[str, float]:
        """Figures on held-out data. The lowest "loss" marks the best checkpoint."""

    @abstractmethod
    def checkpoint(self, stage: str) -> Checkpoint:
        """The model as it stands, trained up to and including a stage."""

    def on_device(self, batch: Any) -> Any:
        device = next(self.network.parameters()).device
        return map_tensors(batch, lambda tensor: tensor.to(device))
