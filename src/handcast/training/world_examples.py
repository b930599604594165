"""Draws the world model's training problems: windows of episodes, under one task's condition mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator

from handcast.data import Episode
from handcast.data.cache import cache_key, cached, video_key
from handcast.errors import HandcastError
from handcast.models.batching import Track, stacked
from handcast.models.world.actions import channel_values
from handcast.models.world.clips import Clip, Clips, framed_intrinsics, framed_pictures, layout_for
from handcast.models.world.codecs import Latents, codec_for
from handcast.models.world.config import Pattern, WorldConfig, latent_frames
from handcast.models.world.objectives import Problem
from handcast.models.world.prompts import PromptEncoder
from handcast.models.world.renders import render_hands
from handcast.progress import Notes, with_progress
from handcast.training.recipes import WorldSampling
from handcast.training.sources import Part, Picker, own_first

# A window may run this many frames past its episode's end, where everything holds still and no action is learned.
_OVERRUN = 18
# In the compact setting, the weights of the camera's rotation and position, a wrist and its fingers, by channel.
_GROUP_WEIGHTS = 0.3 / 9, 0.15 / 3, 1 / 3, 0.5 / 60


class Footage:
    """An episode's pictures and hand renders as latents, through the cache.

    The VAE's latents depend on where a window starts, so they are kept window by window. Pixels are kept once.
    """

    def __init__(self, config: WorldConfig, device: str) -> None:
        self.config, self._codec = config, codec_for(config, device)
        self._names: dict[tuple[object, ...], str] = {}

    def rgb(self, identity: object, episode: Episode, start: int, frames: int) -> Latents:
        video = episode.video
        assert video is not None
        return self._latents(
            (identity, "rgb"),
            lambda: video_key(video),
            lambda at: framed_pictures(video[at], self.config),
            episode,
            start,
            frames,
        )

    def hands(self, identity: object, episode: Episode, track: Track, start: int, frames: int) -> Latents:
        config, K = self.config, framed_intrinsics(episode, self.config)
        causal = track.joints is not episode.joints
        return self._latents(
            (identity, causal),
            lambda: (config.hand_model, K, *track),
            lambda at: render_hands(track.at(at), K, config),
            episode,
            start,
            frames,
        )

    def _latents(
        self,
        identity: tuple[object, ...],
        contents: Callable[[], tuple[object, ...]],
        draw: Callable[[ndarray], ndarray],
        episode: Episode,
        start: int,
        frames: int,
    ) -> Latents:
        config, codec = self.config, self._codec
        if identity not in self._names:
            self._names[identity] = cache_key(codec.key, config.size, *contents())
        name, window = self._names[identity], np.arange(start, start + config.frames).clip(0, len(episode) - 1)
        if not config.released:
            return codec.encode(cached((name,), lambda: draw(np.arange(len(episode))))[window[:frames]])
        latents = cached((name, window), lambda: codec.encode(draw(window)).half().numpy())
        return torch.tensor(latents[:, : latent_frames(frames)]).float()


class WorldExamples:
    def __init__(
        self, parts: Sequence[Part], config: WorldConfig, sampling: WorldSampling, device: str, augment: bool
    ) -> None:
        filmed = [
            (data, np.array([i for i in indices if data[int(i)].video is not None], int)) for data, indices in parts
        ]
        for data, indices in filmed:
            if not len(indices):
                raise HandcastError(f"{data.path} has no episode with both video and hands; a world model needs both")
        self.picker, self.config, self.sampling, self.augment = Picker(filmed), config, sampling, augment
        self._footage, self._prompts = Footage(config, device), PromptEncoder.of(config, device)
        key = self._prompts.key
        self._rows = lru_cache(4096)(lambda text: np.array(cached((key, text), lambda: self._prompts(text))))

    def prepare(self) -> int:
        """Fill the cache, and let go of the encoders. Returns the width of the text's features."""
        keys, frames, notes = self.picker.keys(), self.config.frames, Notes()
        for key in with_progress(own_first(keys), "latents"):
            episode = self._episode(key)
            for text in {episode.text, *(span.text for span in episode.spans)}:
                self._rows(text)
                notes(*(f"the text encoder {caveat}" for caveat in self._prompts.caveats(text)))
            for start in self._starts(episode) if self.config.released else [0]:
                self._footage.rgb(key, episode, start, frames)
                for causal in {False, episode.causal_joints is not None}:
                    self._footage.hands(key, episode, Track.of(episode, causal), start, frames)
        width = self._rows("").shape[-1]
        self._prompts, self._footage._codec = replace(self._prompts), replace(self._footage._codec)  # type: ignore[type-var]
        return width

    def problem(self, pattern: Pattern, seed: Sequence[int], rows: range, masking: float) -> Problem:
        """Each row depends on the seed and its own number alone, however the rows are shared out."""
        config, sampling = self.config, self.sampling
        generators = [np.random.default_rng([*seed, row]) for row in rows]
        # A compact forecast neither sees nor makes any later picture.
        whole = config.released or max(pattern) == config.frames
        clips, actions, weights = zip(*(self._draw(pattern, whole, rng) for rng in generators), strict=True)
        batch = Clips.of(clips, pattern, config)
        if self.augment:
            shape = latent_frames(config.frames), *(side // config.patch for side in config.latent_size)
            blind = sampling.no_pictures * (pattern == config.forecasting)
            patches = stacked([(rng.random(shape) < masking) | (rng.random() < blind) for rng in generators])
            frames = stacked([rng.random(shape[0]) < masking for rng in generators])
            batch = replace(batch, hidden_patches=patches, hidden_frames=frames)
        learns_video = config.released or pattern.actions == config.frames
        return Problem(batch, batch.rgb if learns_video else None, stacked(actions), stacked(weights))

    def _draw(self, pattern: Pattern, whole: bool, rng: Generator) -> tuple[Clip, ndarray, ndarray]:
        config, sampling = self.config, self.sampling
        for _ in range(1000):
            key = self.picker.pick(rng)
            episode = self._episode(key)
            start = 0 if rng.random() < sampling.first_frame else int(rng.choice(self._starts(episode)))
            window = np.arange(start, start + config.frames)
            recorded, window = window < len(episode), window.clip(0, len(episode) - 1)
            # A forecast observes what a tracker knew at the time. A motion to be filmed is given whole.
            source = Track.of(episode, causal=pattern.actions < config.frames)
            seen, truth = source.at(window[: pattern.actions]), Track.of(episode).at(window)
            known = truth.valid & recorded[:, None] & seen.valid.any(0)
            if known[config.history :].any():
                break
        else:
            raise HandcastError(
                "hardly any window of the data shows a hand; give longer clips, with more tracked hands"
            )

        text = "" if self.augment and rng.random() < sampling.no_text else episode.text_at(start + pattern.now)
        clip = Clip(
            self._footage.rgb(key, episode, start, config.frames if whole else pattern.pictures),
            self._footage.hands(key, episode, source, start, pattern.actions),
            seen,
            layout_for(config, seen.camera[pattern.now], episode.up),
            self._prompts.padded(self._rows(text)),
            framed_intrinsics(episode, config),
        )
        turn, shift, wrist, fingers = (1, 1, 1, 1) if config.released else _GROUP_WEIGHTS
        weights = turn * recorded, shift * recorded * episode.camera_translation_known, wrist * known, fingers * known
        return clip, clip.layout.encode(truth), channel_values(*weights)

    def _starts(self, episode: Episode) -> range:
        return range(0, max(0, len(episode) - self.config.frames + _OVERRUN) + 1, self.sampling.stride)

    def _episode(self, key: tuple[int, int]) -> Episode:
        episode, fps = self.picker.episode(key), self.config.fps
        return (
            episode
            if episode.fps == fps
            else episode.around(0, range(int((len(episode) - 1) * fps / episode.fps) + 1), fps)
        )
