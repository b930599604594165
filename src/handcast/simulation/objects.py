"""The kinds of object. Each stands on z = 0 of its own frame, and says where a hand can hold it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from handcast.geometry import invert, transform_points, unit
from handcast.media.raster import Mesh
from handcast.simulation.shapes import Block, Lathe, block, lathe, merged

COLOURS = {
    "red": (0.85, 0.12, 0.1),
    "orange": (0.98, 0.5, 0.08),
    "yellow": (0.95, 0.85, 0.12),
    "green": (0.15, 0.65, 0.2),
    "blue": (0.12, 0.3, 0.9),
    "purple": (0.52, 0.18, 0.72),
    "pink": (0.98, 0.52, 0.72),
    "white": (0.93, 0.93, 0.92),
    "black": (0.13, 0.13, 0.14),
}
_STEEL, _DARK, _PAPER, _DRINK = np.array([[0.72, 0.74, 0.77], [0.25, 0.25, 0.28], [0.9, 0.88, 0.8], [0.35, 0.2, 0.1]])
_BRASS = np.array([0.85, 0.68, 0.28])
# Distances are exact up to this far from a body, and only known to be more beyond it.
NEARBY = 0.05


class Grip(NamedTuple):
    """A hand can close around the z axis at this height, from the side or from above.

    The width is along y. A round body offers it in every direction.
    """

    height: float
    width: float
    from_above: bool
    round: bool = True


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

    def distance(self, T_world_body: Float[ndarray, "*#batch 4 4"], points: Float[ndarray, "*batch n 3"]) -> ndarray:
        """The signed distance of points in the world: negative inside, and at most `NEARBY`."""
        local = transform_points(invert(T_world_body), points)
        x, y, z = np.moveaxis(local, -1, 0)
        near = (x * x + y * y < (self.radius + NEARBY) ** 2) & (z < self.height + NEARBY)
        distances, local = np.full(near.shape, NEARBY), local[near]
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


Bodies = tuple[Body, Body | None]


def _mug(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.033, 0.04), rng.uniform(0.1, 0.115)
    cup = lathe(colour, (r, 0), (r, h), (r - 0.005, h), (r - 0.005, 0.008))
    handle = [block(colour, (0, r + 0.011, z * h), (0.012, 0.028, 0.009)) for z in (0.28, 0.78)]
    handle.append(block(colour, (0, r + 0.027, 0.53 * h), (0.012, 0.009, 0.5 * h + 0.009)))
    return Body([cup, *handle], [Grip(0.5 * h, 2 * r, False), Grip(h - 0.016, 2 * r, True)]), None


def _cup(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.033, 0.041), rng.uniform(0.105, 0.135)
    cup = lathe(colour, (0.72 * r, 0), (r, h), (r - 0.004, h), (0.72 * r - 0.004, 0.008))
    return Body([cup], [Grip(0.5 * h, 1.82 * r, False), Grip(h - 0.016, 1.92 * r, True)]), None


def _bottle(colour: ndarray, rng: Generator) -> Bodies:
    r, h, neck = rng.uniform(0.027, 0.036), rng.uniform(0.18, 0.23), 0.014
    glass = lathe(colour, (r, 0), (r, 0.58 * h), (0.85 * r, 0.67 * h), (neck, 0.78 * h), (neck, h))
    label = lathe(_PAPER, (r + 0.0005, 0.25 * h), (r + 0.0005, 0.4 * h))
    return Body([glass, label], [Grip(0.33 * h, 2 * r, False), Grip(h - 0.016, 2 * neck, True)]), None


def _can(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.028, 0.035), rng.uniform(0.11, 0.16)
    shapes: list[Lathe | Block] = [lathe(colour, (r, 0), (r, h - 0.008))]
    shapes += [lathe(_STEEL, (r, h - 0.008), (r - 0.004, h)), block(_DARK, (0, 0.012, h), (0.014, 0.02, 0.001))]
    return Body(shapes, [Grip(0.45 * h, 2 * r, False), Grip(h - 0.018, 2 * r, True)]), None


def _jar(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.033, 0.04), rng.uniform(0.13, 0.155)
    mouth = r - 0.006
    jar = lathe(colour, (r, 0), (r, h - 0.02), (mouth, h - 0.01), (mouth, h), (mouth - 0.004, h), (mouth - 0.004, 0.01))
    lid = lathe(_BRASS, (r - 0.002, h), (r - 0.002, h + 0.022))
    stripe = block(_DARK, (0, 0, h + 0.022), (1.4 * r, 0.008, 0.001))
    return Body([jar], [Grip(0.05, 2 * r, False)]), Body([lid, stripe], [Grip(h + 0.011, 2 * r - 0.004, True)])


def _box(colour: ndarray, rng: Generator) -> Bodies:
    length, width, h = rng.uniform(0.07, 0.12), rng.uniform(0.04, 0.065), rng.uniform(0.05, 0.13)
    tape = block(_PAPER, (0, 0, h / 2), (0.018, width + 0.001, h + 0.001))
    return Body([block(colour, (0, 0, h / 2), (length, width, h)), tape], [Grip(h - 0.018, width, True, False)]), None


def _cube(colour: ndarray, rng: Generator) -> Bodies:
    side = rng.uniform(0.045, 0.065)
    return Body([block(colour, (0, 0, side / 2), (side,) * 3)], [Grip(side - 0.016, side, True, False)]), None


def _ball(colour: ndarray, rng: Generator) -> Bodies:
    r, angles = rng.uniform(0.028, 0.039), np.linspace(0, np.pi, 11)
    ball = Lathe(r * np.stack([np.sin(angles), 1 - np.cos(angles)], -1), colour)
    return Body([ball], [Grip(r + 0.004, 2 * r, True)]), None


def _bowl(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.06, 0.085), rng.uniform(0.05, 0.07)
    outside = [(0.5 * r, 0), (0.82 * r, 0.4 * h), (r, h)]
    bowl = lathe(colour, *outside, (r - 0.005, h), (0.82 * r - 0.004, 0.45 * h), (0.5 * r, 0.008))
    soup = lathe(_DRINK, (0.48 * r, 0.004), (0.82 * r - 0.002, 0.43 * h), (0.82 * r - 0.002, 0.52 * h))
    if rng.random() < 0.3:
        return Body([bowl]), None
    return Body([bowl, soup]), _spoon(r, h, rng)


def _spoon(rim_radius: float, rim_height: float, rng: Generator) -> Body:
    """It leans on the rim of a bowl."""
    length = rng.uniform(0.16, 0.19)
    wood = np.array([0.8, 0.6, 0.35]) if rng.random() < 0.5 else _STEEL
    shape = lathe(wood, (0.008, 0), (0.015, 0.015), (0.013, 0.032), (0.006, 0.046), (0.007, length))
    foot, rim = np.array([-0.3 * rim_radius, 0, 0.016]), np.array([rim_radius - 0.011, 0, rim_height + 0.006])
    axis = unit(rim - foot)
    T = np.eye(4)
    T[:3, 0], T[:3, 2], T[:3, 3] = np.cross([0, 1, 0], axis), axis, foot
    return Body([shape], [Grip(length - 0.02, 0.014, True)], T)


def _button(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.022, 0.032), rng.uniform(0.022, 0.035)
    cap = lathe(colour, (r, h - 0.002), (r, h + 0.014), (0.8 * r, h + 0.019), (0.4 * r, h + 0.021))
    return Body([block(_DARK + 0.15, (0, 0, h / 2), (2 * r + 0.025, 2 * r + 0.025, h))]), Body([cap])


def _dial(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.022, 0.03), rng.uniform(0.015, 0.025)
    top, ticks = h + 0.04, np.linspace(0, 2 * np.pi, 8, endpoint=False)
    marks = [block(_PAPER, ((r + 0.014) * np.cos(a), (r + 0.014) * np.sin(a), h), (0.006, 0.006, 0.001)) for a in ticks]
    pointer = block(_DARK if colour.mean() > 0.5 else _PAPER, (0, r / 2, top), (0.008, r, 0.001))
    knob = Body([lathe(colour, (r, h), (r, top)), pointer], [Grip(top - 0.013, 2 * r, True)])
    return Body([lathe(_DARK, (r + 0.024, 0), (r + 0.024, h)), *marks]), knob


KINDS: dict[str, Callable[[ndarray, Generator], Bodies]] = {
    "mug": _mug,
    "cup": _cup,
    "bottle": _bottle,
    "can": _can,
    "jar": _jar,
    "box": _box,
    "cube": _cube,
    "ball": _ball,
    "bowl": _bowl,
    "button": _button,
    "dial": _dial,
}


def make_thing(kind: str, colour: str, rng: Generator) -> Thing:
    shade = (np.array(COLOURS[colour]) * rng.uniform(0.85, 1.05) + rng.normal(0, 0.025, 3)).clip(0.02, 1)
    return Thing(kind, colour, *KINDS[kind](shade, rng))
