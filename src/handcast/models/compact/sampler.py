"""The compact model forecasts the actions alone, and films them afterwards."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from handcast.models.batching import Track
from handcast.models.refine.smoothing import smoothers
from handcast.models.world_base.clips import Pictures
from handcast.models.world_base.config import ACTION, latent_frames
from handcast.models.world_base.sampler import Future, Request, States, WorldSampler, seeded_noise

_SMOOTHING = 50.0


class CompactSampler(WorldSampler):
    default_solver = "euler"
    forecasts_without_pictures = True

    def _initial_noise(self, seed: int) -> States:
        config = self.config
        return States(seeded_noise(seed, config.latent_channels, latent_frames(config.frames), *config.size), None)

    def _forecast(
        self, pictures: Pictures | None, past: Track, request: Request, samples: Sequence[int], chunk: int, decode: bool
    ) -> list[Future]:
        """All samples go as one batch. Sample 0 takes no noise."""
        config, history = self.config, self.config.history
        shown = np.zeros((history, *config.size, 3), np.uint8) if pictures is None else pictures
        clips, future_of = self._clips(shown, past, request)
        if pictures is None:
            patches = [side // config.patch for side in config.latent_size]
            clips = clips._replace(hidden_patches=torch.ones(1, latent_frames(history), *patches, dtype=torch.bool))
        clips = tree_map_only(torch.Tensor, lambda tensor: tensor.expand(len(samples), *tensor.shape[1:]), clips)
        noise = [seeded_noise(self._seed(request.seed, k, chunk), config.frames, ACTION) * (k > 0) for k in samples]
        actions = self._sample(clips, States(None, torch.cat(noise)), request).actions
        assert actions is not None
        # Its tokens let a little of each frame's own noise through.
        last, smoother = actions[:, history - 1, None], actions.new_tensor(smoothers(config.horizon, _SMOOTHING)[1])
        actions[:, history:] = last + smoother @ (actions[:, history:] - last)
        return [(future_of(row), None) for row in actions]
