"""Pictures in the shape of Wan's latents, without compression: a latent frame's channels are its four pictures."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from handcast.models.world_base.config import GROUP


def stack_pictures(pictures: Float[Tensor, "*batch T 3 height width"]) -> Float[Tensor, "*batch 12 frames h w"]:
    """The first picture fills a latent frame by itself."""
    padded = torch.cat([pictures[..., :1, :, :, :]] * (GROUP - 1) + [pictures], -4)
    return padded.unflatten(-4, (-1, GROUP)).flatten(-4, -3).transpose(-4, -3)


def unstack_pictures(latents: Float[Tensor, "*batch 12 frames h w"]) -> Float[Tensor, "*batch T 3 height width"]:
    return latents.transpose(-4, -3).unflatten(-3, (GROUP, 3)).flatten(-5, -4)[..., GROUP - 1 :, :, :, :]


def pictures_at(latents: Tensor, frames: Int[Tensor, "batch n"]) -> Float[Tensor, "batch n 3 height width"]:
    rows, places = torch.arange(len(frames), device=frames.device)[:, None], frames + 3
    return latents.unflatten(1, (4, 3))[rows, places % 4, :, places // 4]
