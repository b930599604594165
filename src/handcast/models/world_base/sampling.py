"""From noise to video latents and actions."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from handcast.models import flow
from handcast.models.world_base.clips import Clips
from handcast.models.world_base.config import latent_frames
from handcast.models.world_base.network import WorldNetwork

Solver = Literal["euler", "multistep"]
# Its shift and order. Under the released shift the last step is so long that extrapolating over it does harm.
_MULTISTEP = 1.5, 2


class States(NamedTuple):
    """An architecture may denoise one of the two at a time."""

    video: Tensor | None
    actions: Tensor | None


def seeded_noise(seed: int, *shape: int) -> Tensor:
    """For one clip. As released, each state has a fresh generator on the CPU."""
    return torch.randn(1, *shape, generator=torch.Generator().manual_seed(seed))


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
    mask = clips.mask
    given = [network.conditions(clips)]
    if guidance != 1 and negative_text is not None:
        given.append(network.conditions(clips._replace(text=negative_text)))
    observed = clips.rgb[:, :, : latent_frames(mask.pictures)], clips.actions[:, : mask.actions]
    parts = [x for x in noise if x is not None]

    def unpacked(x: Tensor, t: float) -> States:
        pieces = iter(x.clone().split([part[0].numel() for part in parts], 1))
        video, actions = (None if start is None else next(pieces).view_as(start) for start in noise)
        if video is not None and noise.video is not None:
            count = observed[0].shape[2]
            video[:, :, :count] = torch.lerp(noise.video[:, :, :count], observed[0], t)
            video[:, :, 0] = observed[0][:, :, 0]
        # Where every action is observed, the release leaves their state as noise, and its weights expect that.
        if actions is not None and noise.actions is not None and mask.actions < network.config.frames:
            actions[:, : mask.actions] = torch.lerp(noise.actions[:, : mask.actions], observed[1], t)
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
