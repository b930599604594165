"""The clean-image head: it paints each frame from the last observed picture.

A token of a narrow DiT cannot carry its thousands of pixels, and a CPU cannot teach one projective geometry. So
the pixels come from layers (the picture moved with the camera, the same with the hands painted out, things
moved with a hand, and the hand render in the person's own colours). The DiT corrects where the layers are read,
and a small U-Net that it steers blends them and paints what none of them holds.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from handcast.models.compact.config import CompactConfig
from handcast.models.compact.views import Views, divided, pixel_grid, scene_grid
from handcast.models.compact.warps import CARRIES, Warps
from handcast.models.world_base.config import GROUP

Images = Float[Tensor, "n channels height width"]
# The channels of each place that the video DiT describes to the painter.
CUES = 4
# For the condition network: the last picture and its hand render, as each frame's camera would see them.
GUIDE_CHANNELS = 6
# The scene as it was, without hands, without what they take, and blurred; each carried thing; the limbs.
_LAYERS = 4 + CARRIES + 1
# The layers; under each carried thing, the scene without it; and single channels that say where things are.
_INPUTS = 3 * _LAYERS + 3 * CARRIES + CARRIES + 9


class Canvas(NamedTuple):
    """What is taken from the last observed picture, once a clip."""

    # Four pictures, then where the limbs were, then where a hand will pause.
    sources: Float[Tensor, "batch 14 height width"]
    render: Float[Tensor, "batch 3 height width"]
    # The colours of hands, wrists and arms, from 0 to 1, for a render's shade of 1.
    palette: Float[Tensor, "batch 3 3"]


class Painter(nn.Module):
    pixels: Tensor

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        narrow, wide, cues = config.painter_width, 3 * config.painter_width // 2, 4 * CUES
        # Inverse depth against the slope of a ray. It starts as a table, seen from a seat.
        self.plane = nn.Parameter(torch.tensor([1.8, 2.0]))
        # What a part that is out of sight is painted: its usual colour, blended this much toward the hands'.
        self.usual_palette = nn.Parameter(torch.tensor([[0.8, 0.6, 0.5], [0.6, 0.5, 0.45], [0.45, 0.45, 0.45]]))
        self.skin_share = nn.Parameter(torch.tensor([[0.0], [0.8], [0.4]]))
        self.correction = nn.Conv2d(cues, 3, 3, padding=1)
        self.cues = nn.Conv2d(cues, wide, 1)
        self.enter = nn.Conv2d(_INPUTS, narrow, 2, 2)
        self.down = nn.ModuleList([nn.Conv2d(narrow, wide, 3, 2, 1), nn.Conv2d(wide, wide, 3, 2, 1)])
        self.middle = nn.ModuleList([nn.Conv2d(wide, wide, 3, padding=1) for _ in range(3)])
        self.up = nn.Conv2d(wide, narrow, 1)
        self.refine = nn.Conv2d(narrow, narrow, 3, padding=1)
        self.leave = nn.Conv2d(narrow, 4 * (_LAYERS + 3), 1)
        for layer in (self.correction, self.leave):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.register_buffer("pixels", pixel_grid(config.size), persistent=False)

    def canvas(self, picture: Images, render: Images, warps: Warps, now: int) -> Canvas:
        parts, cover = _parts(render)
        weights = parts.flatten(2)
        totals = weights @ (picture.flatten(2).mT + 1) / 2
        masses = weights.square().sum(-1, keepdim=True) + 2
        skin = (totals[:, :1] + 2 * self.usual_palette[0]) / masses[:, :1]
        palette = (totals + 2 * torch.lerp(self.usual_palette, skin, self.skin_share)) / masses
        with torch.no_grad():
            limbs = F.max_pool2d(cover, 5, 1, 2)
            # What a hand holds now, and what it will take: the second is seen from the last frame.
            taken = warps.carried[:, -1, 1] @ F.pad(warps.discs[:, -1, 1, :, :2], (0, 1), value=1)[..., None]
            taken = torch.cat([taken[..., :2, 0] / taken[..., 2:, 0].clamp_min(0.1), warps.discs[:, -1, 1, :, 2:]], -1)
            held, pause = (self._nearness(discs).amax(1, keepdim=True) for discs in (warps.discs[:, now, 0], taken))
            cleared = torch.maximum(limbs, (torch.maximum(held, pause) > 0.3).float())
            blurred = F.avg_pool2d(F.pad(picture, (3,) * 4, "replicate"), 7, 1)
            pictures = [picture, _filled(picture, limbs), _filled(picture, cleared), blurred]
        return Canvas(torch.cat([*pictures, cover, pause], 1), render, palette)

    @torch.no_grad()
    def guide(self, canvas: Canvas, warps: Warps) -> Float[Tensor, "batch 6 frames h w"]:
        """For the condition network: the picture and its render from the camera of each latent frame, at half size."""
        source = F.avg_pool2d(torch.cat([canvas.sources[:, :3], canvas.render], 1), 2)
        frames = torch.arange(0, warps.turn.shape[1], GROUP, device=source.device).expand(len(source), -1)
        return _read(source, self._still(warps, frames, F.avg_pool2d(self.pixels, 2))).transpose(1, 2)

    def forward(
        self,
        cues: Float[Tensor, "batch 4 latent_frames h w"],
        canvas: Canvas,
        warps: Warps,
        renders: Float[Tensor, "batch n 3 height width"],
        frames: Int[Tensor, "batch n"],
        now: int,
    ) -> Float[Tensor, "batch n 3 height width"]:
        """The pictures of some frames, given their hand renders."""
        rows, size = torch.arange(len(frames), device=frames.device)[:, None], renders.shape[-2:]
        cues = F.pixel_unshuffle(cues.transpose(1, 2)[rows, (frames + GROUP - 1) // GROUP].flatten(0, 1), 2).float()
        elapsed = ((frames - now) / warps.turn.shape[1])[..., None, None, None]
        correction = F.interpolate(self.correction(cues), size, mode="bilinear").unflatten(0, frames.shape)
        grid = self._still(warps, frames, self.pixels, correction[:, :, :1]) + 0.1 * elapsed * correction[:, :, 1:]
        still = _read(canvas.sources, grid)
        in_view = (8 * (1.1 - grid.detach().abs().amax(2, keepdim=True))).clamp(0, 1)
        with torch.no_grad():
            carried, under, near = self._carried(canvas, warps.carried[rows, frames], warps.discs[rows, frames])
        parts, cover = (x.unflatten(0, frames.shape) for x in _parts(renders.flatten(0, 1)))
        limbs = 2 * (canvas.palette.mT[:, None] @ parts.flatten(3)).unflatten(3, size) - cover
        layers = torch.cat([still[:, :, :12], carried, limbs], 2).flatten(0, 1)
        clock = torch.cat([elapsed, (warps.parallax[rows, frames].abs().sum(-1) > 0)[..., None, None, None]], 2)
        marks = [under, near, still[:, :, 12:], in_view, parts, cover, clock.expand(-1, -1, -1, *size)]
        inputs = torch.cat([layers, torch.cat(marks, 2).flatten(0, 1)], 1).detach()
        logits, paint = self._unet(inputs, cues).split([_LAYERS, 3], 1)

        # Untrained, it shows the scene, without the old limbs and with the new.
        was, none = still[:, :, 12:13].detach(), torch.zeros_like(cover)
        prior = torch.cat([3 - 2 * was, 3 * was, none, 3 - 3 * in_view, 3 * near - 2, 12 * cover - 6], 2)
        shares = (4 * logits + prior.flatten(0, 1)).softmax(1)
        blend = (layers.unflatten(1, (_LAYERS, 3)) * shares[:, :, None]).sum(1)
        return (blend + paint).unflatten(0, frames.shape)

    def _unet(self, inputs: Images, cues: Images) -> Images:
        half = self.enter(inputs.contiguous(memory_format=torch.channels_last)).relu()
        quarter = (self.down[0](half) + self.cues(cues)).relu()
        eighth = self.down[1](quarter).relu()
        for layer in self.middle[:2]:
            eighth = eighth + layer(eighth).relu()
        quarter = self.middle[2](quarter + F.interpolate(eighth, scale_factor=2)).relu()
        half = half + F.interpolate(self.up(quarter), scale_factor=2)
        return F.pixel_shuffle(self.leave(half + self.refine(half).relu()).float().contiguous(), 2)

    def _still(self, warps: Warps, frames: Tensor, pixels: Tensor, nearer: Tensor | float = 0.0) -> Tensor:
        rows = torch.arange(len(frames), device=frames.device)[:, None]
        views = Views(warps.turn[rows, frames], warps.parallax[rows, frames], warps.slope)
        return scene_grid(views, pixels, self.plane, nearer)

    def _carried(self, canvas: Canvas, maps: Tensor, discs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each pixel moves with the nearer hand. Gives the picture, the cleared picture, and that nearness."""
        nearness = self._nearness(discs)
        left, right = (maps @ self.pixels.flatten(1)).unflatten(-1, self.pixels.shape[1:]).unbind(3)
        grids = divided(left.where(nearness[:, :, :, :1] > nearness[:, :, :, 1:], right))
        read = _read(canvas.sources[:, [0, 1, 2, 6, 7, 8]], grids.flatten(1, 2)).unflatten(1, maps.shape[1:3])
        return read[:, :, :, :3].flatten(2, 3), read[:, :, :, 3:].flatten(2, 3), nearness.amax(3)

    def _nearness(self, discs: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch height width"]:
        """1 in the middle of a disc, and about a third at its rim."""
        x, y, radius = discs[..., None, None].unbind(-3)
        height, width = self.pixels.shape[1:]
        squares = (self.pixels[0, :1] - x) ** 2 + ((self.pixels[1, :, :1] - y) * height / width) ** 2
        return (radius**2 / (radius**2 + squares / 1.5 + 1e-9)) ** 2


def _parts(render: Images) -> tuple[Images, Images]:
    """The shading of hands, wrists and arms, and where any of them is."""
    red, green, blue = ((render + 1) / 2).unbind(1)
    parts = torch.stack([blue, red * (blue < 0.01), green * (blue < 0.01)], 1)
    return parts, (parts.sum(1, keepdim=True) > 0.01).float()


def _filled(picture: Images, holes: Images) -> Images:
    """Each hole takes the colours around it, from ever coarser means of the rest."""
    levels = [torch.cat([picture, torch.ones_like(holes)], 1) * (1 - holes)]
    for _ in range(5):
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    filled = levels[-1][:, :3] / levels[-1][:, 3:].clamp_min(1e-3)
    for level in levels[-2::-1]:
        filled = level[:, :3] + (1 - level[:, 3:]) * F.interpolate(filled, level.shape[-2:], mode="bilinear")
    return filled


def _read(source: Images, grids: Float[Tensor, "batch n 2 h w"]) -> Float[Tensor, "batch n channels h w"]:
    tall = grids.permute(0, 1, 3, 4, 2).flatten(1, 2)
    read = F.grid_sample(source, tall, padding_mode="border", align_corners=False)
    return read.unflatten(2, (grids.shape[1], -1)).transpose(1, 2)
