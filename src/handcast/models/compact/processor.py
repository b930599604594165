"""The small models' inputs: relative actions, a squeezed picture, one vector of text, and renders with forearms."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy import ndarray

from handcast.data.cache import cached
from handcast.geometry import invert, look_at
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.skeleton import WRIST, guessed_forearms
from handcast.media.raster import Light, Mesh
from handcast.media.video import Box, Video
from handcast.models.batching import Track, collate, stacked
from handcast.models.compact.pixels import stack_pictures, unstack_pictures
from handcast.models.compact.warps import warps_of
from handcast.models.encoders import TextEncoder
from handcast.models.world_base.actions import Layout
from handcast.models.world_base.clips import Clip, Latents, Pictures
from handcast.models.world_base.config import ConditionMask, WorldConfig
from handcast.models.world_base.processor import Processor, render_hands, signed


class RelativeLayout(Layout):
    """In the frame of the last observed camera, with fingers relative to their wrist, and all of a size near 1."""

    _TURN, _SHIFT, _WRIST, _FINGERS = 0.15, 0.05, 0.15, 0.06
    _USUAL_WRIST = np.array([0, 0.1, 0.4])

    def _frame(self, T_world_camera: ndarray, up: ndarray | None) -> ndarray:
        return invert(T_world_camera)

    def _camera(self, camera: ndarray) -> tuple[ndarray, ndarray]:
        return (camera[:, :3, :3] - np.eye(3)) / self._TURN, camera[:, :3, 3] / self._SHIFT

    def _camera_back(self, rotation: ndarray, position: ndarray) -> tuple[ndarray, ndarray]:
        return rotation * self._TURN + np.eye(3), position * self._SHIFT

    def _hands(self, joints: ndarray, camera: ndarray) -> ndarray:
        wrists, fingers = np.split(joints, [1], -2)
        return np.concatenate([(wrists - self._USUAL_WRIST) / self._WRIST, (fingers - wrists) / self._FINGERS], -2)

    def _hands_back(self, hands: ndarray, camera: ndarray) -> ndarray:
        wrists = hands[..., :1, :] * self._WRIST + self._USUAL_WRIST
        return np.concatenate([wrists, wrists + hands[..., 1:, :] * self._FINGERS], -2)


class SmallProcessor(Processor):
    config: WorldConfig
    action_weights = 0.3 / 9, 0.15 / 3, 1 / 3, 0.5 / 60

    def crop_box(self, size: Size) -> Box:
        return 0, 0, size[1], size[0]

    def framed(self, video: Video) -> Pictures:
        return np.stack(list(video.frames(self.config.size)))

    def render(self, track: Track, K: Intrinsics) -> Pictures:
        return render_hands(track, K, self.config, Light(), forearms)

    def encode(self, pictures: Pictures) -> Latents:
        return signed(stack_pictures(torch.tensor(pictures).permute(0, 3, 1, 2)).contiguous())

    def decode(self, latents: Latents) -> Pictures:
        return (127.5 * unstack_pictures(latents) + 128).clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()

    def cached_latents(
        self, key: str, draw: Callable[[ndarray], Pictures], length: int, window: ndarray, frames: int
    ) -> Latents:
        """An episode's pixels are kept once."""
        return self.encode(cached(("pixels", key), lambda: draw(np.arange(length)))[window[:frames]])

    def cached_starts(self, starts: range) -> range:
        return starts[:1]

    def layout(self, past: Track, up: ndarray | None) -> Layout:
        return RelativeLayout(past.camera[-1], up)

    def prompt(self, text: str) -> Float[ndarray, "words width"]:
        """No rows for an empty sentence, so that no encoder need be loaded."""
        return self._text(text)[None] if text.strip() else np.zeros((0, 0), np.float32)

    @property
    def prompt_key(self) -> tuple[object, ...]:
        return "rows", *self._text.key

    def caveats(self, text: str) -> list[str]:
        return self._text.caveats(text)

    @cached_property
    def _text(self) -> TextEncoder:
        return TextEncoder(self.config.encoders, self.text_device)


class CompactProcessor(SmallProcessor):
    def _all_extras(self, clips: Sequence[Clip], mask: ConditionMask) -> Any:
        """For actions, they say which hands are observed."""
        if self.config.has_video_state(mask):
            return collate([self._extras(clip, mask) for clip in clips])
        return stacked([clip.track.valid for clip in clips])

    def _extras(self, clip: Clip, mask: ConditionMask) -> tuple[Any, ...]:
        return warps_of(clip.track, clip.intrinsics, self.config.size, mask.now)


def forearms(joints: Float[ndarray, "n 21 3"], sides: Int[ndarray, " n"]) -> list[Mesh]:
    """They are red at the wrist and green further up. Only hands hold any blue."""
    wrists = joints[:, WRIST]
    back = guessed_forearms(joints, sides)
    return [Mesh(*_tube(), T_world_mesh=T) for T in look_at(wrists, wrists + back, np.array([1.0, 0.01, 0]))]


@cache
def _tube(sides: int = 10) -> tuple[ndarray, ndarray, ndarray]:
    """Vertices, faces and colours of an arm that runs along z."""
    lengths, radii, green = np.array([[0, 0.02, 0], [0.04, 0.027, 0], [0.16, 0.038, 1], [0.36, 0.046, 1]]).T
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    x, y = radii[:, None] * np.cos(angles), radii[:, None] * np.sin(angles)
    vertices = np.stack([x, y, lengths[:, None] + 0 * x], -1).reshape(-1, 3)
    corner = np.arange(len(vertices) - sides)
    beside = corner - corner % sides + (corner + 1) % sides
    faces = np.stack([corner, beside, beside + sides, corner, beside + sides, corner + sides], -1).reshape(-1, 3)
    return vertices, faces, np.stack([1 - green, green, 0 * green], -1).repeat(sides, 0)
