"""The compact model's inputs: the whole picture squeezed to size, one vector of text, and renders with forearms."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from handcast.data.cache import cached
from handcast.geometry.cameras import Intrinsics, Size
from handcast.media.raster import Light
from handcast.media.video import Box, Video
from handcast.models.batching import Track, collate, stacked
from handcast.models.compact.actions import RelativeLayout
from handcast.models.compact.config import CompactConfig
from handcast.models.compact.forearms import forearms
from handcast.models.compact.pixels import stack_pictures, unstack_pictures
from handcast.models.compact.warps import warps_of
from handcast.models.encoders import TextEncoder
from handcast.models.world_base.actions import Layout
from handcast.models.world_base.clips import Clip, Clips, Latents, Pictures
from handcast.models.world_base.config import ConditionMask
from handcast.models.world_base.processor import Processor, signed
from handcast.models.world_base.renders import render_hands


class CompactProcessor(Processor):
    config: CompactConfig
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

    def layout(self, T_world_camera: ndarray, up: ndarray | None) -> Layout:
        return RelativeLayout(T_world_camera, up)

    def prompt(self, text: str) -> Float[ndarray, "words width"]:
        """No rows for an empty sentence, so that no encoder need be loaded."""
        return self._text(text)[None] if text.strip() else np.zeros((0, 0), np.float32)

    @property
    def prompt_key(self) -> tuple[object, ...]:
        return "rows", *self._text.key

    def caveats(self, text: str) -> list[str]:
        return self._text.caveats(text)

    def collate(self, clips: Sequence[Clip], mask: ConditionMask) -> Clips:
        """Its extras are the warps, for video; and for actions, which hands are observed."""
        if self.config.has_video_state(mask):
            extras = collate([warps_of(clip.track, clip.intrinsics, self.config.size, mask.now) for clip in clips])
            return super().collate(clips, mask)._replace(extras=extras)
        return super().collate(clips, mask)._replace(extras=stacked([clip.track.valid for clip in clips]))

    @cached_property
    def _text(self) -> TextEncoder:
        return TextEncoder(self.config.encoders, self.text_device)
