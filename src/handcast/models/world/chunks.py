"""One clip's worth of work: pictures and tracks in, pictures and tracks out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray

from handcast.geometry.cameras import Intrinsics
from handcast.models.batching import Track, map_tensors
from handcast.models.smoothing import smoothers
from handcast.models.world.clips import Clip, Clips, held_to, layout_for
from handcast.models.world.codecs import Pictures, codec_for
from handcast.models.world.config import Pattern, latent_frames
from handcast.models.world.prompts import PromptEncoder
from handcast.models.world.renders import render_hands
from handcast.models.world.sampling import Solver, States, initial_noise, sample
from handcast.models.world.weights import Weights

_SMOOTHING = 50.0


@dataclass(frozen=True)
class Setting:
    """What stays the same through all the chunks of a request."""

    intrinsics: Intrinsics
    up: ndarray | None
    text: str
    steps: int
    solver: Solver
    guidance: float = 1.0


class Chunks:
    def __init__(self, weights: Weights) -> None:
        self.weights, self.config = weights, weights.config
        self._codec = codec_for(self.config, str(weights.device))
        # umT5 would take half as much of a GPU as the networks do, for one short pass.
        self.prompts = PromptEncoder.of(self.config, "cpu")
        self._smoother = smoothers(self.config.horizon, _SMOOTHING)[1]
        self._rows = lru_cache(256)(self.prompts)

    def film(self, pictures: Pictures, track: Track, setting: Setting, seed: int) -> Pictures:
        """The pictures that follow the given ones, to the end of the track. Both start together."""
        config, frames = self.config, len(track.valid)
        whole = Track(*(held_to(values, config.frames) for values in track))
        clips, _ = self._clips(pictures, whole, Pattern(len(pictures), config.frames), setting)
        noise = initial_noise(config, seed)
        video = self._sample(clips, noise if config.released else States(noise.video, None), setting).video
        assert video is not None
        return self._codec.decode(video[0])[len(pictures) : frames]

    def forecast(
        self, pictures: Pictures | None, past: Track, setting: Setting, seeds: Sequence[int | None], decode: bool
    ) -> list[tuple[Track, Pictures | None]]:
        """A future for each seed, and as released its pictures if asked. A seed of None starts from no noise.

        `pictures` last as long as the past or, to recover actions, as long as the clip.
        """
        config, history = self.config, self.config.history
        shown = np.zeros((history, *config.size, 3), np.uint8) if pictures is None else pictures
        clips, clip = self._clips(shown, past, Pattern(len(shown), history), setting)
        if pictures is None:
            patches = [side // config.patch for side in config.latent_size]
            clips = replace(clips, hidden_patches=torch.ones(1, latent_frames(history), *patches, dtype=torch.bool))
        valid, results = np.tile(past.valid.any(0), (config.frames, 1)), []
        noises = [initial_noise(config, seed or 0, video=config.released) for seed in seeds]
        if not config.released:  # Small enough to go as one batch.
            rows = torch.cat([noise.actions for noise in noises if noise.actions is not None])
            rows[[seed is None for seed in seeds]] = 0
            clips = map_tensors(clips, lambda tensor: tensor.expand(len(rows), *tensor.shape[1:]))
            noises = [States(None, rows)]
        for noise in noises:
            video, actions = self._sample(clips, noise, setting)
            assert actions is not None
            if not config.released:  # Its tokens let a little of each frame's own noise through.
                last = actions[:, history - 1, None]
                actions[:, history:] = last + self._smoother.to(last) @ (actions[:, history:] - last)
            filmed = self._codec.decode(video[0])[history:] if decode and video is not None else None
            tracks = (clip.layout.decode(row, valid) for row in actions.cpu().numpy())
            results += [(track.at(slice(history, None)), filmed) for track in tracks]
        return results

    def _clips(self, pictures: Pictures, track: Track, pattern: Pattern, setting: Setting) -> tuple[Clips, Clip]:
        config, encode = self.config, self._codec.encode
        clip = Clip(
            encode(pictures),
            encode(render_hands(track, setting.intrinsics, config)),
            track,
            layout_for(config, track.camera[pattern.now], setting.up),
            self._text(setting.text),
            setting.intrinsics,
        )
        return Clips.of([clip], pattern, config), clip

    def _text(self, text: str) -> ndarray:
        if not (self.config.released or text.strip()):  # No encoder need be loaded.
            return np.zeros((1, self.config.text_width), np.float32)
        return self.prompts.padded(self._rows(text))

    def _sample(self, clips: Clips, noise: States, setting: Setting) -> States:
        network, device = self.weights.network(filming=clips.pattern.actions == self.config.frames), self.weights.device
        negative = torch.tensor(self._text(""), device=device)[None] if setting.guidance != 1 else None
        clips = map_tensors(clips, lambda tensor: tensor.to(device))
        noise = States(*(part if part is None else part.to(device) for part in noise))
        return sample(network, clips, noise, setting.steps, setting.guidance, negative, setting.solver)
