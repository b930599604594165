"""Guessed forearms for the hand render, red at the wrist and green further up. Only hands hold any blue."""

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from handcast.geometry import look_at, unit
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.media.raster import Mesh

# Where relaxed elbows are, in the frame of a camera on the head.
_ELBOWS = np.array([[-0.3, 0.34, 0.09], [0.3, 0.34, 0.09]])


def forearms(joints: Float[ndarray, "n 21 3"], sides: Int[ndarray, " n"]) -> list[Mesh]:
    """Between the line to a relaxed elbow and the hand's own axis."""
    wrists = joints[:, WRIST]
    back = unit(_ELBOWS[sides] - wrists) - 0.65 * unit(joints[:, MIDDLE_KNUCKLE] - wrists + 1e-9)
    return [Mesh(*_FOREARM, T_world_mesh=T) for T in look_at(wrists, wrists + back, np.array([1.0, 0.01, 0]))]


def _tube(sides: int = 10) -> tuple[ndarray, ndarray, ndarray]:
    """Vertices, faces and colours of an arm that runs along z."""
    lengths, radii, green = np.array([[0, 0.02, 0], [0.04, 0.027, 0], [0.16, 0.038, 1], [0.36, 0.046, 1]]).T
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    x, y = radii[:, None] * np.cos(angles), radii[:, None] * np.sin(angles)
    vertices = np.stack([x, y, lengths[:, None] + 0 * x], -1).reshape(-1, 3)
    corner = np.arange(len(vertices) - sides)
    beside = corner - corner % sides + (corner + 1) % sides
    faces = np.stack([corner, beside, beside + sides, corner, beside + sides, corner + sides], -1).reshape(-1, 3)
    return vertices, faces, np.stack([1 - green, green, 0 * green], -1).repeat(sides, 0)


_FOREARM = _tube()
