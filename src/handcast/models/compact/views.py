"""Where each pixel of a later frame was in the last observed picture, if it shows the still scene.

Positions are those of `grid_sample`: from −1 to 1 across the picture.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from handcast.geometry import invert
from handcast.geometry.cameras import Intrinsics, Size
from handcast.models.batching import Array


class Views(NamedTuple):
    """A pixel p = (x, y, 1) of frame t maps to `turn @ p + parallax / depth`."""

    turn: Float[Array, "*batch T 3 3"]
    parallax: Float[Array, "*batch T 3"]
    # From p to y/z of its ray.
    slope: Float[Array, "*batch 3"]


def grid_intrinsics(K: Intrinsics, size: Size) -> Intrinsics:
    height, width = size
    return np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]]) @ K


def views_of(cameras: Float[ndarray, "T 4 4"], observed: Float[ndarray, "4 4"], K: Intrinsics, size: Size) -> Views:
    T_observed_camera, to_grid = invert(observed) @ cameras, grid_intrinsics(K, size)
    to_ray = np.linalg.inv(to_grid)
    return Views(to_grid @ T_observed_camera[:, :3, :3] @ to_ray, T_observed_camera[:, :3, 3] @ to_grid.T, to_ray[1])


def pixel_grid(size: Size) -> Float[Tensor, "3 height width"]:
    places = F.affine_grid(torch.eye(2, 3)[None], [1, 1, *size], align_corners=False)[0]
    return F.pad(places, (0, 1), value=1).permute(2, 0, 1).contiguous()


def scene_grid(
    views: Views, pixels: Float[Tensor, "3 height width"], plane: Float[Tensor, "2"], nearer: Tensor | float = 0.0
) -> Float[Tensor, "batch T 2 height width"]:
    """The scene's inverse depth is `plane` against 1 and the slope of a ray, plus `nearer`."""
    slopes = (views.slope @ pixels.flatten(1)).unflatten(1, pixels.shape[1:])[:, None, None]
    inverse_depth = (plane[0] + plane[1] * slopes).clamp_min(0.4) + nearer
    turned = (views.turn @ pixels.flatten(1)).unflatten(-1, pixels.shape[1:])
    return divided(turned + views.parallax[..., None, None] * inverse_depth)


def divided(points: Float[Tensor, "*batch 3 height width"]) -> Float[Tensor, "*batch 2 height width"]:
    return points[..., :2, :, :] / points[..., 2:, :, :].clamp_min(0.05)
