"""From the video DiT's coarse fields to how a frame's layers are read, lit and mixed.

With fields of zero the scene is a table that moves with the camera, and the limbs cast a plain shadow on it. Whatever
the fields are, a pixel that no limb comes near, before a still camera, stays as it is.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from handcast.models.batching import Array
from handcast.models.compact.views import Views, pixel_grid, scene_grid

# The scene's nearness and its motion besides; the shadow's strength and other shade; and the colour that is added to
# what was not seen; and the light on the front. That has no colour, or a doubtful arm would take on the table's.
_FIELDS = [1, 2, 1, 1, 3, 1]
FIELDS = sum(_FIELDS)
# A frame's layers at the network's size, from 0 to 1: the scene, its hole, and the front with its opacity.
_LAYERS = [3, 1, 4]
# Inverse depth against 1 and the slope of a ray: a table, seen from a seat.
_TABLE = 1.8, 2.0
_SHADOW = 0.22


class Effects(NamedTuple):
    """Smooth enough to be enlarged."""

    # From each pixel to where the scene is read, in `grid_sample`'s units.
    motion: Float[Array, "*batch 2 height width"]
    # What the scene is multiplied by, what is then added to it, and what the front is multiplied by.
    kept: Float[Array, "*batch 1 height width"]
    added: Float[Array, "*batch 3 height width"]
    gain: Float[Array, "*batch 1 height width"]

    def mixed(self, scene: Array, front: Array, opacity: Array) -> Array:
        """For arrays with their channels on any one axis."""
        return (scene * self.kept + self.added) * (1 - opacity) + front * self.gain


class Painted(NamedTuple):
    effects: Effects
    pictures: Float[Tensor, "batch T 3 height width"]
    # What the DiT is shown: those pictures, the scene alone, the motion, and where things are.
    sketch: Float[Tensor, "batch T 12 height width"]


def painted(layers: Float[Tensor, "batch T 8 height width"], views: Views, fields: Tensor | None = None) -> Painted:
    """`fields` are batch × T × `FIELDS`, at any size."""
    frames, (height, width) = layers.shape[:2], layers.shape[-2:]
    pixels, flat = pixel_grid((height, width)).to(layers.device), layers.flatten(0, 1)
    if fields is None:
        fields = flat.new_zeros(len(flat), FIELDS, 1, 1)
    else:
        fields = F.interpolate(fields.flatten(0, 1), (height, width), mode="bilinear")
    nearer, drift, strength, shade, paint, light = fields.split(_FIELDS, 1)

    nearer = nearer.unflatten(0, frames)
    motion = (scene_grid(views, pixels, flat.new_tensor(_TABLE), nearer) - pixels[:2]).flatten(0, 1)
    motion = motion + 0.3 * drift * motion.detach().abs().mean((1, 2, 3), keepdim=True)
    grid, (scene, hole, front) = (pixels[:2] + motion).permute(0, 2, 3, 1), flat.split(_LAYERS, 1)
    sharp = F.grid_sample(scene, grid, padding_mode="border", align_corners=False)
    with torch.no_grad():
        small = F.avg_pool2d(torch.cat([scene, hole], 1), 2)
        rough = F.grid_sample(_blurred(small, 3), grid[:, 1::2, 1::2], padding_mode="border", align_corners=False)
        rough, opacity = F.interpolate(rough, (height, width), mode="bilinear"), front[:, 3:]
        hole = F.grid_sample(hole, grid, padding_mode="border", align_corners=False)
        outside = (25 * (grid.abs().amax(-1)[:, None] - 1)).clamp(0, 1)
        # Light comes from above, so a shadow falls a little down the picture.
        shadow = _blurred(F.pad(opacity, (0, 0, height // 24, -(height // 24))), 2)
        near = (3 * torch.maximum(shadow, rough[:, 3:])).clamp_max(1)
    lit = torch.exp(-_SHADOW * (1 + strength.tanh()) * shadow + 0.3 * near * shade)
    added = lit * outside * rough[:, :3] + 0.2 * torch.maximum(hole, outside) * paint
    effects = Effects(motion, lit * (1 - outside), added, torch.exp(0.15 * light.tanh()))
    pictures = effects.mixed(sharp, front[:, :3], opacity)
    sketch = torch.cat(
        [4 * pictures - 2, 4 * sharp - 2, 4 * motion, 2 * torch.cat([opacity, hole, outside, shadow], 1)], 1
    )
    return Painted(
        Effects(*(x.unflatten(0, frames) for x in effects)), *(x.unflatten(0, frames) for x in (pictures, sketch))
    )


def _blurred(images: Float[Tensor, "n channels height width"], reach: int) -> Tensor:
    """Twice a box, so that nothing spreads further than twice `reach`."""
    for axis in (-1, -2):
        places = torch.arange(images.shape[axis], device=images.device)
        weights = (2 * reach + 1 - (places[:, None] - places).abs()).clamp_min(0).float()
        weights = weights / weights.sum(1, keepdim=True)
        images = images @ weights.T if axis == -1 else weights @ images
    return images
