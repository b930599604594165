"""Solids with an exact signed distance and a mesh, so that what is touched is what is drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numba import njit
from numpy import ndarray

from handcast.media.raster import Mesh


@dataclass(frozen=True)
class Lathe:
    """A profile of (radius, height) points turned about z. It runs from the axis below to the axis above."""

    profile: Float[ndarray, "n 2"]
    colour: Float[ndarray, "3"]

    def distance(self, points: Float[ndarray, "n 3"]) -> Float[ndarray, " n"]:
        return _profile_distance(np.hypot(points[:, 0], points[:, 1]), points[:, 2].copy(), self.profile)

    @cached_property
    def mesh(self) -> Mesh:
        # A sharp corner gets two rings of vertices, so that shading does not round it.
        heading = np.unwrap(np.arctan2(*np.diff(self.profile, axis=0).T))
        rings = self.profile.repeat(1 + np.pad(np.abs(np.diff(heading)) > 0.9, 1), axis=0)
        # Enough sides to stay within a millimetre of the solid.
        segments = 16 if self.profile[:, 0].max() < 0.053 else 28
        angles = np.linspace(0, 2 * np.pi, segments, endpoint=False)
        vertices = rings[:, None, [0, 0, 1]] * np.stack([np.cos(angles), np.sin(angles), np.ones(segments)], -1)
        here = np.arange(len(rings) * segments).reshape(-1, segments)
        beside = np.roll(here, -1, 1)
        quads = np.stack([here[:-1], beside[:-1], beside[1:], here[1:]], -1)[np.diff(rings, axis=0).any(1)]
        return Mesh(vertices.reshape(-1, 3), _triangles(quads.reshape(-1, 4)), self.colour)


@dataclass(frozen=True)
class Block:
    centre: Float[ndarray, "3"]
    half: Float[ndarray, "3"]
    colour: Float[ndarray, "3"]

    def distance(self, points: Float[ndarray, "n 3"]) -> Float[ndarray, " n"]:
        x, y, z = (np.abs(points - self.centre) - self.half).T
        outside = np.sqrt(np.maximum(x, 0) ** 2 + np.maximum(y, 0) ** 2 + np.maximum(z, 0) ** 2)
        return outside + np.minimum(np.maximum(np.maximum(x, y), z), 0)

    @cached_property
    def mesh(self) -> Mesh:
        top = np.array([[-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]])
        corners = np.concatenate([np.roll(side, axis, 1) for axis in range(3) for side in (top, -top[::-1])])
        return Mesh(self.centre + self.half * corners, _triangles(np.arange(24).reshape(6, 4)), self.colour)


def lathe(colour: ndarray, *profile: tuple[float, float]) -> Lathe:
    """A lathe whose first and last points are joined to the axis."""
    return Lathe(np.array([(0, profile[0][1]), *profile, (0, profile[-1][1])], float), colour)


def block(colour: ndarray, centre: tuple[float, float, float], size: tuple[float, float, float]) -> Block:
    return Block(np.array(centre, float), np.array(size) / 2, colour)


def merged(meshes: list[Mesh]) -> Mesh:
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
    return Mesh(
        np.concatenate([mesh.vertices for mesh in meshes]),
        np.concatenate([mesh.faces + start for mesh, start in zip(meshes, starts, strict=False)]),
        np.concatenate([np.broadcast_to(mesh.colours, mesh.vertices.shape) for mesh in meshes]),
    )


def _triangles(quads: ndarray) -> ndarray:
    return np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])


@njit(cache=True, nogil=True)
def _profile_distance(radii: ndarray, heights: ndarray, profile: ndarray) -> ndarray:
    distances = np.empty(len(radii))
    for n in range(len(radii)):
        nearest, inside = np.inf, False
        for i in range(len(profile) - 1):
            dr, dz = profile[i + 1, 0] - profile[i, 0], profile[i + 1, 1] - profile[i, 1]
            r, z = radii[n] - profile[i, 0], heights[n] - profile[i, 1]
            along = min(1.0, max(0.0, (r * dr + z * dz) / (dr * dr + dz * dz + 1e-18)))
            nearest = min(nearest, (r - along * dr) ** 2 + (z - along * dz) ** 2)
            # A ray away from the axis crosses the profile an odd number of times from inside.
            if (profile[i, 1] > heights[n]) != (profile[i + 1, 1] > heights[n]) and r < z * dr / dz:
                inside = not inside
        distances[n] = -np.sqrt(nearest) if inside else np.sqrt(nearest)
    return distances
