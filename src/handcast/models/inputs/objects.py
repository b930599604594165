"""3D object cues, which CoherentHand leaves to future work: a PointNet over the object's surface.

It is a stage of its own, trained with all else frozen, so a forecast that is given no object is the same with it as
without.
"""

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from numpy.typing import ArrayLike
from torch import Tensor, nn

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.models.batching import is_present, where_present
from handcast.models.inputs.base import Encoding, Input
from handcast.models.inputs.point import homogeneous, not_reached, require_within_reach
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import mlp

_POINTS, _FEATURES = 128, 64
# Metres.
_LARGEST, _NEAREST = 2.0, 0.1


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

    def forward(self, inputs: dict[str, Tensor], encoding: Encoding) -> Encoding:
        """Adds to the tokens of the sentence and the pictures, and guesses the contact point."""
        if (surface := inputs.get("object_points")) is None:
            return encoding
        present, text, image = is_present(surface), encoding.tokens["text"], encoding.tokens["image"]
        added, guess = where_present(present, self._read, surface[..., :3], encoding.point[:, None], text[:, 0])
        return encoding._replace(
            tokens=encoding.tokens | {"text": text + added[:, :1], "image": image + added[:, 1:]},
            guessed_point=guess.where(present[:, None], encoding.guessed_point),
        )

    def _read(self, surface: Float[Tensor, "n 128 3"], point: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        centre, given = surface.mean(1), point[..., 3:].expand(-1, _POINTS, -1)
        local, from_point = 20 * (surface - centre[:, None]), torch.tanh(20 * (surface - point[..., :3])) * given
        each = self.each(torch.cat([torch.asinh(local), local.square().tanh(), from_point, given], -1))
        place = 5 * (centre - centre.new_tensor([0, 0, 0.5]))
        whole = self.whole(torch.cat([each.amax(1), each.mean(1), place, text], -1))
        nudge, trust = self.place(whole).float().split([3, 1], -1)
        return self.tokens(whole).unflatten(-1, (5, -1)), torch.cat([centre + 0.05 * nudge, (trust + 2).sigmoid()], -1)


def _thinned(surface: ArrayLike) -> Float[ndarray, "128 4"]:
    """The same number of points of any object, in the same way every time."""
    points = np.asarray(surface)
    chosen = np.random.default_rng(0).choice(len(points), min(len(points), _POINTS), replace=False)
    return homogeneous(points[np.resize(chosen, _POINTS)])


def _check(surface: ArrayLike, past: Episode) -> None:
    points = np.asarray(surface, np.float32)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise HandcastError(f"object_points has shape {points.shape}; give n×3 finite values, in metres in the world")
    if (size := np.ptp(points, axis=0).max()) > _LARGEST:
        raise HandcastError(f"the object is {size:.3g} across; give it alone, and in metres")
    if np.linalg.norm(points.mean(0) - past.T_world_camera[-1, :3, 3]) < _NEAREST:
        raise HandcastError("the object is where the camera is; move its points to where it stands in the scene")
    require_within_reach("the object", points, past)


OBJECT_POINTS = Input(
    "object points", None, Episode.object_at, _thinned, _check, (_POINTS,), geometric=True, outlasts=not_reached
)
