"""The table, the room and the light."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy import ndarray
from numpy.random import Generator

from handcast.geometry import unit
from handcast.media.raster import Light, Mesh
from handcast.simulation.shapes import Block, block

ROOMS = 64
# The table top's texture repeats every metre.
_TEXELS, _FLOOR = 256, -0.74


@dataclass(frozen=True)
class Room:
    table: Block
    # The table first.
    meshes: list[Mesh]


@lru_cache(ROOMS)
def room(number: int) -> Room:
    """The same for every seed, so that its number can serve as a scene label."""
    rng, white = np.random.default_rng([number, ROOMS]), np.ones(3)
    width, depth = rng.uniform(1.1, 1.8), rng.uniform(0.85, 1.05)
    table = block(white, (0, depth / 2 - 0.04, -0.02), (width, depth, 0.04))
    half, back = width / 2 + rng.uniform(0.2, 1.2), depth + rng.uniform(0.05, 1.2)
    floor = block(white, (0, 0, _FLOOR - 0.5), (9, 9, 1))
    walls = [block(white, (0, back + 0.5, 1), (9, 1, 6))]
    walls += [block(white, (x, 0, 1), (1, 9, 6)) for x in (-half - 0.5, half + 0.5)]
    wallpaper = _texture(rng, ["plain", "plain", "stripes", "tiles"])
    meshes = [_textured(table, _texture(rng, ["wood", "wood", "plain", "checks", "tiles", "stone"]))]
    for x in rng.uniform(-half, half, 3):  # Cupboards along the far wall.
        size = (rng.uniform(0.3, 0.8), min(0.35, back - depth) * rng.uniform(1.2, 2), rng.uniform(0.5, 1.6))
        meshes.append(_textured(block(white, (x, back, _FLOOR + size[2] / 2), size), _texture(rng, ["wood", "plain"])))
    meshes += [_textured(wall, wallpaper) for wall in walls]
    return Room(table, [*meshes, _textured(floor, _texture(rng, ["wood", "tiles", "stone"]))])


def random_light(rng: Generator) -> Light:
    """A main lamp overhead, which casts the shadows, and a weak one behind the person."""
    main, fill = unit(np.array([[*rng.uniform([-0.6, -0.6], [0.6, 0.2]), 1], [rng.uniform(-1, 1), -1, 0.3]]))
    return Light(rng.uniform(0.36, 0.52), np.stack([main * rng.uniform(0.4, 0.65), fill * rng.uniform(0.15, 0.35)]))


def _textured(solid: Block, texture: ndarray) -> Mesh:
    # A block's faces come in pairs, facing along z, x and y.
    axes = np.array([[0, 1], [1, 2], [0, 2]]).repeat(8, 0)
    return replace(solid.mesh, uv=np.take_along_axis(solid.mesh.vertices, axes, 1), texture=texture)


def _texture(rng: Generator, styles: list[str]) -> ndarray:
    def noise(rows: int, columns: int) -> ndarray:
        """Smooth, and seamless when repeated."""
        scale = np.diag([columns / _TEXELS, rows / _TEXELS, 1])[:2]
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        values = rng.random((rows, columns), np.float32)
        return cv2.warpAffine(values, scale, (_TEXELS, _TEXELS), flags=flags, borderMode=cv2.BORDER_WRAP)

    style, cells = rng.choice(styles), int(rng.integers(3, 10))
    y, x = np.broadcast_arrays(*(axis * cells / _TEXELS % 1 for axis in np.ogrid[:_TEXELS, :_TEXELS]))
    pattern = {
        "plain": lambda: 0.4 * noise(4, 4),
        "wood": lambda: 0.6 * noise(48, 3) + 0.4 * noise(8, 1),
        "stone": lambda: 0.5 * noise(8, 8) + 0.5 * noise(40, 40),
        "stripes": lambda: 0.7 * (x < 0.4),
        "checks": lambda: 0.45 * (x < 0.5) + 0.45 * (y < 0.5),
        "tiles": lambda: 0.7 * ((x < 0.08) | (y < 0.08)) + 0.3 * noise(6, 6),
    }[style]()
    base = rng.uniform(0.45, 1.0) * (1 - rng.uniform(0, 0.35, 3))
    if style == "wood":
        base = rng.uniform(0.55, 1.0) * np.array([1, rng.uniform(0.68, 0.82), rng.uniform(0.42, 0.58)])
    shades = 1 - 0.4 * pattern.clip(0, 1)
    return np.dstack([(255 * channel * shades).astype(np.uint8) for channel in base])
