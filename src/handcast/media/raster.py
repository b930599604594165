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
        a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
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


# Coefficients of x, y and 1.
_Plane = tuple[float, float, float]


@njit(inline="always")
def _edge(a: _Plane, b: _Plane) -> _Plane:
    """The line through two vertices, positive on the triangle's side."""
    return b[1] * a[2] - b[2] * a[1], b[2] * a[0] - b[0] * a[2], b[0] * a[1] - b[1] * a[0]


@njit(inline="always")
def _blend(edges: tuple[_Plane, _Plane, _Plane], a: float, b: float, c: float) -> _Plane:
    """A value at each corner as a plane over the picture, still to be divided by the blend of ones."""
    ea, eb, ec = edges
    return a * ea[0] + b * eb[0] + c * ec[0], a * ea[1] + b * eb[1] + c * ec[1], a * ea[2] + b * eb[2] + c * ec[2]


@njit(inline="always")
def _at(plane: _Plane, x: float, y: float) -> float:
    return plane[0] * x + (plane[1] * y + plane[2])


@njit(inline="always", error_model="numpy")
def _span(edges: tuple[_Plane, _Plane, _Plane], y: float, width: int) -> tuple[np.uint64, np.uint64]:
    """The pixels of a row that lie inside all three edges."""
    left, right = 0.0, width - 1.0
    for edge in edges:
        offset = edge[1] * y + edge[2]
        if edge[0] > 0:
            left = max(left, -offset / edge[0])
        elif edge[0] < 0:
            right = min(right, -offset / edge[0])
        elif offset < 0:
            right = -1.0
    if not left <= right:
        return np.uint64(0), np.uint64(0)
    return np.uint64(int(np.ceil(left))), np.uint64(int(right) + 1)


@njit(inline="always")
def _texel(coordinate: float, count: int) -> np.uint64:
    return min(np.uint64(int((coordinate - np.floor(coordinate)) * count)), np.uint64(count - 1))


# Indices are unsigned so that Numba adds no test for negative ones.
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
        a, b, c = np.uint64(faces[f, 0]), np.uint64(faces[f, 1]), np.uint64(faces[f, 2])
        pa = rays[a, 0], rays[a, 1], rays[a, 2]
        pb = rays[b, 0], rays[b, 1], rays[b, 2]
        pc = rays[c, 0], rays[c, 1], rays[c, 2]
        edges = _edge(pb, pc), _edge(pc, pa), _edge(pa, pb)
        volume = edges[0][0] * pa[0] + edges[0][1] * pa[1] + edges[0][2] * pa[2]
        if not 0 < volume < np.inf or max(pa[2], pb[2], pc[2]) < NEAR:
            continue
        top, bottom = 0.0, height - 1.0
        if min(pa[2], pb[2], pc[2]) > 0:
            ya, yb, yc = pa[1] / pa[2], pb[1] / pb[2], pc[1] / pc[2]
            top, bottom = max(top, min(ya, yb, yc, height)), min(bottom, max(ya, yb, yc, -1.0))
            xa, xb, xc = pa[0] / pa[2], pb[0] / pb[2], pc[0] / pc[2]
            # In a small picture, most triangles fall between the pixels.
            if np.ceil(top) > bottom or np.ceil(max(min(xa, xb, xc), 0.0)) > min(max(xa, xb, xc), width - 1.0):
                continue
        ones = u = v = _blend(edges, 1.0, 1.0, 1.0)
        reds = _blend(edges, lit[a, 0], lit[b, 0], lit[c, 0])
        greens = _blend(edges, lit[a, 1], lit[b, 1], lit[c, 1])
        blues = _blend(edges, lit[a, 2], lit[b, 2], lit[c, 2])
        if rows:
            u, v = _blend(edges, uv[a, 0], uv[b, 0], uv[c, 0]), _blend(edges, uv[a, 1], uv[b, 1], uv[c, 1])
        for line in range(int(np.ceil(top)), int(np.floor(bottom)) + 1):
            y, fy = np.uint64(line), float(line)
            start, stop = _span(edges, fy, width)
            for x in range(start, stop):
                fx = float(np.int64(x))
                # The depth is volume / total; hidden pixels are spared the division.
                total = _at(ones, fx, fy)
                if not NEAR * total <= volume < depth[y, x] * total:
                    continue
                scale = 1 / total
                depth[y, x], ids[y, x] = volume * scale, object_id
                red = green = blue = scale
                if rows:
                    row, column = _texel(_at(v, fx, fy) * scale, rows), _texel(_at(u, fx, fy) * scale, columns)
                    scale *= 1 / 255
                    red = scale * texture[row, column, 0]
                    green = scale * texture[row, column, 1]
                    blue = scale * texture[row, column, 2]
                colour[y, x, 0] = np.int32(min(red * _at(reds, fx, fy) + 0.5, 255.0))
                colour[y, x, 1] = np.int32(min(green * _at(greens, fx, fy) + 0.5, 255.0))
                colour[y, x, 2] = np.int32(min(blue * _at(blues, fx, fy) + 0.5, 255.0))
