"""The compact network: hints that are computed once a clip, and DiTs that estimate the clean data.

It denoises either the actions or, given all of those, the video.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from jaxtyping import Bool, Float, Int
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from handcast.models import flow
from handcast.models.compact.config import CompactConfig
from handcast.models.compact.painter import CUES, GUIDE_CHANNELS, Canvas, Painter
from handcast.models.compact.pixels import pictures_at, stack_pictures, unstack_pictures
from handcast.models.randomness import uniform
from handcast.models.world_base.clips import Clips, Problem
from handcast.models.world_base.condition import Hints
from handcast.models.world_base.config import ACTION, ConditionMask, WorldConfig, latent_frames
from handcast.models.world_base.network import Conditions, Times, WorldNetwork

_PAINTED_AT_ONCE = 8
# In training: the pictures of each clip that are painted in a step, and the share of clips at t = 0.
_PAINTED, _PURE_NOISE = 6, 0.5
_ERROR_FLOOR = 0.003
_LAGS, _KNOTS, _TEXT = (1, 2, 4, 8, 12), 8, 48
# The camera, then each hand's wrist, thumb tip and middle fingertip.
_MOVERS = [
    *range(12),
    *(12 + 63 * side + 3 * joint + axis for side in (0, 1) for joint in (0, 4, 12) for axis in range(3)),
]


@dataclass(frozen=True)
class HintedConditions(Conditions):
    hints: Hints
    # For video.
    canvas: Canvas | None


class CompactNetwork(WorldNetwork):
    large = False
    learners: ClassVar = {
        "video": ("video", "painter"),
        "action": ("action", "history"),
        "joint": ("painter", "history"),
    }

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config, CUES, GUIDE_CHANNELS)
        self.painter, self.history = Painter(config), HistorySummary(config)

    def conditions(self, clips: Clips) -> HintedConditions:
        (video, actions), mask, canvas = self.masked(clips), clips.mask, None
        if self.config.has_video_state(mask):
            picture, render = (x[:, -3:, latent_frames(mask.pictures) - 1] for x in (clips.rgb, clips.hands))
            canvas = self.painter.canvas(picture, render, clips.extras, mask.now)
            given = self._embedded(clips, torch.cat([video, self.painter.guide(canvas, clips.extras)], 1), actions)
        else:
            given = self._embedded(clips, F.pad(video, (0,) * 7 + (GUIDE_CHANNELS,)), actions)
            summary = self.history(clips.actions[:, : mask.actions], clips.extras[:, : mask.actions], clips.text)
            given = replace(given, streams=(given.streams[0], given.streams[1] + summary))
        contexts = self._contexts(given, clips.actions.new_zeros(1))
        timeless = tuple(own._replace(modulation=torch.zeros_like(own.modulation[:, :1])) for own in contexts)
        hints = self.condition(given.streams, (0, 0), timeless, self.recompute)
        return HintedConditions(**vars(given), hints=hints, canvas=canvas)

    def forward(
        self, given: HintedConditions, video: Tensor | None, actions: Tensor | None, t: Times
    ) -> tuple[Tensor | None, Tensor | None]:
        if actions is not None:
            return None, flow.velocity_toward(self._clean_actions(given, actions, t), actions, t)
        assert video is not None
        now, cues = given.clips.mask.now, self._cues(given, video, t)
        future = torch.arange(now + 1, self.config.frames, device=video.device).expand(len(video), -1)
        painted = (self._painted(given, cues, frames) for frames in future.split(_PAINTED_AT_ONCE, 1))
        pictures = torch.cat([unstack_pictures(given.clips.rgb)[:, : now + 1], *painted], 1)
        return flow.velocity_toward(stack_pictures(pictures), video, t), None

    def losses(self, problem: Problem, generator: Generator) -> dict[str, Tensor]:
        # One step must give a good guess, so many clips are pure noise.
        progress = (uniform([len(problem.actions)], generator) - _PURE_NOISE).clamp_min(0) / (1 - _PURE_NOISE)
        t, given = flow.shifted(0.98 * progress, self.config.shift), self.conditions(problem.clips)
        if problem.video is None:
            clean = self._clean_actions(given, flow.noised(problem.actions, t, generator).x, t)
            return {"action": flow.tempered_loss(clean - problem.actions, problem.action_weights, (1, 2), _ERROR_FLOOR)}
        video, observed = flow.noised(problem.video, t, generator).x, problem.clips.mask.pictures
        video[:, :, 0] = problem.video[:, :, 0]
        frames = uniform([len(t), self.config.frames - observed], generator).argsort(-1)[:, :_PAINTED] + observed
        error = self._painted(given, self._cues(given, video, t), frames) - pictures_at(problem.video, frames)
        return {"video": flow.tempered_loss(error, t.new_ones(()), (2, 3, 4), _ERROR_FLOOR)}

    @staticmethod
    def passes_for(config: WorldConfig, mask: ConditionMask) -> list[ConditionMask]:
        """A joint forecast is the actions, and then their video."""
        return [mask, ConditionMask(mask.pictures, config.frames)] if mask == config.forecasting else [mask]

    @torch.no_grad()
    def initialise(self) -> None:
        """Most of what a DiT is given at first is noise, which would drown its hints."""
        super().initialise()
        self.action.input_embedding.weight.mul_(0.1)
        self.video.patch_embedding.weight.mul_(0.1)

    def _at_latent_size(self, video: Tensor) -> Tensor:
        rows = video[..., ::2, :] + video[..., 1::2, :]
        return (rows[..., ::2] + rows[..., 1::2]) / 4

    def _cues(self, given: HintedConditions, video: Tensor, t: Times) -> Tensor:
        context = self._contexts(given, t)[0]
        tokens = self.video.blocks(self._video_tokens(video), context, given.hints.video, self.recompute)
        return self.video.head(tokens, context)

    def _painted(
        self, given: HintedConditions, cues: Tensor, frames: Int[Tensor, "batch n"]
    ) -> Float[Tensor, "batch n 3 height width"]:
        clips = given.clips
        return self.painter(cues, given.canvas, clips.extras, pictures_at(clips.hands, frames), frames, clips.mask.now)

    def _clean_actions(self, given: HintedConditions, actions: Tensor, t: Times) -> Tensor:
        """The DiT gives the change since the last observed action, which starts at nothing."""
        context, now = self._contexts(given, t)[1], given.clips.mask.actions - 1
        tokens = self.action.blocks(self._action_tokens(actions), context, given.hints.action, self.recompute)
        elapsed = (torch.arange(self.config.frames, device=actions.device) - now).clamp_min(0)[:, None]
        return given.clips.actions[:, now, None] + self.action.head(tokens).float() * (1 - torch.exp(-elapsed / 10))


class HistorySummary(nn.Module):
    """A shortcut for actions: a summary of the observed motion, given to every frame's token.

    Attention alone would need far more examples than a CPU can see to learn that a hand carries on as it was going.
    """

    def __init__(self, config: WorldConfig) -> None:
        super().__init__()
        self.config, width = config, config.action.width
        self.text = nn.Sequential(nn.Dropout(0.1), nn.Linear(config.text_width, _TEXT))
        inputs = ACTION + len(_LAGS) * len(_MOVERS) + 2 * config.history + _TEXT
        self.summary = nn.Sequential(
            nn.Linear(inputs, 4 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * width, 3 * width), nn.GELU()
        )
        self.knots = nn.Linear(3 * width, _KNOTS * width)

    def forward(
        self, actions: Float[Tensor, "batch history 138"], valid: Bool[Tensor, "batch history 2"], text: Tensor
    ) -> Float[Tensor, "batch frames width"]:
        last, movers = actions[:, -1], actions[..., _MOVERS]
        earlier = movers[:, [max(-1 - lag, -actions.shape[1]) for lag in _LAGS]]
        # On this scale both the first millimetre of a reach and a fast sweep show.
        changes = torch.asinh(50 * (movers[:, -1:] - earlier)) / 2
        inputs = torch.cat([last, changes.flatten(1), valid.flatten(1) / 2, self.text(text[:, 0])], -1)
        knots = self.knots(self.summary(inputs)).unflatten(-1, (-1, _KNOTS))
        return F.interpolate(knots, self.config.frames, mode="linear", align_corners=True).mT
