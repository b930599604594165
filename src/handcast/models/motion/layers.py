"""Building blocks that the three networks share."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.hands.registry import VERTEX_COUNTS, hand_model
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.trajectory import STATE


def mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Dropout(dropout), nn.Linear(hidden, outputs))


def encoder_layer(config: MotionConfig, heads: int) -> nn.Module:
    return nn.TransformerEncoderLayer(
        config.width, heads, config.feedforward, 0.0, "gelu", batch_first=True, norm_first=True
    )


def decoder_layer(config: MotionConfig, heads: int) -> nn.Module:
    return nn.TransformerDecoderLayer(
        config.width, heads, config.feedforward, 0.0, "gelu", batch_first=True, norm_first=True
    )


def sinusoids(values: Float[Tensor, " n"], width: int) -> Float[Tensor, "n width"]:
    """Features of values from 0 to 1."""
    angles = values[:, None] * torch.logspace(0, 1.8, width // 2, device=values.device)
    return torch.cat([angles.sin(), angles.cos()], -1)


def frame_positions(config: MotionConfig) -> nn.Parameter:
    """A learned vector for each future frame."""
    return nn.Parameter(sinusoids(torch.linspace(0, 1, config.horizon), config.width))


@dataclass(frozen=True)
class Decoded:
    """A decoder's answer, normalised. Contacts stay as features until asked for: there are many vertices."""

    motion: Float[Tensor, "batch T 207"]
    shape: Float[Tensor, "batch 2 values"]
    features: Float[Tensor, "batch T width"]


class Heads(nn.Module):
    """The pose head, which also gives one shape a clip, and the contact head."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        hand, width = hand_model(config.hand_model), config.width
        self.sizes = [STATE, 2 * len(hand.mean_shape)]
        self.norm = nn.LayerNorm(width)
        self.pose = mlp(width, 2 * width, sum(self.sizes))
        self.contact = mlp(width, width, 2 * (VERTEX_COUNTS[config.contact_mesh] + 3)) if config.seen.contacts else None

    def forward(self, frames: Float[Tensor, "batch T width"]) -> Decoded:
        features = self.norm(frames)
        motion, shape = self.pose(features).float().split(self.sizes, -1)
        return Decoded(motion, shape.mean(1).unflatten(-1, (2, -1)), features)

    def contacts(self, features: Tensor) -> tuple[Float[Tensor, "*b 2 vertices"], Float[Tensor, "*b 2 3"]]:
        """Each vertex's logit, and the centroid of the contact, in decimetres in the wrist's frame."""
        assert self.contact is not None
        values = self.contact(features).float().unflatten(-1, (2, -1))
        # Few vertices touch anything, so the logits start low.
        return values[..., 3:] - 3, values[..., :3]
