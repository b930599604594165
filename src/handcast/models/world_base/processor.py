"""Between episodes and what a network takes: pictures, hand renders, actions and text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.geometry import invert, resize_intrinsics, transform_points
from handcast.geometry.cameras import Intrinsics, Size, centred_size, guess_intrinsics
from handcast.hands.registry import hand_model
from handcast.media.overlay import HAND_COLOURS
from handcast.media.raster import Light, Mesh, render
from handcast.media.video import Box, Video
from handcast.models.batching import Track, stacked
from handcast.models.world_base.actions import Layout
from handcast.models.world_base.clips import Clip, Clips, Latents, Pictures
from handcast.models.world_base.config import ConditionMask, WorldConfig


class Processor(ABC):
    """Its encoders load on first use."""

    # In a loss: the weights of the camera's rotation and position, a wrist and its fingers, for each channel.
    action_weights: ClassVar[tuple[float, ...]] = 1, 1, 1, 1

    def __init__(self, config: Any, device: str = "cpu", text_device: str = "cpu") -> None:
        self.config, self.device, self.text_device = config, device, text_device

    @abstractmethod
    def crop_box(self, size: Size) -> Box:
        """The part of a picture that the model sees."""

    @abstractmethod
    def framed(self, video: Video) -> Pictures:
        """That part of each picture, at the model's size."""

    @abstractmethod
    def render(self, track: Track, K: Intrinsics) -> Pictures: ...

    @abstractmethod
    def encode(self, pictures: Pictures) -> Latents:
        """Causal: a latent frame knows nothing of later pictures. T is one over a multiple of 4."""

    @abstractmethod
    def decode(self, latents: Latents) -> Pictures: ...

    @abstractmethod
    def cached_latents(
        self, key: str, draw: Callable[[ndarray], Pictures], length: int, window: ndarray, frames: int
    ) -> Latents:
        """Those of a window's first frames, through the cache. `draw` gives some of the episode's pictures."""

    @abstractmethod
    def cached_starts(self, starts: range) -> range:
        """Of an episode's windows, those that it takes to fill the cache for all."""

    @abstractmethod
    def layout(self, past: Track, up: ndarray | None) -> Layout:
        """For the clip whose last observed frame is that of `past`."""

    @abstractmethod
    def prompt(self, text: str) -> Float[ndarray, "words width"]:
        """The rows that the networks attend to, less those of padding."""

    @property
    @abstractmethod
    def prompt_key(self) -> tuple[object, ...]:
        """What those rows depend on."""

    @abstractmethod
    def caveats(self, text: str) -> list[str]:
        """What it drops of a sentence. Each follows the name of a model."""

    def video_size(self, size: Size, rows: int | None = None) -> Size:
        """Of the video that is made from a picture of this size."""
        if rows not in (None, self.config.size[0]):
            raise HandcastError(f"this model makes video of {self.config.size[0]} rows alone; leave rows out")
        return self.config.size

    def shown(self, video: Video, rows: int | None = None) -> Pictures:
        """Pictures as the video that is made from them has them."""
        self.video_size(video.size, rows)
        return self.framed(video)

    def intrinsics(self, episode: Episode) -> Intrinsics:
        """The camera of `framed` pictures."""
        K, size = episode.intrinsics, episode.size
        if size is None:
            size = self.config.size if K is None else (max(1, centred_size(K)[0]), max(1, centred_size(K)[1]))
        left, top, right, bottom = self.crop_box(size)
        K = (guess_intrinsics(size) if K is None else K) - np.array([[0, 0, left], [0, 0, top], [0, 0, 0]])
        return resize_intrinsics(K, (bottom - top, right - left), self.config.size)

    def padded(self, rows: ndarray) -> Float[ndarray, "length width"]:
        whole = np.zeros((self.config.text_length, self.config.text_width), np.float32)
        whole[: len(rows), : rows.shape[1]] = rows
        return whole

    def collate(self, clips: Sequence[Clip], mask: ConditionMask) -> Clips:
        return self.batched(clips, mask)._replace(extras=self._all_extras(clips, mask))

    def _all_extras(self, clips: Sequence[Clip], mask: ConditionMask) -> Any:
        return None

    def batched(self, clips: Sequence[Clip], mask: ConditionMask) -> Clips:
        """Without the extras."""
        rgb, hands, texts = zip(*((clip.rgb, clip.hands, clip.text) for clip in clips), strict=True)
        actions = stacked([clip.layout.encode(clip.track) for clip in clips])
        return Clips(mask, torch.stack(rgb), torch.stack(hands), actions, stacked([*map(self.padded, texts)]))


def signed(pixels: torch.Tensor) -> torch.Tensor:
    """From −1 to 1."""
    return pixels.float().div_(127.5).sub_(1)


def render_hands(
    track: Track,
    K: Intrinsics,
    config: WorldConfig,
    light: Light,
    limbs: Callable[[ndarray, ndarray], list[Mesh]] = lambda joints, sides: [],
) -> Pictures:
    """The actions as shaded hands on black. `limbs` gives more meshes, for a frame's joints and their sides."""
    hand = hand_model(config.hand_model)
    joints = transform_points(invert(track.camera)[:, None], track.joints).astype(np.float32)
    pictures = np.empty((len(joints), *config.size, 3), np.uint8)
    with torch.no_grad():
        vertices = hand.skin(joints, track.valid)
    for frame, valid in enumerate(track.valid):
        sides = np.flatnonzero(valid)
        meshes = [Mesh(vertices[frame, side], hand.faces[side], HAND_COLOURS[side]) for side in sides]
        pictures[frame] = render(meshes + limbs(joints[frame, sides], sides), K, config.size, light=light).colour
    return pictures
