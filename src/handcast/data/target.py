"""Where a forecast was aimed."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data.episode import Episode
from handcast.errors import HandcastError
from handcast.geometry import invert, rigid, transform_points, unit, unproject
from handcast.geometry.cameras import Intrinsics
from handcast.hands.skeleton import SIDES

_LENGTHS = {"point": 3, "box": 4, "size": 2, "up": 3}


@dataclass(frozen=True, eq=False)
class Target:
    """A thing that a sentence was found to mean. A point that was given outright has no other field."""

    # In metres, in the world.
    point: Float[ndarray, "3"]
    phrase: str = ""
    # Left, top, right and bottom, in the last observed picture's pixels.
    box: Float[ndarray, "4"] | None = None
    # From 0.5, under which a thing counts as not found, to 1.
    score: float | None = None
    # The box's width and height, in metres.
    size: Float[ndarray, "2"] | None = None
    # The world's up direction: the episode's, or else an estimate.
    up: Float[ndarray, "3"] | None = None
    # "left" or "right", if it is in that hand already.
    held_by: str | None = None

    def __post_init__(self) -> None:
        for name, length in _LENGTHS.items():
            if getattr(self, name) is not None or name == "point":
                vars(self)[name] = array = np.asarray(getattr(self, name), float)
                if array.shape != (length,) or not np.isfinite(array).all():
                    raise HandcastError(f"a target's {name} is {array.tolist()}; give {length} numbers")
        vars(self).update(phrase=str(self.phrase), score=None if self.score is None else float(self.score))
        if self.held_by not in (None, *SIDES):
            raise HandcastError(f"a target is held by {self.held_by!r}; give left or right")

    def corners(self, K: Intrinsics, T_world_camera: Float[ndarray, "4 4"]) -> Float[ndarray, "4 3"]:
        """The box in the world, at the point's depth, given the camera that it was found in."""
        assert self.box is not None
        depth = transform_points(invert(T_world_camera), self.point[None])[0, 2]
        return transform_points(T_world_camera, unproject(K, self.box[[[0, 1], [2, 1], [2, 3], [0, 3]]], depth))

    def pose(self, seen: Episode) -> Float[ndarray, "4 4"]:
        """The thing's own frame as it stands: at the point, with z up, and x to the right of the last camera."""
        camera = seen.T_world_camera[-1].astype(float)
        up = unit(next(up for up in (self.up, seen.up, -camera[:3, 1]) if up is not None).astype(float))
        # A camera that lies on its side has no level x axis.
        across = camera[:3, 0] if abs(camera[:3, 0] @ up) < 0.9 else camera[:3, 1]
        right = unit(across - up * (across @ up))
        return rigid(np.stack([right, np.cross(up, right), up], 1), self.point)

    def to_json(self) -> str:
        return json.dumps(vars(self), default=ndarray.tolist)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))
