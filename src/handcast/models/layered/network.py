"""The layered network. Its video DiT sees a sketch of every fourth frame, and gives the fields that finish it."""

from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Generator, Tensor
from torch.nn import functional as F

from handcast.models import flow
from handcast.models.compact.config import LayeredConfig
from handcast.models.compact.hinted import ERROR_FLOOR, HintedConditions, HintedNetwork, HistorySummary
from handcast.models.layered.effects import FIELDS, painted
from handcast.models.world_base.clips import Clips, Problem
from handcast.models.world_base.config import ConditionMask, WorldConfig
from handcast.models.world_base.network import Times


class LayeredNetwork(HintedNetwork):
    learners: ClassVar = {"video": ("video",), "action": ("action", "history"), "joint": ("video", "action", "history")}

    def __init__(self, config: LayeredConfig) -> None:
        super().__init__(config, FIELDS, 0)
        self.history = HistorySummary(config)

    def conditions(self, clips: Clips) -> HintedConditions:
        return self._hinted(clips)

    def forward(
        self, given: HintedConditions, video: Tensor | None, actions: Tensor | None, t: Times
    ) -> tuple[None, Tensor]:
        """Only actions are denoised."""
        assert actions is not None
        return None, flow.velocity_toward(self._clean_actions(given, actions, t), actions, t)

    def fields(self, clips: Clips) -> Float[Tensor, "batch latent_frames fields h w"]:
        """For clips whose extras are the layers and the views of those frames."""
        with torch.no_grad(), torch.autocast(clips.rgb.device.type, enabled=False):
            sketch = painted(*clips.extras).sketch.transpose(1, 2)
        given = self._hinted(clips, clips.rgb.new_zeros(len(sketch), 0, sketch.shape[2], *self.config.latent_size))
        fields = self._cues(given, sketch, sketch.new_zeros(len(sketch))).transpose(1, 2).float()
        # Each token makes a square of them, whose edges would show.
        return F.avg_pool2d(fields.flatten(0, 1), 4, 2, 1, count_include_pad=False).unflatten(0, fields.shape[:2])

    def losses(self, problem: Problem, generator: Generator) -> dict[str, Tensor]:
        if problem.video is None:
            return self._action_losses(problem, generator)
        fields, true = self.fields(problem.clips), problem.video[:, -3:].transpose(1, 2)
        layers, views = problem.clips.extras
        with torch.autocast(true.device.type, enabled=False):
            error = 2 * painted(layers, views, fields).pictures - 1 - true
        return {"video": flow.tempered_loss(error[:, 1:], true.new_ones(()), (2, 3, 4), ERROR_FLOOR)}

    @staticmethod
    def tasks(config: WorldConfig, stage: str) -> dict[str, ConditionMask]:
        film, forecast = {"film": config.filming}, {"forecast": config.forecasting}
        return {"video": film, "action": forecast, "joint": film | forecast}[stage]

    @torch.no_grad()
    def initialise(self) -> None:
        """This video DiT is given no noise, and starts by changing nothing."""
        super().initialise()
        self.video.patch_embedding.weight.mul_(10)
        for parameter in self.video.proj_out.parameters():
            parameter.zero_()
