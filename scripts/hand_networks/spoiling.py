"""Batches of views, reframed and spoilt as hard footage is."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Views(NamedTuple):
    pixels: Tensor
    joints: Tensor
    known: Tensor
    reach: Tensor


def reframed(views: Views, size: int, zoom: Tensor, shift: Tensor, roll: Tensor) -> Views:
    """Turn and zoom each camera, and mirror half of them. `shift` is in the old view's half-widths.
    The pixels come back channels first."""
    ones = torch.ones_like(zoom)
    z = functional.normalize(torch.cat([shift * views.reach[:, None], ones[:, None]], -1), dim=-1)
    x = functional.normalize(torch.linalg.cross(torch.stack([-roll.sin(), roll.cos(), 0 * ones], -1), z), dim=-1)
    mirrored = torch.rand_like(zoom) < 0.5
    axes = torch.stack([torch.where(mirrored[:, None], -x, x), torch.linalg.cross(z, x), z], -1)
    reach, (u, v) = views.reach * zoom, _grid(size)
    across, down, ahead = (axis[..., None, None] for axis in axes.unbind(-1))
    rays = (u * across * _each(reach) + ahead) + v * down * _each(reach)
    places = rays[:, :2] / (rays[:, 2:].clamp(0.05) * _each(views.reach))
    planes = views.pixels.permute(0, 3, 1, 2).contiguous().float()
    pixels = functional.grid_sample(planes, places.permute(0, 2, 3, 1), align_corners=False)
    joints = (views.joints[..., None] * axes[:, None, None]).sum(-2)
    known = torch.where(mirrored[:, None], views.known.flip(1), views.known)
    return Views(pixels, torch.where(_each(mirrored), joints.flip(1), joints), known, reach)


def spoilt(planes: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The pictures, channels last, and which of the points, from -1 to 1, are still within them."""
    count, size = len(planes), planes.shape[-1]
    (u, v), x = _grid(size), planes / 255

    def some(share: float) -> Tensor:
        return torch.rand(count).argsort()[: round(share * count)]

    def uniform(rows: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(len(rows), channels, 1, 1)

    def along(angle: Tensor) -> Tensor:
        return u * angle.cos() + v * angle.sin()

    for long, thin in ((0.35, 0.175), (1.4, 0.05)):  # Something in the way: a lump, and a rod.
        angle = uniform(rows := some(0.2), 0, 6.283)
        first = (along(angle) - uniform(rows, -0.7, 0.7)) / (uniform(rows, 0.3, 1) * long)
        second = (along(angle + 1.571) - uniform(rows, -0.6, 0.6)) / (uniform(rows, 0.3, 1) * thin)
        cover = (6 - 6 * (first.square().square() + second.square().square())).clamp(0, 1)
        other = x[rows - 1].roll((size // 2, size // 2), (2, 3))
        x[rows] = x[rows].lerp(torch.where(uniform(rows, 0, 1) < 0.6, other, uniform(rows, 0, 1)), cover)

    rows, grid = some(0.2), torch.stack(torch.broadcast_tensors(u, v), -1)
    streak = (uniform(rows, -1, 1, 2) * uniform(rows, 0.007, 0.04)).permute(0, 2, 3, 1)
    smears = (
        functional.grid_sample(x[rows], grid + t * streak, "bilinear", "border", False) for t in (-1, -0.5, 0.5, 1)
    )
    x[rows] = (x[rows] + sum(smears)) / 5
    for factor, share in ((2, 0.15), (4, 0.04)):
        rows = some(share)
        x[rows] = functional.interpolate(functional.avg_pool2d(x[rows], factor), scale_factor=factor, mode="bilinear")

    eye, coloured = torch.eye(3), uniform(x, 0, 1)[:, 0] > 0.12
    hue = (eye.roll(1, 0) - eye.roll(-1, 0)) * uniform(x, -0.2, 0.2)[:, 0]
    colours = 1 / 3 + (eye - 1 / 3 + hue) * uniform(x, 0.5, 1.5)[:, 0] * coloured
    colours = colours * (uniform(x, -0.17, 0.17, 3)[..., 0] * coloured).exp() * uniform(x, 0.7, 1.4)[:, 0]
    x = (colours @ x.flatten(2)).unflatten(2, (size, size)) * (1 + along(uniform(x, 0, 6.283)) * uniform(x, 0, 0.4))
    # A brighter or a darker curve.
    x = x.clamp(0, 1)
    x = 255 * x * (1 + uniform(x, -0.8, 1) * (1 - x))
    rows = some(0.2)
    x[rows] = x[rows] * uniform(rows, -2.8, 0).exp()
    rows = torch.cat([rows[::2], some(0.15)])
    x[rows] = x[rows] + torch.randn_like(x[rows]) * uniform(rows, 0, 5)

    # The picture's edge.
    angle, edge = uniform(x, 0, 6.283), torch.where(uniform(x, 0, 1) < 0.25, uniform(x, -0.45, 1), 9)
    within = (points[..., :1] * angle.cos() + points[..., 1:] * angle.sin() < edge)[..., 0]
    return (x.round().clamp(0, 255) * (along(angle) < edge)).permute(0, 2, 3, 1).contiguous(), within


def _grid(size: int) -> tuple[Tensor, Tensor]:
    steps = (torch.arange(size) + 0.5) * 2 / size - 1
    return steps, steps[:, None]


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]
