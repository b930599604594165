"""The hand render: the actions as a picture, shaded hands on black."""

import numpy as np
import torch
from jaxtyping import Float, UInt8
from numpy import ndarray

from handcast.geometry import invert, look_at, transform_points, unit
from handcast.geometry.cameras import Intrinsics
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.media.overlay import HAND_COLOURS
from handcast.media.raster import Light, Mesh, render
from handcast.models.batching import Track
from handcast.models.world.config import WorldConfig


def _ring(count: int, degrees: float) -> Float[ndarray, "count 3"]:
    """Directions toward the camera, this far off its axis."""
    turns, tilt = np.linspace(0, 2 * np.pi, count, endpoint=False), np.radians(degrees)
    return np.stack([np.sin(tilt) * np.cos(turns), np.sin(tilt) * np.sin(turns), np.full(count, -np.cos(tilt))], -1)


# As released: three unit lamps 30° off the viewing axis, and twelve of a tenth in a ring further out, on a matt
# surface. Highlights are left out.
_RELEASED_LIGHT = Light(0.1, np.vstack([_ring(3, 30), 0.2 * _ring(6, 60)]) / np.pi)
_GAMMA = (255 * np.linspace(0, 1, 256) ** (1 / 2.2)).round().astype(np.uint8)
# Where relaxed elbows are, in the frame of a camera on the head.
_ELBOWS = np.array([[-0.3, 0.34, 0.09], [0.3, 0.34, 0.09]])


def render_hands(track: Track, K: Intrinsics, config: WorldConfig) -> UInt8[ndarray, "T height width 3"]:
    """The compact setting adds forearms, red at the wrist and green further up. Only hands hold any blue."""
    hand = hand_model(config.hand_model)
    joints = transform_points(invert(track.camera)[:, None], track.joints).astype(np.float32)
    pictures = np.empty((len(joints), *config.size, 3), np.uint8)
    light = _RELEASED_LIGHT if config.released else Light()
    with torch.no_grad():
        shape, pose = hand.fit(torch.tensor(joints), torch.tensor(track.valid))
        vertices = hand.vertices(shape, pose).numpy()
    for frame, valid in enumerate(track.valid):
        sides = np.flatnonzero(valid)
        meshes = [Mesh(vertices[frame, side], hand.faces[side], HAND_COLOURS[side]) for side in sides]
        if not config.released:
            meshes += [Mesh(*_FOREARM, T_world_mesh=T) for T in _forearms(joints[frame, sides], _ELBOWS[sides])]
        pictures[frame] = render(meshes, K, config.size, light=light).colour
    return _GAMMA[pictures] if config.released else pictures


def _forearms(joints: Float[ndarray, "n 21 3"], elbows: Float[ndarray, "n 3"]) -> Float[ndarray, "n 4 4"]:
    """A guess: between the line to a relaxed elbow and the hand's own axis."""
    wrists = joints[:, WRIST]
    back = unit(elbows - wrists) - 0.65 * unit(joints[:, MIDDLE_KNUCKLE] - wrists + 1e-9)
    return look_at(wrists, wrists + back, np.array([1.0, 0.01, 0]))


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
