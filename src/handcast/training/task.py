"""What the training loop asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from torch import Generator, Tensor, nn

from handcast.data import Episode
from handcast.training.sources import Part


class Task(ABC):
    # The loop sets these two: the network in training, and `forward` through whatever wraps that for several devices.
    network: Any
    run: Callable[..., dict[str, Tensor]]
    # The modules that FSDP shards one by one. A network without any is small enough for each process to hold.
    units: tuple[type[nn.Module], ...] = ()

    @abstractmethod
    def slimmed(self, episode: Episode) -> Episode:
        """An episode whose frames are in memory, without the pixels that training will not use."""

    @abstractmethod
    def prepare(self, training: Sequence[Part], held_out: Sequence[Part]) -> None:
        """Fill the cache, and settle the network's config."""

    def has_data_for(self, stage: str) -> bool:
        return True

    @abstractmethod
    def blank(self) -> nn.Module:
        """The network, with weights that are about to be replaced. A large one's take no memory."""

    @abstractmethod
    def initial_weights(self) -> dict[str, Tensor]:
        """Those that the first stage starts from. Only the main process asks."""

    @abstractmethod
    def learner(self, stage: str) -> nn.Module:
        """The part that a stage trains; the rest is frozen."""

    @abstractmethod
    def batch(self, stage: str, seed: Sequence[int], rows: range) -> Any:
        """These rows of the training batch for a seed. This may run in another process."""

    @abstractmethod
    def forward(self, stage: str, batch: Any, generator: Generator) -> dict[str, Tensor]:
        """Named losses, which are summed."""

    @abstractmethod
    def validate(self, stage: str, rows: range, generator: Generator) -> dict[str, float]:
        """Figures on some held-out examples. The lowest "loss" marks the best checkpoint."""

    @abstractmethod
    def facts(self, stage: str) -> dict[str, Any]:
        """For a checkpoint that is trained up to and including a stage."""
