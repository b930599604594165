"""Building blocks that the networks share."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.hands.registry import VERTEX_COUNTS, hand_model
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.trajectory import STATE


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


def frame_positions(config: MotionConfig, count: int = 0) -> nn.Parameter:
    """A learned vector for each future frame, or for so many moments."""
    return nn.Parameter(sinusoids(torch.linspace(0, 1, count or config.horizon), config.width))


class Decoded(NamedTuple):
    """The heads' answer, normalised. Contacts stay as features until asked for: there are many vertices."""

    motion: Float[Tensor, "batch T 207"]
    shape: Float[Tensor, "batch 2 values"]
    features: Float[Tensor, "batch T width"]


class Heads(nn.Module):
    """The pose head, which also gives one shape a clip, and the contact head."""

    projection: Float[Tensor, "T T"] | None

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.config, self.hand, width = config, hand_model(config.hand_model), config.width
        self.sizes = [STATE, 2 * len(self.hand.mean_shape)]
        self.norm = nn.LayerNorm(width)
        self.pose = mlp(width, 2 * width, sum(self.sizes))
        self.contact = mlp(width, width, 2 * (VERTEX_COUNTS[config.contact_mesh] + 3)) if config.data.contacts else None
        self.register_buffer("projection", _onto_cosines(config.horizon, config.basis), persistent=False)

    def forward(self, frames: Float[Tensor, "batch T width"]) -> Decoded:
        features = self.norm(frames)
        motion, shape = self.pose(features).float().split(self.sizes, -1)
        if self.projection is not None:
            with torch.autocast(frames.device.type, enabled=False):
                motion = self.projection @ motion
        return Decoded(motion, shape.mean(1).unflatten(-1, (2, -1)), features)

    def contact_logits(self, features: Tensor) -> tuple[Float[Tensor, "*b 2 vertices"], Float[Tensor, "*b 2 3"]]:
        """Each vertex's logit, and the centroid of the contact, in decimetres in the wrist's frame."""
        assert self.contact is not None
        values = self.contact(features).float().unflatten(-1, (2, -1))
        # Few vertices touch anything, so the logits start low.
        return values[..., 3:] - 3, values[..., :3]

    def contacts(self, features: Float[Tensor, "batch T width"]) -> Float[Tensor, "batch T 2 vertices"]:
        """Probabilities; zeros if the data had no contacts."""
        if self.contact is None:
            return features.new_zeros(*features.shape[:2], 2, self.hand.vertex_count, dtype=torch.float32)
        return self.contact_logits(features)[0].sigmoid()


def _onto_cosines(frames: int, count: int) -> Float[Tensor, "T T"] | None:
    """The projection onto the first `count` curves of the discrete cosine transform."""
    if not 0 < count < frames:
        return None
    curves = torch.cos(torch.pi * (torch.arange(frames)[:, None] + 0.5) * torch.arange(count) / frames)
    curves = nn.functional.normalize(curves, dim=0)
    return curves @ curves.T
