"""VLM guidance: hidden states → projector → Perceiver resampler → cross-attention into the encoded motion."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import frame_positions, mlp


class PerceiverResampler(nn.Module):
    """One learned latent for each frame reads any number of tokens, and the other latents (Flamingo)."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width = config.width
        self.latents = frame_positions(config)
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, config.heads, batch_first=True)
        self.feedforward = nn.Sequential(nn.LayerNorm(width), mlp(width, config.feedforward, width))

    def forward(self, tokens: Float[Tensor, "batch n width"], padding: Tensor) -> Tensor:
        latents = self.latents.expand(len(tokens), -1, -1)
        keys = self.norm(torch.cat([tokens, latents], 1))
        padding = nn.functional.pad(padding, (0, latents.shape[1]))
        latents = latents + self.attention(keys[:, tokens.shape[1] :], keys, keys, padding, False)[0]
        return latents + self.feedforward(latents)


class Guidance(nn.Module):
    """What to add to the encoder's output. The VLM asks and the motion answers, so prediction needs none."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.projector = mlp(config.data.vlm_width, config.width, config.width)
        self.resampler = PerceiverResampler(config)
        self.attention = nn.MultiheadAttention(config.width, 1, batch_first=True)

    def forward(self, states: Float[Tensor, "batch n vlm"], motion: Float[Tensor, "batch T width"]) -> Tensor:
        queries = self.resampler(self.projector(states.float()), padding=(states == 0).all(-1))
        return self.attention(queries, motion, motion, need_weights=False)[0]
