"""What the network takes: the observed part of a clip, batched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from PIL import Image
from torch import Tensor

from handcast.data import Episode
from handcast.geometry import resize_intrinsics
from handcast.geometry.cameras import Intrinsics, Size, centred_size, guess_intrinsics
from handcast.media.video import Box, Video
from handcast.models.batching import Track, stacked
from handcast.models.world.actions import Layout, RawLayout, RelativeLayout
from handcast.models.world.codecs import Latents, Pictures
from handcast.models.world.config import Pattern, WorldConfig
from handcast.models.world.warps import Warps, warp_arrays


class Clip(NamedTuple):
    """One clip before batching. Nothing in it but `rgb` lasts longer than the observed actions."""

    rgb: Latents
    hands: Latents
    track: Track
    layout: Layout
    text: Float[ndarray, "words width"]
    # For pictures of the model's size.
    intrinsics: Intrinsics


@dataclass(frozen=True)
class Clips:
    """The network reads no more frames of these than `pattern` says."""

    pattern: Pattern
    rgb: Float[Tensor, "batch channels frames rows columns"]
    hands: Float[Tensor, "batch channels hand_frames rows columns"]
    actions: Float[Tensor, "batch T 138"]
    text: Float[Tensor, "batch words width"]
    # For the compact setting. There are warps where every action is observed.
    valid: Bool[Tensor, "batch T 2"] | None = None
    warps: Warps | None = None
    # Observed tokens that are masked all the same: patches of the pictures, and the actions of whole latent frames.
    hidden_patches: Bool[Tensor, "batch frames patch_rows patch_columns"] | None = None
    hidden_frames: Bool[Tensor, "batch frames"] | None = None

    @staticmethod
    def of(clips: Sequence[Clip], pattern: Pattern, config: WorldConfig) -> "Clips":
        rgb, hands, tracks, _, texts, _ = zip(*clips, strict=True)
        actions = stacked([clip.layout.encode(clip.track) for clip in clips])
        batch = Clips(pattern, torch.stack(rgb), torch.stack(hands), actions, stacked(texts))
        if config.released:
            return batch
        warps = None
        if pattern.actions == config.frames:
            arrays = [warp_arrays(clip.track, clip.intrinsics, config.size, pattern.now) for clip in clips]
            warps = Warps(*map(stacked, zip(*arrays, strict=True)))
        return replace(batch, valid=stacked([track.valid for track in tracks]), warps=warps)


def layout_for(config: WorldConfig, T_world_camera: ndarray, up: ndarray | None) -> Layout:
    return (RawLayout if config.released else RelativeLayout)(T_world_camera, up)


def framed_pictures(video: Video, config: WorldConfig) -> Pictures:
    """As released, the middle of each picture, by Pillow's bicubic filter. Otherwise the whole of it, squeezed."""
    if not config.released:
        return np.stack(list(video.frames(config.size)))
    cropped = video.cropped(crop_box(video.size, config))
    return np.stack(
        [np.asarray(Image.fromarray(p).resize(config.size[::-1], Image.Resampling.BICUBIC)) for p in cropped]
    )


def framed_intrinsics(episode: Episode, config: WorldConfig) -> Intrinsics:
    """The camera of `framed_pictures`."""
    K, size = episode.intrinsics, episode.size
    if size is None:
        size = config.size if K is None else (max(1, centred_size(K)[0]), max(1, centred_size(K)[1]))
    left, top, right, bottom = crop_box(size, config)
    K = (guess_intrinsics(size) if K is None else K) - np.array([[0, 0, left], [0, 0, top], [0, 0, 0]])
    return resize_intrinsics(K, (bottom - top, right - left), config.size)


def crop_box(size: Size, config: WorldConfig) -> Box:
    """The part of a picture that the model sees."""
    height, width = size
    if not config.released:
        return 0, 0, width, height
    aspect = config.size[1] / config.size[0]
    rows, columns = max(1, min(height, round(width / aspect))), max(1, min(width, round(height * aspect)))
    left, top = (width - columns) // 2, (height - rows) // 2
    return left, top, left + columns, top + rows


def held_to(array: ndarray, frames: int) -> ndarray:
    """Cut to a length, or continued to it with the last frame."""
    return array[np.arange(frames).clip(0, len(array) - 1)]
