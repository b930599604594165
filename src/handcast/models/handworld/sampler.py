"""As released, the video and the actions are denoised together."""

from collections.abc import Sequence

from handcast.models.batching import Track
from handcast.models.world_base.clips import Pictures
from handcast.models.world_base.config import ACTION, latent_frames
from handcast.models.world_base.sampler import Future, Request, States, WorldSampler, seeded_noise


class HandWorldSampler(WorldSampler):
    default_solver = "multistep"
    forecasts_without_pictures = False

    def _initial_noise(self, seed: int) -> States:
        config = self.config
        video = seeded_noise(seed, config.latent_channels, latent_frames(config.frames), *config.latent_size)
        return States(video, seeded_noise(seed, config.frames, ACTION))

    def _forecast(
        self, pictures: Pictures | None, past: Track, request: Request, samples: Sequence[int], chunk: int, decode: bool
    ) -> list[Future]:
        assert pictures is not None
        (clips, future_of), futures = self._clips(pictures, past, request), []
        for k in samples:
            video, actions = self._sample(clips, self._initial_noise(self._seed(request.seed, k, chunk)), request)
            assert video is not None and actions is not None
            filmed = self.processor.decode(video[0])[self.config.history :] if decode else None
            futures.append((future_of(actions[0]), filmed))
        return futures
