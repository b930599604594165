"""The shared condition network: a video branch and an action branch that read each other, and give the DiTs hints."""

from typing import NamedTuple

import torch
from diffusers.models.transformers.transformer_wan import WanAttention, WanAttnProcessor
from jaxtyping import Bool, Float
from torch import Tensor, nn

from handcast.models.world_base.config import ACTION, WorldConfig, latent_frames
from handcast.models.world_base.dits import EPS, Block, Context, Tokens, Tower, run


class Hints(NamedTuple):
    """By the DiT's layer."""

    video: dict[int, Tokens]
    action: dict[int, Tokens]


class Branch(nn.Module):
    """One side of a condition block."""

    def __init__(self, tower: Tower, other: Tower, first: bool) -> None:
        super().__init__()
        width = tower.width
        self.before_proj = nn.Linear(width, width) if first else None
        self.block = Block(tower)
        self.exchange_proj = nn.Linear(other.width, width)
        self.exchange_norm = nn.LayerNorm(width, EPS)
        self.exchange = WanAttention(width, tower.heads, width // tower.heads, EPS, processor=WanAttnProcessor())
        self.after_proj = nn.Linear(width, width)

    def read(self, x: Tokens, other: Tokens) -> Tokens:
        return x + self.exchange(self.exchange_norm(x), self.exchange_proj(other))


class DualBlock(nn.Module):
    def __init__(self, config: WorldConfig, first: bool) -> None:
        super().__init__()
        self.video, self.action = Branch(config.video, config.action, first), Branch(config.action, config.video, first)

    def forward(
        self,
        streams: tuple[Tokens, Tokens],
        states: tuple[Tokens | float, Tokens | float],
        contexts: tuple[Context, Context],
    ) -> tuple[tuple[Tokens, Tokens], tuple[Tokens, Tokens]]:
        """The two streams for the next block, and this block's two hints."""
        video, action = streams
        if self.video.before_proj and self.action.before_proj:
            video, action = self.video.before_proj(video) + states[0], self.action.before_proj(action) + states[1]
        video, action = self.video.block.attend(video, contexts[0]), self.action.block.attend(action, contexts[1])
        video = self.video.read(video, action)
        action = self.action.read(action, video)
        video, action = self.video.block.feed(video, contexts[0]), self.action.block.feed(action, contexts[1])
        return (video, action), (self.video.after_proj(video), self.action.after_proj(action))


class ConditionNetwork(nn.Module):
    def __init__(self, config: WorldConfig, more_channels: int) -> None:
        """Its video condition is the pictures' latents, the hand render's, and `more_channels`."""
        super().__init__()
        self.config, patch = config, (1, config.patch, config.patch)
        channels = 2 * config.latent_channels + more_channels
        self.video_embedding = nn.Conv3d(channels, config.video.width, patch, patch)
        self.action_embedding = nn.Linear(ACTION, config.action.width)
        self.action_text = nn.Linear(config.video.width, config.action.width)
        self.rgb_mask = nn.Parameter(torch.zeros(config.latent_channels, 1, *config.latent_size))
        self.hand_mask = nn.Parameter(torch.zeros(config.latent_channels, 1, *config.latent_size))
        self.action_mask = nn.Parameter(torch.zeros(1, ACTION))
        self.blocks = nn.ModuleList(DualBlock(config, first=not index) for index in range(len(config.hint_layers)))

    def masked_video(
        self,
        rgb: Float[Tensor, "batch channels observed height width"],
        hands: Float[Tensor, "batch channels observed_hands height width"],
        frames: int,
        hidden_patches: Bool[Tensor, "batch frames rows columns"] | None = None,
        hidden_frames: Bool[Tensor, "batch frames"] | None = None,
    ) -> Tensor:
        """The observed latents, continued to `frames` with mask tokens. More can be hidden among them."""
        if hidden_patches is not None:
            patch = self.config.patch
            hidden = hidden_patches[:, None, : rgb.shape[2]].repeat_interleave(patch, 3).repeat_interleave(patch, 4)
            rgb = torch.where(hidden, self.rgb_mask, rgb)
        if hidden_frames is not None:
            hands = torch.where(hidden_frames[:, None, : hands.shape[2], None, None], self.hand_mask, hands)
        return torch.cat([_continued(rgb, self.rgb_mask, frames, 2), _continued(hands, self.hand_mask, frames, 2)], 1)

    def masked_actions(
        self, actions: Float[Tensor, "batch observed 138"], hidden_frames: Bool[Tensor, "batch frames"] | None = None
    ) -> Tensor:
        """`hidden_frames` are latent frames, so that an action and its hand render are hidden together."""
        if hidden_frames is not None:
            owners = [latent_frames(frame + 4) - 1 for frame in range(actions.shape[1])]
            actions = torch.where(hidden_frames[:, owners, None], self.action_mask, actions)
        return _continued(actions, self.action_mask, self.config.frames, 1)

    def forward(
        self,
        streams: tuple[Tokens, Tokens],
        states: tuple[Tokens | float, Tokens | float],
        contexts: tuple[Context, Context],
        recompute: bool,
    ) -> Hints:
        hints = Hints({}, {})
        for layer, block in zip(self.config.hint_layers, self.blocks, strict=True):
            streams, (hints.video[layer], hints.action[layer]) = run(block, recompute, streams, states, contexts)
        return hints


def _continued(observed: Tensor, mask: Tensor, frames: int, axis: int) -> Tensor:
    shape = list(observed.shape)
    shape[axis] = frames - shape[axis]
    observed = observed.to(mask.dtype)
    return torch.cat([observed, mask.expand(shape)], axis) if shape[axis] else observed
