"""Points at the thing that a sentence names, and guesses where in 3D the fingers will meet it.

A patch must match both the sentence's kind of thing, by the encoder's features, and its colour, by a histogram:
self-supervised features hardly keep colour. The reader then commits to the best patch. A mean over several
candidates would send the hand to the empty table between them.
"""

import torch
from jaxtyping import Float, UInt8
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional as F

from handcast.media.images import Picture, resize
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import mlp
from handcast.parallel import torch_threads

COLOURS = 64
# A patch's colours are counted in a square of so many pixels a side.
THUMBNAIL = 7
_FEATURES, _MATCH = 64, 16

# A picture's two tokens; and, from a reader that has them, `Encoding`'s patch logits and guessed point.
Reading = tuple[Float[Tensor, "n 2 width"], Float[Tensor, "n patches"] | None, Float[Tensor, "n 4"] | None]


def direction_of(point: Float[Tensor, "n 4"]) -> Float[Tensor, "n 1 2"]:
    return (point[:, :2] / point[:, 2:3].clamp_min(0.05))[:, None]


def patches_from(rays: Float[Tensor, "n patches 2"], direction: Float[Tensor, "n 1 2"]) -> Float[Tensor, "n patches"]:
    """The squared distance of each patch from a direction, in patches."""
    pitch = (rays[:, -1:] - rays[:, :1]) / (rays.shape[1] ** 0.5 - 1)
    return ((rays - direction) / pitch.abs().clamp_min(1e-4)).square().sum(-1)


def colour_histograms(picture: Picture, side: int) -> Float[ndarray, "1+patches 64"]:
    with torch_threads(1):
        return colour_shares(torch.tensor(resize(picture, (side * THUMBNAIL,) * 2))).half().numpy()


def colour_shares(thumbnail: UInt8[Tensor, "side*7 side*7 3"]) -> Float[Tensor, "1+patches 64"]:
    """Of the whole picture, then of each of side × side patches: the roots of the shares of 4×4×4 colours."""
    side, (red, green, blue) = len(thumbnail) // THUMBNAIL, (thumbnail.long() // 64).unbind(-1)
    bins = (16 * red + 4 * green + blue).reshape(side, THUMBNAIL, side, THUMBNAIL).transpose(1, 2)
    shares = (bins.reshape(side * side, -1, 1) == torch.arange(COLOURS)).float().mean(1)
    return torch.cat([shares.mean(0, keepdim=True), shares]).sqrt()


class Pointer(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, features = config.width, config.data.width("image") - COLOURS
        self.words = config.data.width("text")
        # Narrow, because the pooled vector could tell the training scenes apart and little else.
        self.pooled = nn.Sequential(nn.Dropout(config.dropout), mlp(features, 16, width, config.dropout))
        self.patch = nn.Sequential(nn.Linear(features, _FEATURES), nn.Dropout(config.dropout), nn.GELU())
        self.kind, self.colour = nn.Linear(_FEATURES, 1 + _MATCH), nn.Linear(COLOURS, _MATCH)
        self.wanted = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(self.words or 1, 2 * _MATCH))
        self.found = mlp(_FEATURES + 5, width, width)
        self.place = mlp(2 * width, width, 4)

    def forward(
        self, features: Tensor, rays: Tensor, text: Float[Tensor, "n words"], point: Float[Tensor, "n 4"]
    ) -> Reading:
        features, colours = features.tensor_split([-COLOURS], -1)
        features = F.rms_norm(features, features.shape[-1:])
        patches, colours = self.patch(features[:, 1:]), colours[:, 1:]
        kinds, wanted = self.kind(patches), self.wanted(text)[:, None].chunk(2, -1)
        matches = kinds[..., 1:] * wanted[0] / 4, self.colour(colours - colours.mean(1, keepdim=True)) * wanted[1]
        logits = 2 * (kinds[..., 0] + F.logsigmoid(matches[0].sum(-1)) + F.logsigmoid(matches[1].sum(-1))).float()

        best = rays.gather(1, logits.argmax(-1)[:, None, None].expand(-1, 1, 2))
        direction = torch.where(point[:, None, 3:] > 0, direction_of(point), best)
        local = logits - 20 * (patches_from(rays, direction) - 2.5).clamp_min(0)
        weights, sureness = local.softmax(-1)[:, None], (local.logsumexp(-1) - logits.logsumexp(-1)).exp()[:, None]
        ray = (weights @ rays)[:, 0]
        found = self.found(torch.cat([(weights @ patches)[:, 0], 4 * ray, 2 * rays[:, -1], sureness.detach()], -1))
        tokens = torch.stack([self.pooled(features[:, 0]), found], 1)
        nudge, depth, trust = self.place(tokens.flatten(1)).float().split([2, 1, 1], -1)
        guess = F.pad(ray + 0.05 * nudge, (0, 1), value=1) * (0.5 + 0.1 * depth)
        return tokens, logits, torch.cat([guess, trust.sigmoid()], -1)
