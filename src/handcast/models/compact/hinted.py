"""What the small networks share: hints that are computed once a clip, and an action DiT that estimates clean data."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from handcast.models import flow
from handcast.models.randomness import uniform
from handcast.models.world_base.clips import Clips, Problem
from handcast.models.world_base.condition import Hints
from handcast.models.world_base.config import ACTION, WorldConfig
from handcast.models.world_base.network import Conditions, Times, WorldNetwork

# The share of clips at t = 0 in training: one step must give a good guess.
_PURE_NOISE = 0.5
ERROR_FLOOR = 0.003
_LAGS, _KNOTS, _TEXT = (1, 2, 4, 8, 12), 8, 48
# The camera, then each hand's wrist, thumb tip and middle fingertip.
_MOVERS = [
    *range(12),
    *(12 + 63 * side + 3 * joint + axis for side in (0, 1) for joint in (0, 4, 12) for axis in range(3)),
]


@dataclass(frozen=True)
class HintedConditions(Conditions):
    hints: Hints
    # For video, whatever else the network works out once a clip.
    canvas: Any


class HintedNetwork(WorldNetwork):
    large = reads_video = False
    history: "HistorySummary"

    def __init__(self, config: WorldConfig, video_outputs: int, guide_channels: int) -> None:
        super().__init__(config, video_outputs, guide_channels)
        self._guide_channels = guide_channels

    @torch.no_grad()
    def initialise(self) -> None:
        """Most of what a DiT is given at first is noise, which would drown its hints."""
        super().initialise()
        self.action.input_embedding.weight.mul_(0.1)
        self.video.patch_embedding.weight.mul_(0.1)

    def _at_latent_size(self, video: Tensor) -> Tensor:
        rows = video[..., ::2, :] + video[..., 1::2, :]
        return (rows[..., ::2] + rows[..., 1::2]) / 4

    def _hinted(self, clips: Clips, guide: Tensor | None = None, canvas: Any = None) -> HintedConditions:
        """Video comes with a `guide`, which the condition network reads beside the pictures."""
        video, actions = self.masked(clips)
        if guide is not None:
            given = self._embedded(clips, torch.cat([video, guide], 1), actions)
        else:
            given, past = (
                self._embedded(clips, F.pad(video, (0,) * 7 + (self._guide_channels,)), actions),
                clips.mask.actions,
            )
            summary = self.history(clips.actions[:, :past], clips.extras[:, :past], clips.text)
            given = replace(given, streams=(given.streams[0], given.streams[1] + summary))
        contexts = self._contexts(given, clips.actions.new_zeros(1))
        # As a product, so that both time embedders have a gradient in every task. FSDP would give them one anyway.
        timeless = tuple(own._replace(modulation=0 * own.modulation[:, :1]) for own in contexts)
        hints = self.condition(given.streams, (0, 0), timeless, self.recompute)
        return HintedConditions(**vars(given), hints=hints, canvas=canvas)

    def _training_times(self, rows: int, generator: Generator) -> Times:
        progress = (uniform([rows], generator) - _PURE_NOISE).clamp_min(0) / (1 - _PURE_NOISE)
        return flow.shifted(0.98 * progress, self.config.shift)

    def _action_losses(self, problem: Problem, generator: Generator) -> dict[str, Tensor]:
        t, given = self._training_times(len(problem.actions), generator), self._hinted(problem.clips)
        clean = self._clean_actions(given, flow.noised(problem.actions, t, generator).x, t)
        return {"action": flow.tempered_loss(clean - problem.actions, problem.action_weights, (1, 2), ERROR_FLOOR)}

    def _cues(self, given: HintedConditions, video: Tensor, t: Times) -> Tensor:
        context = self._contexts(given, t)[0]
        tokens = self.video.blocks(self._video_tokens(video), context, given.hints.video, self.recompute)
        return self.video.head(tokens, context)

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
