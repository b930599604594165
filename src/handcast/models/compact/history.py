"""A shortcut for actions: a summary of the observed motion, given to every frame's token.

Attention alone would need far more examples than a CPU can see to learn that a hand carries on as it was going.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional as F

from handcast.models.world_base.config import ACTION, WorldConfig

_LAGS, _KNOTS, _TEXT = (1, 2, 4, 8, 12), 8, 48
# The camera, then each hand's wrist, thumb tip and middle fingertip.
_MOVERS = [
    *range(12),
    *(12 + 63 * side + 3 * joint + axis for side in (0, 1) for joint in (0, 4, 12) for axis in range(3)),
]


class HistorySummary(nn.Module):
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
