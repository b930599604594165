"""What describes an optional input, and what its encoder does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor, nn

from handcast.data import Episode
from handcast.models.batching import Track, is_present, where_present
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import mlp


class Encoding(NamedTuple):
    """The optional inputs as a network has read them, with zeros in the rows that lack them."""

    tokens: dict[str, Float[Tensor, "batch n width"]]
    # The contact point and a 1.
    point: Float[Tensor, "batch 4"]
    # The network's own guess of it, and its trust in that, from 0 to 1.
    guessed_point: Float[Tensor, "batch 4"]
    # How likely each patch of the picture is to hold it.
    patch_logits: Float[Tensor, "batch patches"] | None = None

    def best_point(self) -> Float[Tensor, "batch 4"]:
        """The given point and a 1; or else the guessed one and minus the trust in it."""
        marked = torch.cat([self.guessed_point[:, :3], -self.guessed_point[:, 3:]], -1)
        return self.point.where(self.point[:, 3:] > 0, marked)


class Encoder(nn.Module):
    """Fills in an input's tokens. It may use what the encoders before it have found."""

    token_count: ClassVar[int] = 1

    def __init__(self, name: str, config: MotionConfig) -> None:
        super().__init__()
        self.name = name


class VectorEncoder(Encoder):
    def __init__(self, name: str, config: MotionConfig) -> None:
        super().__init__(name, config)
        self.mlp = mlp(config.data.width(name), config.width, config.width, config.dropout)

    def forward(self, inputs: dict[str, Tensor], encoding: Encoding) -> Encoding:
        if (vector := inputs.get(self.name)) is None:
            return encoding
        token = where_present(is_present(vector), self.mlp, vector.float())
        return encoding._replace(tokens=encoding.tokens | {self.name: token[:, None]})


@dataclass(frozen=True)
class Input:
    """Its array is all zeros where it is absent, and never otherwise."""

    # For messages, such as "a point".
    phrase: str
    encoder: type[Encoder] | None = None
    # An episode's value in a frame, for training and scoring. Sentences and pictures have frozen encoders.
    read: Callable[[Episode, int], Any] | None = None
    # The array for such a value, or for a user's; it refuses one that is wrong for the episode's last frame.
    to_array: Callable[[Any], ndarray] = lambda value: value
    check: Callable[[Any, Episode], None] = lambda value, past: None
    # The axes of the array before its last.
    shape: tuple[int, ...] = ()
    # Whether the last axis holds homogeneous coordinates, which move with the scene.
    geometric: bool = False
    # In a rollout, whether it still holds after these frames.
    outlasts: Callable[[ndarray, Track], bool] = lambda value, frames: False
    # Whether only the actor reads it, and whether its first axis is the two hands.
    for_actor: bool = False
    by_hand: bool = False


def always(value: ndarray, frames: Track) -> bool:
    return True
