"""The one rasteriser: a z-buffer with smooth shading, textures, depth and object ids, compiled by Numba.

Triangles are tested against each pixel's ray in the camera's frame (homogeneous rasterisation; Olano and
Greer, 1997), so interpolation is right under perspective, and nothing needs clipping.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numba import njit
from numpy import ndarray

from handcast.geometry.cameras import Intrinsics, Size
from handcast.media.images import Picture

NEAR = 0.01
_NO_TEXTURE, _NO_UV = np.zeros((0, 0, 3), np.uint8), np.zeros((0, 2))


@dataclass(frozen=True)
class Mesh:
    """Triangles that run anticlockwise seen from outside; their backs are not drawn.

    `colours` is RGB from 0 to 1, one for the mesh or one a vertex. A texture multiplies it, and repeats
    outside 0 to 1 in `uv`. Faces that share vertices are shaded as one smooth surface.
    """

    vertices: Float[ndarray, "V 3"]
    faces: Int[ndarray, "F 3"]
    colours: Float[ndarray, "*#V 3"]
    object_id: int = 1
    T_world_mesh: Float[ndarray, "4 4"] | None = None
    uv: Float[ndarray, "V 2"] | None = None
    texture: UInt8[ndarray, "rows columns 3"] | None = None


@dataclass(frozen=True)
class Light:
    """Ambient light, and lamps far away. Each row of `lamps` points at one, in the world, and its length is
    the lamp's strength. The default suits meshes in the camera's frame."""

    ambient: float = 0.35
    lamps: Float[ndarray, "n 3"] = field(default_factory=lambda: np.array([[-0.2, -0.35, -0.42], [0.14, 0.05, -0.16]]))


class Rendering(NamedTuple):
    colour: Picture
    # Metres along z, and infinite where nothing was drawn.
    depth: Float[ndarray, "height width"]
    # 0 where nothing was drawn.
    ids: Int[ndarray, "height width"]


def render(
    meshes: Iterable[Mesh],
    K: Intrinsics,
    size: Size,
    T_camera_world: Float[ndarray, "4 4"] | None = None,
    light: Light | None = None,
    background: Picture | None = None,
) -> Rendering:
    """Draw meshes over black or over a copy of `background`. Near meshes first is quickest."""
    light = light or Light()
    view = np.eye(4) if T_camera_world is None else np.asarray(T_camera_world, float)
    lamps = light.lamps @ view[:3, :3].T
    if background is not None and background.shape != (*size, 3):
        raise ValueError(f"the background has shape {background.shape}, not {(*size, 3)}")
    colour = np.zeros((*size, 3), np.uint8) if background is None else background.copy()
    out = Rendering(colour, np.full(size, np.inf, np.float32), np.zeros(size, np.int16))
    K = _plain(K)
    for mesh in meshes:
        T = view if mesh.T_world_mesh is None else view @ mesh.T_world_mesh
        faces, colours = _plain(mesh.faces, np.int64), _plain(mesh.colours).reshape(-1, 3)
        rays, lit = _shade(_plain(mesh.vertices), faces, colours, _plain(T), K, float(light.ambient), lamps)
        uv, texture = (_NO_UV, _NO_TEXTURE) if mesh.texture is None else (_plain(mesh.uv), mesh.texture)
        if len(texture) and uv.shape != (len(rays), 2):
            raise ValueError("a textured mesh needs one uv pair for each vertex")
        _draw(rays, faces, lit, uv, texture, mesh.object_id, *out)
    return out


def _plain(array: object, dtype: type = np.float64) -> ndarray:
    """One type and layout, so that each kernel is compiled once."""
    return np.ascontiguousarray(array, dtype)


@njit(cache=True, nogil=True, boundscheck=True)
def _shade(
    vertices: ndarray, faces: ndarray, colours: ndarray, T: ndarray, K: ndarray, ambient: float, lamps: ndarray
) -> tuple[ndarray, ndarray]:
    """Each vertex as (x·z, y·z, z) in pixels, and its lit colour from 0 to 255. Checks the faces' indices."""
    count = len(vertices)
    points, normals = np.empty((count, 3)), np.zeros((count, 3))
    for v in range(count):
        for i in range(3):
            points[v, i] = T[i, 0] * vertices[v, 0] + T[i, 1] * vertices[v, 1] + T[i, 2] * vertices[v, 2]
            points[v, i] += T[i, 3]
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            normal = (points[b, j] - points[a, j]) * (points[c, k] - points[a, k])
            normal -= (points[b, k] - points[a, k]) * (points[c, j] - points[a, j])
            normals[a, i] += normal
            normals[b, i] += normal
            normals[c, i] += normal
    rays, lit = np.empty((count, 3)), np.empty((count, 3))
    for v in range(count):
        x, y, z = normals[v, 0], normals[v, 1], normals[v, 2]
        length, brightness = np.sqrt(x * x + y * y + z * z) + 1e-30, ambient
        for n in range(len(lamps)):
            brightness += max(0.0, (x * lamps[n, 0] + y * lamps[n, 1] + z * lamps[n, 2]) / length)
        for i in range(3):
            lit[v, i] = 255 * brightness * colours[v if len(colours) > 1 else 0, i]
            rays[v, i] = K[i, 0] * points[v, 0] + K[i, 1] * points[v, 1] + K[i, 2] * points[v, 2]
    return rays, lit


@njit(inline="always")
def _edge(rays: ndarray, a: int, b: int) -> tuple[float, float, float]:
    """The line through two vertices: e[0]·x + e[1]·y + e[2] is positive on the triangle's side."""
    return (
        rays[b, 1] * rays[a, 2] - rays[b, 2] * rays[a, 1],
        rays[b, 2] * rays[a, 0] - rays[b, 0] * rays[a, 2],
        rays[b, 0] * rays[a, 1] - rays[b, 1] * rays[a, 0],
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _draw(
    rays: ndarray,
    faces: ndarray,
    lit: ndarray,
    uv: ndarray,
    texture: ndarray,
    object_id: int,
    colour: ndarray,
    depth: ndarray,
    ids: ndarray,
) -> None:
    height, width = depth.shape
    rows, columns = texture.shape[:2]
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        ea, eb, ec = _edge(rays, b, c), _edge(rays, c, a), _edge(rays, a, b)
        volume = ea[0] * rays[a, 0] + ea[1] * rays[a, 1] + ea[2] * rays[a, 2]
        if not 0 < volume < np.inf or max(rays[a, 2], rays[b, 2], rays[c, 2]) < NEAR:
            continue
        top, bottom = 0.0, height - 1.0
        if min(rays[a, 2], rays[b, 2], rays[c, 2]) > 0:
            ya, yb, yc = rays[a, 1] / rays[a, 2], rays[b, 1] / rays[b, 2], rays[c, 1] / rays[c, 2]
            top, bottom = max(top, min(ya, yb, yc, height)), min(bottom, max(ya, yb, yc, -1.0))
        for y in range(int(np.ceil(top)), int(np.floor(bottom)) + 1):
            ra, rb, rc = ea[1] * y + ea[2], eb[1] * y + eb[2], ec[1] * y + ec[2]
            left, right = 0.0, width - 1.0
            for slope, offset in ((ea[0], ra), (eb[0], rb), (ec[0], rc)):
                if slope > 0:
                    left = max(left, -offset / slope)
                elif slope < 0:
                    right = min(right, -offset / slope)
                elif offset < 0:
                    right = -1.0
            if not left <= right:
                continue
            for x in range(int(np.ceil(left)), int(right) + 1):
                wa, wb, wc = ea[0] * x + ra, eb[0] * x + rb, ec[0] * x + rc
                scale = 1 / (wa + wb + wc)
                z = volume * scale
                if not NEAR <= z < depth[y, x]:
                    continue
                depth[y, x], ids[y, x] = z, object_id
                wa, wb, wc = wa * scale, wb * scale, wc * scale
                row = column = 0
                if rows:
                    u = wa * uv[a, 0] + wb * uv[b, 0] + wc * uv[c, 0]
                    v = wa * uv[a, 1] + wb * uv[b, 1] + wc * uv[c, 1]
                    row = max(0, min(int((v - np.floor(v)) * rows), rows - 1))
                    column = max(0, min(int((u - np.floor(u)) * columns), columns - 1))
                for i in range(3):
                    value = wa * lit[a, i] + wb * lit[b, i] + wc * lit[c, i]
                    if rows:
                        value *= texture[row, column, i] * (1 / 255)
                    colour[y, x, i] = np.int32(min(value + 0.5, 255.0))
