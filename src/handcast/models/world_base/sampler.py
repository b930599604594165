"""Pictures and tracks in, pictures and tracks out: one clip at a time, and rollouts of several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray

from handcast.geometry.cameras import Intrinsics
from handcast.models.batching import Track, stacked, to_device
from handcast.models.world_base.clips import Clip, Clips, Pictures
from handcast.models.world_base.config import ConditionMask
from handcast.models.world_base.network import WorldNetwork
from handcast.models.world_base.processor import Processor
from handcast.models.world_base.sampling import Solver, States, sample

# A future, with its pictures if they were made along with it.
Future = tuple[Track, Pictures | None]


@dataclass(frozen=True)
class Request:
    """What stays the same through all the clips of a call."""

    intrinsics: Intrinsics
    up: ndarray | None
    text: str
    steps: int
    solver: Solver
    seed: int
    guidance: float = 1.0


class WorldSampler(ABC):
    default_solver: ClassVar[Solver]
    forecasts_without_pictures: ClassVar[bool]

    def __init__(self, processor: Processor, network: Callable[[bool], WorldNetwork], device: torch.device) -> None:
        """`network` gives the one for filming, or the one for forecasts."""
        self.processor, self.config, self._network, self._device = processor, processor.config, network, device
        self._prompt = lru_cache(256)(processor.prompt)

    @abstractmethod
    def _initial_noise(self, seed: int) -> States:
        """For filming one clip."""

    @abstractmethod
    def _forecast(
        self, pictures: Pictures | None, past: Track, request: Request, samples: Sequence[int], chunk: int, decode: bool
    ) -> list[Future]:
        """One clip for each of these samples. `pictures` last as long as the past or, to recover, as the clip."""

    def film(self, observed: Pictures, track: Track, request: Request) -> Pictures:
        """The observed pictures and the rest of the track's. Each clip starts from the last picture so far."""
        pieces, shown, start, frames = [observed], observed, 0, self.config.frames
        while start + len(shown) < len(track.valid):
            part = track.at(np.arange(start, start + frames).clip(0, len(track.valid) - 1))
            clips, _ = self._clips(shown, part, request)
            video = self._sample(clips, self._initial_noise((request.seed + len(pieces) - 1) % 2**64), request).video
            assert video is not None
            pieces.append(self.processor.decode(video[0])[len(shown) : len(track.valid) - start])
            shown, start = pieces[-1][-1:], start + frames - 1
        return np.concatenate(pieces)

    def forecast(
        self, pictures: Pictures | None, history: Track, request: Request, horizon: int, samples: int, decode: bool
    ) -> list[Future]:
        """Each clip observes the end of the one before: its motion, and its pictures if it has any."""
        config, results = self.config, []
        decode = decode or horizon > config.horizon
        for k, (track, filmed) in enumerate(self._forecast(pictures, history, request, range(samples), 0, decode)):
            for chunk in range(1, -(-horizon // config.horizon)):
                past = track.at(slice(-config.history, None))
                shown = None if filmed is None else filmed[-config.history :]
                ((more, later),) = self._forecast(shown, past, request, [k], chunk, decode)
                track = Track.joined([track, more])
                filmed = None if filmed is None or later is None else np.concatenate([filmed, later])
            results.append((track.at(slice(horizon)), None if filmed is None else filmed[:horizon]))
        return results

    def recover(
        self, pictures_of: Callable[[range], Pictures], history: Track, request: Request, horizon: int, samples: int
    ) -> list[Track]:
        """`pictures_of` gives frames, counted from the last observed one."""
        config, tracks = self.config, [history] * samples
        for chunk, start in enumerate(range(0, horizon, config.horizon)):
            pictures = pictures_of(range(start + 1 - config.history, start + 1 + config.horizon))
            for k, track in enumerate(tracks):
                past = track.at(slice(-config.history, None))
                ((future, _),) = self._forecast(pictures, past, request, [k], chunk, decode=False)
                tracks[k] = Track.joined([track, future])
        return [track.at(slice(config.history, config.history + horizon)) for track in tracks]

    @staticmethod
    def _seed(seed: int, sample: int, chunk: int) -> int:
        """As released, the first clip takes the seed itself."""
        return seed if sample == chunk == 0 else int(np.random.default_rng([seed, sample, chunk]).integers(2**63))

    def _clips(
        self, pictures: Pictures, track: Track, request: Request
    ) -> tuple[Clips, Callable[[torch.Tensor], Track]]:
        """A batch of one, and a function from a clip's actions to its future."""
        processor, mask = self.processor, ConditionMask(len(pictures), len(track.valid))
        layout, renders = (
            processor.layout(track.camera[mask.now], request.up),
            processor.render(track, request.intrinsics),
        )
        rgb, hands = processor.encode(pictures), processor.encode(renders)
        clip = Clip(rgb, hands, track, layout, self._prompt(request.text), request.intrinsics)

        def future(actions: torch.Tensor) -> Track:
            valid = np.tile(track.valid.any(0), (len(actions), 1))
            return layout.decode(actions.cpu().numpy(), valid).at(slice(mask.actions, None))

        return processor.collate([clip], mask), future

    def _sample(self, clips: Clips, noise: States, request: Request) -> States:
        network = self._network(clips.mask.actions == self.config.frames)
        negative = stacked([self.processor.padded(self._prompt(""))]) if request.guidance != 1 else None
        clips, noise, negative = to_device((clips, noise, negative), self._device)
        return sample(network, clips, noise, request.steps, request.guidance, negative, request.solver)
