"""3D object cues, which CoherentHand leaves to future work: a PointNet over the object's surface.

It is trained last, with all else frozen, so a forecast that is given no object is the same with it as without.
"""

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from torch import nn

from handcast.models.motion.batches import Sparse
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.inputs import Extras
from handcast.models.motion.layers import mlp

POINTS = 128
_FEATURES = 64


def thinned(points: Float[ndarray, "n 3"]) -> Float[ndarray, "128 3"]:
    """The same number of points of any object, in the same way every time."""
    chosen = np.random.default_rng(0).choice(len(points), min(len(points), POINTS), replace=False)
    return points[np.resize(chosen, POINTS)]


class ObjectReader(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width = config.width
        self.each = nn.Sequential(mlp(10, _FEATURES, _FEATURES), nn.GELU())
        self.whole = nn.Sequential(mlp(2 * _FEATURES + 3 + width, 2 * width, width), nn.GELU())
        self.tokens = nn.Linear(width, 5 * width)
        self.place = nn.Linear(width, 4)
        for parameter in (*self.tokens.parameters(), *self.place.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, surface: Sparse, extras: Extras) -> Extras:
        """Adds to the tokens of the sentence and the pictures, and guesses the point where none is given."""
        points, aim = surface.values, surface.take(extras.aim)
        centre, given = points.mean(1, keepdim=True), aim[:, None, 3:] > 0
        local, from_point = 20 * (points - centre), torch.tanh(20 * (points - aim[:, None, :3])) * given
        each = self.each(
            torch.cat([torch.asinh(local), local.square().tanh(), from_point, given.expand_as(local[..., :1])], -1)
        )
        place = 5 * (centre[:, 0] - centre.new_tensor([0, 0, 0.5]))
        whole = self.whole(torch.cat([each.amax(1), each.mean(1), place, surface.take(extras.text)], -1))

        nudge, trust = self.place(whole).float().split([3, 1], -1)
        guess = torch.cat([centre[:, 0] + 0.05 * nudge, -(trust + 2).sigmoid()], -1)
        guessed = surface.present[:, None] & (extras.aim[:, 3:] <= 0)
        added = surface.spread(self.tokens(whole).unflatten(-1, (5, -1)))
        return Extras(
            extras.text + added[:, 0], extras.pictures + added[:, 1:], surface.spread(guess).where(guessed, extras.aim)
        )
