"""In place of Wan's VAE: the lowest frequencies of each block of four pictures. It is causal, and has no weights."""

from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from scipy.fft import idctn
from torch import Tensor
from torch.nn import functional as F

from handcast.models.miniature.config import STRIDE
from handcast.models.world_base.config import GROUP

_BLOCK = GROUP, 3, STRIDE, STRIDE
# What sets the size of latents against that of the noise.
_SCALE = 0.5


def compressed(stacked: Float[Tensor, "12 frames height width"], channels: int) -> Float[Tensor, "channels frames h w"]:
    """From the pictures of `stack_pictures`."""
    return _SCALE * F.conv2d(stacked.transpose(0, 1), _basis(channels), stride=STRIDE).transpose(0, 1)


def expanded(latents: Float[Tensor, "channels frames h w"]) -> Float[Tensor, "12 frames height width"]:
    return F.conv_transpose2d(latents.transpose(0, 1), _basis(len(latents)), stride=STRIDE).transpose(0, 1) / _SCALE


@cache
def _basis(channels: int) -> Float[Tensor, "channels 12 rows columns"]:
    """Orthonormal cosines over time, colour, rows and columns, in about the order of their energy in video."""
    time, colour, down, across = np.indices(_BLOCK).reshape(4, -1)
    rank = np.linalg.norm([2.2 * time, down, 1.2 * across], axis=0) + 1.3 * (colour > 0)
    chosen = np.eye(len(rank))[rank.argsort(kind="stable")[:channels]].reshape(-1, *_BLOCK)
    return torch.tensor(idctn(chosen, axes=(1, 2, 3, 4), norm="ortho")).float().flatten(1, 2)
