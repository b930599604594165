"""The frozen encoders' features for training episodes, computed once and kept in the cache."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from math import isqrt

import numpy as np
from numpy import ndarray

from handcast.data import Episode
from handcast.data.cache import cached, video_key
from handcast.media.images import Picture
from handcast.models.encoders import STORED, ImageEncoder, TextEncoder, VisionLanguageEncoder
from handcast.models.inputs.pictures import picture_inputs, stored_inputs
from handcast.models.inputs.pointer import colour_histograms
from handcast.models.motion_base.config import MotionConfig


class Features:
    """A cache key holds the encoder's settings and files and the pixels' source, so a change to any is a miss."""

    def __init__(self, config: MotionConfig, image_stride: int, device: str = "cpu", most: int | None = None) -> None:
        self._most = most
        self.config, self._stride, self._stored = config, image_stride, config.image_encoder == STORED
        self._image = ImageEncoder(config.image_encoder, config.image_size, device)
        self._text = TextEncoder(config.text_encoder, device)
        self._vlm = VisionLanguageEncoder(config.vlm, pixels=config.vlm_size, device=device) if config.vlm else None
        self._sentences = lru_cache(50_000)(
            lambda text: np.array(cached((self._text.key, text), lambda: self._text(text)))
        )

    def stride(self, episode: Episode) -> int:
        """The frames whose pictures are encoded, or are shown to the VLM, are the multiples of this."""
        if self._stored and not self._vlm:
            return 1
        return max(1, round(self._stride * episode.fps / self.config.fps))

    def frames(self, episode: Episode) -> range:
        """Those whose pictures are encoded."""
        return range(0, len(episode), self.stride(episode))[: None if self._stored else self._most]

    def has_picture(self, episode: Episode) -> bool:
        return (episode.image_features if self._stored else episode.video) is not None

    def picture(self, episode: Episode, frame: int, name: str = "image") -> dict[str, ndarray]:
        """As an observation's inputs."""
        if self._stored and episode.image_features is not None:
            return stored_inputs(name, episode.image_features[frame], self.config)
        assert episode.video is not None
        video, size = episode.video[:: self.stride(episode)][: self._most], self._image.size
        features = self._pictures(video_key(video), lambda: video.frames((size, size)), frame // self.stride(episode))
        return picture_inputs(name, features, episode.intrinsics, video.size, self.config)

    def picture_without_hands(self, episode: Episode, frame: int) -> dict[str, ndarray]:
        """Empty where the data has none."""
        if self._stored:
            stored = episode.image_features_without_hands
            return {} if stored is None else stored_inputs("image", stored[frame], self.config)
        if frame or (picture := episode.image_without_hands) is None:
            return {}
        features = self._pictures((picture,), lambda: iter([picture]), 0)
        return picture_inputs("image", features, episode.intrinsics, episode.size or picture.shape[:2], self.config)

    def text(self, episode: Episode, text: str) -> ndarray | None:
        """Of one of the episode's sentences."""
        if not text.strip():
            return None
        return episode.text_features if self.config.text_encoder == STORED else self._sentences(text)

    def unread(self, text: str) -> list[str]:
        """What the text encoder drops of a sentence."""
        key = self._text.key, "caveats", text
        return cached(key, lambda: np.array(["", *self._text.caveats(text)])).tolist()[1:]

    def vlm(self, episode: Episode, frame: int) -> ndarray:
        """Of a frame's picture and its sentence."""
        vlm, video, text = self._vlm, episode.video, episode.text_at(frame)
        assert vlm is not None and video is not None
        return cached((vlm.key, text, *video_key(video[frame : frame + 1])), lambda: vlm(video[frame], text))

    def _pictures(self, key: tuple[object, ...], pictures: Callable[[], Iterator[Picture]], index: int) -> ndarray:
        decoded = lru_cache(lambda: list(pictures()))

        def encode() -> ndarray:
            remaining = iter(decoded())
            return np.concatenate([self._image(group) for group in iter(lambda: list(islice(remaining, 16)), [])])

        features = cached((self._image.key, *key), encode)
        features = features.reshape(-1, *features.shape[-2:])[index]
        if self.config.image_reader != "pointer":
            return features
        side = isqrt(len(features) - 1)
        colours = cached(("colours", side, *key), lambda: np.stack([colour_histograms(p, side) for p in decoded()]))
        return np.hstack([features, colours[index]])
