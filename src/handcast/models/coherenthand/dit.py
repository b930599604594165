"""The flow decoder: a 1D diffusion transformer that denoises the trajectory itself."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from handcast.models.flow import sample, velocity_toward
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import Decoded, Heads, frame_positions, mlp, sinusoids
from handcast.models.motion_base.trajectory import STATE, channels

_TIME_FEATURES = 32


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


class FlowDiT(nn.Module):
    """It is told only the latents and the pose to start from. Given the inputs too, it learns to ignore the codes."""

    def __init__(self, config: MotionConfig, start_width: int = STATE + 2) -> None:
        super().__init__()
        width, self.patch = config.width, config.flow_patch
        self.embed_noisy = nn.Linear(STATE, width)
        self.embed_latents = nn.Linear(width, width)
        self.embed_start = mlp(start_width, width, width)
        self.embed_time = mlp(2 * _TIME_FEATURES, width, width)
        self.positions = frame_positions(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.flow_blocks))
        self.heads = Heads(config)
        self.merge = nn.Linear(self.patch * width, width) if self.patch > 1 else None
        self.split = nn.Linear(width, self.patch * width) if self.patch > 1 else None

    def conditions(
        self,
        latents: Float[Tensor, "batch T width"],
        start: Float[Tensor, "batch 207"],
        active: Bool[Tensor, "batch 2"],
    ) -> tuple[Tensor, ...]:
        """What `forward` takes after the time, which is the same at every step."""
        return active, self.embed_latents(latents), self.embed_start(torch.cat([start, active], -1))

    def forward(
        self, x: Float[Tensor, "batch T 207"], t: Tensor, d: Tensor, active: Tensor, *embedded: Tensor
    ) -> Decoded:
        """The estimate of the clean trajectory, from which `velocity_toward` gives the velocity.

        A narrow network could not carry 207 channels of noise through to a velocity of its own. `embedded` is a
        vector for each frame, one for the whole, and any further tokens.
        """
        by_frame, start, *more_tokens = embedded
        time = self.embed_time(torch.cat([sinusoids(t / 4, _TIME_FEATURES), sinusoids(d / 4, _TIME_FEATURES)], -1))
        frames = self.embed_noisy(x * channels(active)[:, None]) + by_frame + self.positions + start[:, None]
        patches = frames
        if self.merge:
            padded = nn.functional.pad(frames, (0, 0, 0, -x.shape[1] % self.patch))
            patches = self.merge(padded.reshape(x.shape[0], -1, self.merge.in_features))
        tokens, time = torch.cat([patches, *more_tokens], 1), nn.functional.silu(time + start)
        for block in self.blocks:
            tokens = block(tokens, time)
        patches = tokens[:, : patches.shape[1]]
        if self.split:
            return self.heads(frames + self.split(patches).reshape(x.shape[0], -1, frames.shape[2])[:, : x.shape[1]])
        return self.heads(patches)

    def integrate(
        self, noise: Tensor, steps: int, conditions: tuple[Tensor, ...], plain: Tensor | None = None
    ) -> Decoded:
        """From noise to a trajectory. Rows that are `plain` take no shortcuts, so that one step gives their mean."""
        estimates: list[Decoded] = []

        def velocity(x: Tensor, t: Tensor, d: Tensor) -> Tensor:
            estimates[:] = [self(x, t, d if plain is None else d * ~plain, *conditions)]
            return velocity_toward(estimates[0].motion, x, t)

        motion = sample(velocity, noise, steps)
        return estimates[0]._replace(motion=motion)
