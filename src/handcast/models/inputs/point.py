"""The contact point: where the fingertips are to meet the object."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.typing import ArrayLike

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.hands.skeleton import FINGERTIPS
from handcast.models.batching import Track
from handcast.models.inputs.base import Input

# Metres from the camera. A point further off is taken for a slip of units.
_FURTHEST = 10.0
REACHED = 0.05


def homogeneous(points: ArrayLike) -> Float[ndarray, "*n 4"]:
    points = np.asarray(points, np.float32)
    return np.concatenate([points, np.ones_like(points[..., :1])], -1)


def not_reached(points: Float[ndarray, "*n 4"], frames: Track) -> bool:
    tips = frames.joints[frames.valid][:, FINGERTIPS].mean(1, keepdims=True)
    return np.linalg.norm(tips - points[..., :3], axis=-1).min() >= REACHED


def require_within_reach(name: str, points: Float[ndarray, "*n 3"], past: Episode) -> None:
    distance = np.linalg.norm(points - past.T_world_camera[-1, :3, 3], axis=-1).max()
    if distance > _FURTHEST:
        raise HandcastError(f"{name} is {distance:.0f} m from the camera; give it in metres, within reach")


def check_point(point: ArrayLike, past: Episode, name: str = "point") -> None:
    point = np.asarray(point, np.float32)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise HandcastError(f"{name} is {point.tolist()}; give x, y and z in metres, in the episode's world")
    require_within_reach(f"the {name}", point, past)


# A guess may stand in for it, so `InputEncoder` makes its token after all the others.
POINT = Input("a point", None, Episode.point_after, homogeneous, check_point, geometric=True, outlasts=not_reached)
