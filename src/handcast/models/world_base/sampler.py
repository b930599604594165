"""From noise to latents and actions; and, around that, from pictures and tracks to their futures, clip by clip."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from handcast.geometry.cameras import Intrinsics
from handcast.models import flow
from handcast.models.batching import Track, stacked, to_device
from handcast.models.world_base.clips import Clip, Clips, Handled, Pictures
from handcast.models.world_base.config import ConditionMask, latent_frames
from handcast.models.world_base.network import WorldNetwork
from handcast.models.world_base.processor import Processor

Solver = Literal["euler", "multistep"]
# Its shift and order. Under the released shift the last step is so long that extrapolating over it does harm.
_MULTISTEP = 1.5, 2
# A future, with its pictures if they were made along with it.
Future = tuple[Track, Pictures | None]


class States(NamedTuple):
    """An architecture may denoise one of the two at a time."""

    video: Tensor | None
    actions: Tensor | None


def seeded_noise(seed: int, *shape: int) -> Tensor:
    """For one clip. As released, each state has a fresh generator on the CPU."""
    return torch.randn(1, *shape, generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def sample(
    network: WorldNetwork,
    clips: Clips,
    noise: States,
    steps: int,
    guidance: float = 1.0,
    negative_text: Tensor | None = None,
    solver: Solver = "euler",
) -> States:
    """The observed frames are noised to each pass's time, except the first picture, and are clean in the result."""
    mask = clips.mask
    given = [network.conditions(clips)]
    if guidance != 1 and negative_text is not None:
        given.append(network.conditions(clips._replace(text=negative_text)))
    observed = clips.rgb[:, :, : latent_frames(mask.pictures)], clips.actions[:, : mask.actions]
    parts = [x for x in noise if x is not None]

    def unpacked(x: Tensor, t: float) -> States:
        pieces = iter(x.clone().split([part[0].numel() for part in parts], 1))
        video, actions = (None if start is None else next(pieces).view_as(start) for start in noise)
        if video is not None and noise.video is not None:
            count = observed[0].shape[2]
            video[:, :, :count] = torch.lerp(noise.video[:, :, :count], observed[0], t)
            video[:, :, 0] = observed[0][:, :, 0]
        # Where every action is observed, the release leaves their state as noise, and its weights expect that.
        if actions is not None and noise.actions is not None and mask.actions < network.config.frames:
            actions[:, : mask.actions] = torch.lerp(noise.actions[:, : mask.actions], observed[1], t)
        return States(video, actions)

    def velocity(x: Tensor, t: Tensor, _: Tensor) -> Tensor:
        states = unpacked(x, float(t[0]))
        passes = []
        for conditions in given:
            pairs = zip(states, network(conditions, *states, t), strict=True)
            moves = [torch.zeros_like(state) if v is None else v for state, v in pairs if state is not None]
            passes.append(torch.cat([move.flatten(1) for move in moves], 1))
        return torch.lerp(passes[1], passes[0], guidance) if len(passes) > 1 else passes[0]

    schedule = _MULTISTEP if solver == "multistep" else (network.config.shift, 1)
    start = torch.cat([part.flatten(1) for part in parts], 1)
    return unpacked(flow.sample(velocity, start, steps, *schedule), 1.0)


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
    # In the pixels of the video that is made.
    thing: Handled | None = None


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
        layout = processor.layout(track.at(slice(mask.now + 1)), request.up)
        rgb, hands = processor.encode(pictures), processor.encode(processor.render(track, request.intrinsics))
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
