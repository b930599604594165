"""The compact network, whose video is painted at its own small size. It is that of checkpoints from before 0.4.

It denoises either the actions or, given all of those, the video.
"""

from typing import ClassVar

import torch
from jaxtyping import Float, Int
from torch import Generator, Tensor

from handcast.models import flow
from handcast.models.compact.config import CompactConfig
from handcast.models.compact.hinted import ERROR_FLOOR, HintedConditions, HintedNetwork, HistorySummary
from handcast.models.compact.painter import CUES, GUIDE_CHANNELS, Painter
from handcast.models.compact.pixels import pictures_at, stack_pictures, unstack_pictures
from handcast.models.randomness import uniform
from handcast.models.world_base.clips import Clips, Problem
from handcast.models.world_base.config import ConditionMask, WorldConfig, latent_frames
from handcast.models.world_base.network import Times

_PAINTED_AT_ONCE = 8
# The pictures of each clip that are painted in a step of training.
_PAINTED = 6


class CompactNetwork(HintedNetwork):
    learners: ClassVar = {
        "video": ("video", "painter"),
        "action": ("action", "history"),
        "joint": ("painter", "history"),
    }

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config, CUES, GUIDE_CHANNELS)
        self.painter, self.history = Painter(config), HistorySummary(config)

    def conditions(self, clips: Clips) -> HintedConditions:
        if not self.config.has_video_state(mask := clips.mask):
            return self._hinted(clips)
        picture, render = (x[:, -3:, latent_frames(mask.pictures) - 1] for x in (clips.rgb, clips.hands))
        canvas = self.painter.canvas(picture, render, clips.extras, mask.now)
        return self._hinted(clips, self.painter.guide(canvas, clips.extras), canvas)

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
        if problem.video is None:
            return self._action_losses(problem, generator)
        t, given = self._training_times(len(problem.actions), generator), self.conditions(problem.clips)
        video, observed = flow.noised(problem.video, t, generator).x, problem.clips.mask.pictures
        video[:, :, 0] = problem.video[:, :, 0]
        frames = uniform([len(t), self.config.frames - observed], generator).argsort(-1)[:, :_PAINTED] + observed
        error = self._painted(given, self._cues(given, video, t), frames) - pictures_at(problem.video, frames)
        return {"video": flow.tempered_loss(error, t.new_ones(()), (2, 3, 4), ERROR_FLOOR)}

    @staticmethod
    def passes_for(config: WorldConfig, mask: ConditionMask) -> list[ConditionMask]:
        """A joint forecast is the actions, and then their video."""
        return [mask, ConditionMask(mask.pictures, config.frames)] if mask == config.forecasting else [mask]

    def _painted(
        self, given: HintedConditions, cues: Tensor, frames: Int[Tensor, "batch n"]
    ) -> Float[Tensor, "batch n 3 height width"]:
        clips = given.clips
        return self.painter(cues, given.canvas, clips.extras, pictures_at(clips.hands, frames), frames, clips.mask.now)
