"""What an object is made of. Each stands on z = 0 of its own frame, and says where a hand can hold it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from handcast.geometry import invert, transform_points
from handcast.media.raster import Mesh
from handcast.simulation.shapes import Block, Lathe, merged

STEEL, DARK, PAPER = np.array([[0.72, 0.74, 0.77], [0.25, 0.25, 0.28], [0.9, 0.88, 0.8]])
# Distances are exact up to this far from a body, and only known to be more beyond it.
NEARBY = 0.05


class Grip(NamedTuple):
    """A hand can close around an upright axis at this height, from the side or from above.

    The width is along y. A round body offers it in every direction.
    """

    height: float
    width: float
    from_above: bool
    round: bool = True
    # Where the axis stands.
    at: tuple[float, float] = (0.0, 0.0)
    # How far a hand from above leans toward -y, in radians, for a handle on a body's front.
    lean: float = 0.0


@dataclass(frozen=True, eq=False)
class Body:
    """One rigid piece."""

    shapes: list[Lathe | Block]
    grips: list[Grip] = field(default_factory=list)
    # Where it starts in its object's frame.
    T_object_body: Float[ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))

    @cached_property
    def mesh(self) -> Mesh:
        return merged([shape.mesh for shape in self.shapes])

    @cached_property
    def radius(self) -> float:
        return float(np.hypot(*self.mesh.vertices[:, :2].T).max())

    @cached_property
    def height(self) -> float:
        return float(self.mesh.vertices[:, 2].max())

    @cached_property
    def outline(self) -> Float[ndarray, "n 3"]:
        """A few surface points, to check that the body hits nothing."""
        return self.surface_points(80, np.random.default_rng(0))

    def middle(self, T_world_body: Float[ndarray, "4 4"]) -> Float[ndarray, "3"]:
        return transform_points(T_world_body, self.outline).mean(0)

    def distance(self, T_world_body: Float[ndarray, "*#batch 4 4"], points: Float[ndarray, "*batch n 3"]) -> ndarray:
        """The signed distance of points in the world: negative inside, and at most `NEARBY`."""
        local = transform_points(invert(T_world_body), points)
        x, y, z = np.moveaxis(local, -1, 0)
        near = (x * x + y * y < (self.radius + NEARBY) ** 2) & (z < self.height + NEARBY)
        distances, local = np.full(near.shape, NEARBY), local[near]
        if len(local):
            distances[near] = np.minimum(NEARBY, np.min([shape.distance(local) for shape in self.shapes], 0))
        return distances

    def surface_points(self, count: int, rng: Generator) -> Float[ndarray, "count 3"]:
        """Points spread evenly over the outside, in the body's frame."""
        a, b, c = corners = self.mesh.vertices[self.mesh.faces].transpose(1, 0, 2)
        areas = np.linalg.norm(np.cross(b - a, c - a), axis=-1)
        faces = rng.choice(len(areas), 4 * count, p=areas / areas.sum())
        points = (corners[:, faces] * rng.dirichlet(np.ones(3), len(faces)).T[..., None]).sum(0)
        return points[np.argsort(self.distance(np.eye(4), points) < -0.001, kind="stable")[:count]]


@dataclass(frozen=True, eq=False)
class Thing:
    """An object as a sentence names it: a main body, and perhaps a part that moves, such as a lid."""

    kind: str
    colour: str
    body: Body
    part: Body | None = None

    @property
    def bodies(self) -> list[Body]:
        return [self.body, self.part] if self.part else [self.body]

    @cached_property
    def radius(self) -> float:
        """With its part as it starts."""
        vertices = np.concatenate([transform_points(body.T_object_body, body.mesh.vertices) for body in self.bodies])
        return float(np.hypot(*vertices[:, :2].T).max())


Bodies = tuple[Body, Body | None]
