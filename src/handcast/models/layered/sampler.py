"""The layered model forecasts as the compact one does, and films at the picture's own size."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from numpy import ndarray
from scipy.interpolate import make_interp_spline

from handcast.errors import HandcastError
from handcast.geometry import resize_intrinsics
from handcast.hands.registry import hand_model
from handcast.media.images import Picture, resize
from handcast.models.batching import Track, collate, to_device
from handcast.models.compact.sampler import CompactSampler
from handcast.models.compact.views import views_of
from handcast.models.layered.effects import Effects, painted
from handcast.models.layered.layers import Frame, Layers
from handcast.models.layered.network import LayeredNetwork
from handcast.models.layered.processor import LayeredProcessor
from handcast.models.world_base.clips import Clip, Clips, Pictures
from handcast.models.world_base.config import GROUP
from handcast.models.world_base.sampler import Request

# A video is held in memory, at three bytes for each of these.
_MOST_PIXELS = 1_500_000_000
# Pixels by which the scene may move and still be left exactly as it is.
_UNMOVED = 0.02


class LayeredSampler(CompactSampler):
    processor: LayeredProcessor

    def film(self, observed: Pictures, track: Track, request: Request) -> Pictures:
        """However long the track is, every frame is made from the last observed picture."""
        config, size, now, count = self.config, observed.shape[1:3], len(observed) - 1, len(track.valid)
        if count * size[0] * size[1] > _MOST_PIXELS:
            raise HandcastError(f"{count} frames of {size[0]} rows would not fit in memory; give fewer frames or rows")
        network, video = self._network(True), np.empty((count, *size, 3), np.uint8)
        assert isinstance(network, LayeredNetwork)
        video[: now + 1], track = observed, track.at(slice(now, None))
        K = resize_intrinsics(request.intrinsics, config.size, size)
        layers = Layers(observed[-1], K, track, hand_model(config.hand_model), request.thing)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(track.valid) - 1, config.frames - 1):
                numbers = np.arange(start, start + config.frames).clip(max=len(track.valid) - 1)
                keys = dict(zip(numbers[::GROUP], pool.map(layers.at, numbers[::GROUP]), strict=True))
                clips = self._sketched(observed[-1], track, numbers, [keys[key] for key in numbers[::GROUP]], request)
                with torch.no_grad():
                    fields = network.fields(to_device(clips, self._device))[0].cpu().numpy()
                later = np.arange(start + 1, numbers[-1] + 1)
                between = make_interp_spline(range(start, start + config.frames, GROUP), fields, 1)(later)
                finish = partial(self._finished, layers, keys, track, request)
                for number, picture in zip(later, pool.map(finish, later, between), strict=True):
                    video[now + number] = picture
        return video

    def _sketched(self, picture: Picture, track: Track, numbers: ndarray, keys: list[Frame], request: Request) -> Clips:
        """A batch of one clip, of these frames of the track."""
        processor, part, K = self.processor, track.at(numbers), request.intrinsics
        rgb, hands = map(processor.encode, (resize(picture, self.config.size)[None], processor.render(part, K)))
        clip = Clip(rgb, hands, part, processor.layout(track.at(slice(1)), request.up), self._prompt(request.text), K)
        views = views_of(part.camera[::GROUP], track.camera[0], K, self.config.size)
        clips = processor.batched([clip], self.config.filming)
        return clips._replace(extras=collate([(processor.shrunk(keys), views)]))

    def _finished(
        self, layers: Layers, keys: dict[int, Frame], track: Track, request: Request, number: int, fields: ndarray
    ) -> Picture:
        frame = keys.get(number) or layers.at(number)
        views = views_of(track.camera[[number]], track.camera[0], request.intrinsics, self.config.size)
        batch: Any = collate([(self.processor.shrunk([frame]), views, fields[None])])
        return _enlarged(frame, Effects(*(x[0, 0].permute(1, 2, 0).numpy() for x in painted(*batch).effects)))


def _enlarged(frame: Frame, effects: Effects) -> Picture:
    """The frame at its own size, under effects that have their channels last."""
    (height, width), scene = frame.hole.shape, frame.scene
    motion = effects.motion * np.array([width / 2, height / 2], np.float32)
    if np.abs(motion).max() > _UNMOVED:
        # Bilinear reading would soften the picture.
        flags = cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP
        scene = cv2.remap(scene, cv2.resize(motion, (width, height)), None, flags, borderMode=cv2.BORDER_REPLICATE)
    small = effects.kept, 255 * effects.added, 255 * effects.gain
    # NumPy is slow to broadcast over three channels.
    kept, added, gain = (cv2.resize(x.repeat(3 // x.shape[-1], -1), (width, height)) for x in small)
    front = cv2.cvtColor(frame.front, cv2.COLOR_RGBA2RGB)
    opacity = cv2.cvtColor(frame.front[..., 3], cv2.COLOR_GRAY2RGB)
    return cv2.convertScaleAbs(Effects(motion, kept, added, gain).mixed(scene, front, opacity).clip(0))
