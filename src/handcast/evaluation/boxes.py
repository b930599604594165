"""Boxes around hands: of known joints, or found in pictures. A box is that of the 21 joints, cut to the picture."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional as F

from handcast.evaluation.video_metrics import Pictures
from handcast.geometry import invert, project, resize_intrinsics, transform_points
from handcast.geometry.cameras import Intrinsics, Size
from handcast.media.images import resize
from handcast.models.batching import Track
from handcast.models.checkpoint import Checkpoint

Finder = Literal["tracker", "small"]
FINDER_FILE, FINDER_KIND, FINDER_SIZE = Path(__file__).with_name("hand-finder.safetensors"), "hand finder", (64, 112)
# The tracker's networks get pictures at least this high.
_TRACKED_HEIGHT = 256


def known_boxes(track: Track, K: Intrinsics, size: Size) -> Float[ndarray, "T 2 4"]:
    """NaN for a hand that is not valid, or has most of its joints out of view."""
    points = transform_points(invert(track.camera)[:, None], track.joints)
    pixels = project(K, np.where(points[..., 2:] > 0.01, points, np.nan)) + 0.5
    shown = track.valid & (((pixels >= 0) & (pixels <= size[::-1])).all(-1).mean(-1) > 0.5)
    return np.where(shown[..., None], _around(pixels, size), np.nan)


def found_boxes(pictures: Pictures, K: Intrinsics, finder: Finder) -> Float[ndarray, "T 2 4"]:
    """From the pictures alone. NaN where fewer than two hands were found."""
    size = pictures.shape[1], pictures.shape[2]
    if finder == "tracker":
        return _tracked_boxes(pictures, K, size)
    pixels = torch.from_numpy(np.stack([resize(picture, FINDER_SIZE) for picture in pictures]))
    with torch.inference_mode():
        logits, boxes = _small_finder()(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    chances = logits.softmax(-1)
    # Only cells near the likeliest vote, or two candidates would give a box between them.
    votes = chances[..., 1:] * (chances[..., 1:] > chances[..., 1:].amax(-1, keepdim=True) / 2)
    box = ((votes[..., None] * boxes).sum(-2) / votes.sum(-1, keepdim=True)).numpy()
    box = (box / np.tile(FINDER_SIZE[::-1], 2)).clip(0, 1) * np.tile(size[::-1], 2)
    return np.where(chances[..., :1].numpy() < 0.5, box, np.nan)


class SmallFinder(nn.Module):
    """For pictures in which a hand is too few pixels for the tracker. It has seen true frames only."""

    cells: Tensor

    def __init__(self) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation)
            return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.ReLU())

        self.fine = nn.Sequential(layer(3, 24, 2), layer(24, 48, 2), layer(48, 48))
        self.coarse = nn.Sequential(layer(48, 64, 2), layer(64, 64), layer(64, 64, dilation=2), layer(64, 48))
        self.head = nn.Sequential(layer(48, 48), nn.Conv2d(48, 10, 1))
        cells = torch.cartesian_prod(*(torch.arange(2.0, side, 4) for side in FINDER_SIZE)).flip(-1)
        self.register_buffer("cells", cells, persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Float[Tensor, "n 2 1+cells"], Float[Tensor, "n 2 cells 4"]]:
        """For each hand, logits of its being absent or centred on each cell, and the box as each cell sees it."""
        fine = self.fine(pixels.contiguous(memory_format=torch.channels_last))
        values = self.head(fine + F.interpolate(self.coarse(fine), scale_factor=2)).flatten(2).unflatten(1, (2, 5)).mT
        sides = 8 * (values[..., 1:] + 1) * values.new_tensor([-1, -1, 1, 1])
        return F.pad(2 * values[..., 0] - 5, (1, 0)), self.cells.repeat(1, 2) + sides


@cache
def _small_finder() -> SmallFinder:
    with torch.random.fork_rng(devices=[]):
        finder = SmallFinder()
    finder.load_state_dict(Checkpoint.read(FINDER_FILE, FINDER_KIND).tensors)
    return finder.eval()


def _tracked_boxes(pictures: Pictures, K: Intrinsics, size: Size) -> Float[ndarray, "T 2 4"]:
    from handcast.tracking.association import Associator
    from handcast.tracking.mediapipe import MediaPipeDetector

    growth = -(-_TRACKED_HEIGHT // size[0])
    larger = size[0] * growth, size[1] * growth
    associator = Associator(MediaPipeDetector(), resize_intrinsics(K, size, larger))
    for frame, picture in enumerate(pictures):
        associator.step(frame, resize(picture, larger))
    boxes = np.full((len(pictures), 2, 4), np.nan)
    for frame, slots in enumerate(boxes):
        for slot, hand in zip(slots, filter(None, (track.at(frame) for track in associator.tracks)), strict=False):
            slot[:] = _around(project(K, hand.joints) + 0.5, size)
    return boxes


def _around(pixels: Float[ndarray, "*batch 21 2"], size: Size) -> Float[ndarray, "*batch 4"]:
    pixels = pixels.clip(0, size[::-1])
    return np.concatenate([np.fmin.reduce(pixels, -2), np.fmax.reduce(pixels, -2)], -1)
