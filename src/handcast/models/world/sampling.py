"""From noise to video latents and actions."""

from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from handcast.models import flow
from handcast.models.world.clips import Clips
from handcast.models.world.config import ACTION, WorldConfig, latent_frames
from handcast.models.world.network import WorldNetwork

Solver = Literal["euler", "multistep"]
# Its shift and order. Under the released shift the last step is so long that extrapolating over it does harm.
_MULTISTEP = 1.5, 2


class States(NamedTuple):
    """The compact setting samples one of the two at a time."""

    video: Tensor | None
    actions: Tensor | None


def initial_noise(config: WorldConfig, seed: int, video: bool = True) -> States:
    """For one clip. As released, each state has a fresh generator with the same seed."""
    size = config.latent_size if config.released else config.size
    shapes = (config.latent_channels, latent_frames(config.frames), *size), (config.frames, ACTION)
    first, second = (torch.Generator().manual_seed(seed) for _ in shapes)
    return States(
        torch.randn(1, *shapes[0], generator=first) if video else None, torch.randn(1, *shapes[1], generator=second)
    )


@torch.no_grad()
def sample(
    network: WorldNetwork,
    clips: Clips,
    noise: States,
    steps: int,
    guidance: float = 1.0,
    negative_text: Tensor | None = None,
    solver: Solver = "euler",
) -> States:
    """The observed frames are noised to each pass's time, except the first picture, and are clean in the result."""
    pattern = clips.pattern
    given = [network.conditions(clips)]
    if guidance != 1 and negative_text is not None:
        given.append(network.conditions(replace(clips, text=negative_text)))
    observed = clips.rgb[:, :, : latent_frames(pattern.pictures)], clips.actions[:, : pattern.actions]
    parts = [x for x in noise if x is not None]

    def unpacked(x: Tensor, t: float) -> States:
        pieces = iter(x.clone().split([part[0].numel() for part in parts], 1))
        video, actions = (None if start is None else next(pieces).view_as(start) for start in noise)
        if video is not None and noise.video is not None:
            count = observed[0].shape[2]
            video[:, :, :count] = torch.lerp(noise.video[:, :, :count], observed[0], t)
            video[:, :, 0] = observed[0][:, :, 0]
        # Where every action is observed, the release leaves their state as noise, and its weights expect that.
        if actions is not None and noise.actions is not None and pattern.actions < network.config.frames:
            actions[:, : pattern.actions] = torch.lerp(noise.actions[:, : pattern.actions], observed[1], t)
        return States(video, actions)

    def velocity(x: Tensor, t: Tensor, _: Tensor) -> Tensor:
        states = unpacked(x, float(t[0]))
        passes = []
        for conditions in given:
            pairs = zip(states, network(conditions, *states, t), strict=True)
            moves = [torch.zeros_like(state) if v is None else v for state, v in pairs if state is not None]
            passes.append(torch.cat([move.flatten(1) for move in moves], 1))
        return torch.lerp(passes[1], passes[0], guidance) if len(passes) > 1 else passes[0]

    schedule = _MULTISTEP if solver == "multistep" else (network.config.shift, 1)
    start = torch.cat([part.flatten(1) for part in parts], 1)
    return unpacked(flow.sample(velocity, start, steps, *schedule), 1.0)
