"""Draws the world model's training problems: windows of episodes, under one task's condition mask."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator

from handcast.data import Episode
from handcast.data.cache import cache_key, cached, video_key
from handcast.errors import HandcastError
from handcast.models.batching import Track, stacked
from handcast.models.world_base.actions import channel_values
from handcast.models.world_base.clips import Clip, Handled, Latents, Problem
from handcast.models.world_base.config import ConditionMask, latent_frames
from handcast.models.world_base.processor import Processor
from handcast.progress import Notes, with_progress
from handcast.training.recipes import WorldAugmentation
from handcast.training.sources import Part, Picker, is_trusted, own_first

Key = tuple[int, int]


class WorldExamples:
    def __init__(self, parts: Sequence[Part], processor: Processor, sampling: WorldAugmentation, augment: bool) -> None:
        filmed = [
            (data, np.array([i for i in indices if data[int(i)].video is not None], int)) for data, indices in parts
        ]
        for data, indices in filmed:
            if not len(indices):
                raise HandcastError(f"{data.path} has no episode with both video and hands; a world model needs both")
        self.picker, self.processor, self.sampling, self.augment = Picker(filmed), processor, sampling, augment
        self.config = processor.config
        # Cache keys, which are slow to work out.
        self._names: dict[tuple[Key, str], str] = {}
        self._prompt = lru_cache(4096)(self._cached_prompt)

    def prepare(self) -> int:
        """Fill the cache. Returns the width of the text's features."""
        notes = Notes()
        for key in with_progress(own_first(self.picker.keys()), "latents"):
            episode = self._episode(key)
            for text in {episode.text, *(span.text for span in episode.spans)}:
                self._cached_prompt(text)
                notes(*(f"the text encoder {caveat}" for caveat in self.processor.caveats(text)))
            for start in self.processor.cached_starts(self._starts(episode)):
                window = self._window(episode, start)
                self.rgb(key, episode, window, 1)
                for causal in (False,) if episode.causal_joints is None else (False, True):
                    self._renders(key, episode, window, 1, causal)
        self._cached_prompt("")
        return self._cached_prompt("hands").shape[-1]

    def problem(self, mask: ConditionMask, seed: Sequence[int], rows: range, masking: float) -> Problem:
        """Each row depends on the seed and its own number alone, however the rows are shared out."""
        config, generators = self.config, [np.random.default_rng([*seed, row]) for row in rows]
        clips, actions, weights = zip(*(self._draw(mask, rng) for rng in generators), strict=True)
        batch = self.processor.collate(clips, mask)
        if self.augment:
            shape = latent_frames(config.frames), *(side // config.patch for side in config.latent_size)
            blind = self.sampling.no_pictures * (mask == config.forecasting)
            patches = stacked([(rng.random(shape) < masking) | (rng.random() < blind) for rng in generators])
            frames = stacked([rng.random(shape[0]) < masking for rng in generators])
            batch = batch._replace(hidden_patches=patches, hidden_frames=frames)
        # The sampler holds the observed part of the state to what was observed.
        true_actions = torch.cat([batch.actions, stacked(actions)[:, mask.actions :]], 1)
        return Problem(batch, batch.rgb if config.has_video_state(mask) else None, true_actions, stacked(weights))

    def rgb(self, key: Key, episode: Episode, window: ndarray, frames: int) -> Latents:
        processor, video = self.processor, episode.video
        assert video is not None
        name = self._name(key, "rgb", lambda: video_key(video))
        return processor.cached_latents(name, lambda at: processor.framed(video[at]), len(episode), window, frames)

    def _renders(self, key: Key, episode: Episode, window: ndarray, frames: int, causal: bool) -> Latents:
        render, track, K = self.processor.render, Track.of(episode, causal), self.processor.intrinsics(episode)
        name = self._name(key, "causal" if causal else "smoothed", lambda: (self.config.hand_model, K, *track))
        return self.processor.cached_latents(name, lambda at: render(track.at(at), K), len(episode), window, frames)

    def _name(self, key: Key, kind: str, sources: Callable[[], tuple[object, ...]]) -> str:
        if (key, kind) not in self._names:
            self._names[key, kind] = cache_key(self.config.size, *sources())
        return self._names[key, kind]

    def _draw(self, mask: ConditionMask, rng: Generator) -> tuple[Clip, ndarray, ndarray]:
        config, sampling, processor, past = self.config, self.sampling, self.processor, mask.now + 1
        part = None
        for _ in range(1000):
            key = self.picker.pick(rng, part)
            episode = self._episode(key)
            start = 0 if rng.random() < sampling.first_frame else int(rng.choice(self._starts(episode)))
            start -= start % sampling.video_stride if config.has_video_state(mask) else 0
            if not is_trusted(episode, start, config.frames, rng):
                part = key[0]
                continue
            window, recorded = self._window(episode, start), start + np.arange(config.frames) < len(episode)
            # As in use: up to now the hands are what a tracker knew at the time, and only later ones are smoothed.
            causal = Track.of(episode[start : window[mask.now] + 1], causal=True)
            track = Track.joined([causal.at(window[:past] - start), Track.of(episode).at(window[past:])])
            observed = track.at(slice(mask.actions))
            known = track.valid & recorded[:, None] & observed.valid.any(0)
            if known[config.history :].any():
                break
        else:
            raise HandcastError(
                "hardly any window of the data shows a hand; give longer clips, with more tracked hands"
            )

        renders = self._renders(key, episode, window, mask.actions, causal=False)
        if episode.causal_joints is not None:
            renders[:, : latent_frames(past)] = self._renders(key, episode, window, past, causal=True)
        text = "" if self.augment and rng.random() < sampling.no_text else episode.text_at(start + mask.now)
        clip = Clip(
            self.rgb(key, episode, window, config.video_frames(mask)),
            renders,
            observed,
            processor.layout(track.at(slice(past)), episode.up),
            self._prompt(text),
            K := processor.intrinsics(episode),
            Handled.of(episode, window, K, config.size) if mask == config.filming else None,
        )
        turn, shift, wrist, fingers = processor.action_weights
        shifted, turned = episode.camera_known_from(window[mask.now])[window].T & recorded
        weights = turn * turned, shift * shifted, wrist * known, fingers * known
        unobserved = np.arange(config.frames)[:, None] >= mask.actions
        return clip, clip.layout.encode(track), channel_values(*weights) * unobserved

    def _cached_prompt(self, text: str) -> ndarray:
        return np.array(cached((self.processor.prompt_key, text), lambda: self.processor.prompt(text)))

    def _window(self, episode: Episode, start: int) -> ndarray:
        return np.arange(start, start + self.config.frames).clip(0, len(episode) - 1)

    def _starts(self, episode: Episode) -> range:
        """A window may run half a horizon past the end, where everything holds still and no action is learned."""
        last = len(episode) - self.config.frames + self.config.horizon // 2
        return range(0, max(0, last) + 1, self.sampling.stride)

    def _episode(self, key: Key) -> Episode:
        episode, fps = self.picker.episode(key), self.config.fps
        if episode.fps == fps:
            return episode
        return episode.around(0, range(int((len(episode) - 1) * fps / episode.fps) + 1), fps)
