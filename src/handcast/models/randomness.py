"""Random tensors for training, made on their generator's device."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor


def normal(shape: Sequence[int], generator: Generator) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def uniform(shape: Sequence[int], generator: Generator) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def integers(count: int, shape: Sequence[int], generator: Generator) -> Tensor:
    """From 0 to `count` − 1."""
    return torch.randint(count, tuple(shape), generator=generator, device=generator.device)


def gumbel(shape: Sequence[int], generator: Generator) -> Tensor:
    """Noise that, added to logits, makes their argmax a draw from their softmax."""
    return -(-uniform(shape, generator).clamp_min(1e-20).log()).log()


def some_rows(chance: float, like: Tensor, generator: Generator) -> Tensor:
    """A flag for each row, shaped to broadcast against `like`."""
    return uniform((len(like), *[1] * (like.ndim - 1)), generator) < chance
