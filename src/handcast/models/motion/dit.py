"""The flow decoder: a 1D diffusion transformer that denoises the trajectory itself."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from handcast.models.motion.config import MotionConfig
from handcast.models.motion.layers import Decoded, Heads, frame_positions, mlp, sinusoids
from handcast.models.motion.trajectory import STATE, channels

_TIME_FEATURES = 32


@dataclass(frozen=True)
class Conditions:
    """The codebook's latents, and beside them the inputs themselves and the indexer's plan."""

    latents: Float[Tensor, "batch T width"]
    context: Float[Tensor, "batch tokens width"]
    path: Float[Tensor, "batch T 2 3"]
    anchor: Float[Tensor, "batch 207"]
    active: Bool[Tensor, "batch 2"]


class Block(nn.Module):
    """Self-attention and an MLP, each shifted, scaled and gated by the flow's time (adaLN-Zero)."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width, elementwise_affine=False)
        self.attention = nn.MultiheadAttention(config.width, config.heads, batch_first=True)
        self.feedforward = mlp(config.width, config.feedforward, config.width)
        self.modulation = nn.Linear(config.width, 6 * config.width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)

    def forward(self, x: Tensor, time: Float[Tensor, "batch width"]) -> Tensor:
        shift, scale, gate, shift2, scale2, gate2 = self.modulation(time)[:, None].chunk(6, -1)
        h = torch.addcmul(shift, self.norm(x), 1 + scale)
        x = torch.addcmul(x, gate, self.attention(h, h, h, need_weights=False)[0])
        return torch.addcmul(x, gate2, self.feedforward(torch.addcmul(shift2, self.norm(x), 1 + scale2)))


class FlowDecoder(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width = config.width
        self.embed_noisy = nn.Linear(STATE, width)
        self.embed_latents = nn.Linear(width, width)
        self.embed_plan = nn.Linear(6, width)
        self.embed_context = nn.Linear(width, width)
        self.embed_start = mlp(STATE + 2 + 2 * width, width, width)
        self.embed_time = mlp(2 * _TIME_FEATURES, width, width)
        self.positions = frame_positions(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.flow_blocks))
        self.heads = Heads(config)
        self.patch = patch = config.flow_patch
        self.merge = nn.Linear(patch * width, width) if patch > 1 else None
        self.split = nn.Linear(width, patch * width) if patch > 1 else None

    def forward(self, x: Float[Tensor, "batch T 207"], t: Tensor, d: Tensor, given: Conditions) -> Decoded:
        """The estimate of the clean trajectory, from which `flow.velocity_toward` gives the velocity.

        A narrow network could not carry 207 channels of noise through to a velocity of its own.
        """
        start = self.embed_start(torch.cat([given.anchor, given.active, given.context[:, :2].flatten(1)], -1))
        time = self.embed_time(torch.cat([sinusoids(t / 4, _TIME_FEATURES), sinusoids(d / 4, _TIME_FEATURES)], -1))
        frames = self.embed_noisy(x * channels(given.active)[:, None]) + self.embed_latents(given.latents)
        frames = frames + self.embed_plan(20 * given.path.flatten(-2)) + self.positions + start[:, None]
        patches = frames
        if self.merge:
            padded = nn.functional.pad(frames, (0, 0, 0, -x.shape[1] % self.patch))
            patches = self.merge(padded.reshape(x.shape[0], -1, self.merge.in_features))
        tokens, time = torch.cat([patches, self.embed_context(given.context)], 1), nn.functional.silu(time + start)
        for block in self.blocks:
            tokens = block(tokens, time)
        patches = tokens[:, : patches.shape[1]]
        if self.split:
            return self.heads(frames + self.split(patches).reshape(x.shape[0], -1, frames.shape[2])[:, : x.shape[1]])
        return self.heads(patches)
