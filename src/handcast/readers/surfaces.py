"""An object's surface, from a mesh or a point cloud."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from handcast.errors import HandcastError, parsing
from handcast.files import PathLike, require_file
from handcast.tables import read_text

SURFACE_SUFFIXES = ".ply", ".obj", ".stl", ".off", ".glb", ".xyz", ".npy"
_MOST_MEGABYTES, _SAMPLES = 256, 2048


def read_surface(path: PathLike) -> Float[np.ndarray, "n 3"]:
    """A cloud's points, or points spread evenly over a mesh, in the file's own frame and units."""
    path = require_file(path)
    if path.suffix.lower() not in SURFACE_SUFFIXES:
        raise HandcastError(f"{path} is not a mesh or a point cloud; give a {', '.join(SURFACE_SUFFIXES)} file")
    if path.stat().st_size > _MOST_MEGABYTES * 2**20:
        raise HandcastError(f"{path} is over the limit of {_MOST_MEGABYTES} MiB; thin it out")
    with parsing(path, "a mesh or a point cloud", EOFError, NotImplementedError, ImportError, UnboundLocalError):
        points = np.asarray(_points(path), float)
    if points.ndim != 2 or points.shape[1] != 3:
        raise HandcastError(f"{path} holds an array of shape {points.shape}; give n×3 points")
    # Depth cameras mark what they could not measure as NaN.
    if not len(points := points[np.isfinite(points).all(1)]):
        raise HandcastError(f"{path} holds no points; export the object again")
    return points


def _points(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r", allow_pickle=False)
    if path.suffix.lower() == ".xyz":
        return np.loadtxt(read_text(path).splitlines(), usecols=(0, 1, 2), ndmin=2)
    import trimesh

    with path.open("rb") as file:
        parts: list[Any] = trimesh.load_scene(file, path.suffix.lower()[1:], process=False, skip_materials=True).dump()
    if meshes := [part for part in parts if isinstance(part, trimesh.Trimesh) and part.area > 0]:
        return trimesh.sample.sample_surface(trimesh.util.concatenate(meshes), _SAMPLES, seed=0)[0]
    return np.concatenate([np.zeros((0, 3)), *(part.vertices for part in parts)])
