"""What an action is about, beside its point: where the thing goes, how large it is, and which way is up.

These mean the same in the simulator and in a real picture.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.typing import ArrayLike

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.geometry import unit
from handcast.models.inputs.base import Input, always
from handcast.models.inputs.point import check_point, homogeneous

# Metres.
_LARGEST = 2.0


def size_of(surface: Float[ndarray, "n 3"], T_world_camera: Float[ndarray, "4 4"]) -> Float[ndarray, "2"]:
    """The width and height of a box around it, as a camera sees it."""
    return np.ptp(surface[:, :3] @ T_world_camera[:3, :2], axis=0).clip(0.005)


def direction(vector: ArrayLike) -> Float[ndarray, "4"]:
    return np.append(unit(np.asarray(vector, float)), 0).astype(np.float32)


def _size_at(episode: Episode, frame: int) -> ndarray | None:
    surface = episode.object_at(frame)
    return None if surface is None else size_of(surface, episode.T_world_camera[frame])


def _check_size(size: ArrayLike, past: Episode) -> None:
    size = np.asarray(size, float)
    if size.shape != (2,) or not ((size > 0) & (size < _LARGEST)).all():
        raise HandcastError(f"size is {size.tolist()}; give the thing's width and height, in metres")


def _check_up(up: ArrayLike, past: Episode) -> None:
    up = np.asarray(up, float)
    if up.shape != (3,) or not 0 < np.linalg.norm(up) < np.inf:
        raise HandcastError(f"up is {up.tolist()}; give a direction in the episode's world, such as [0, 0, 1]")


DESTINATION = Input(
    "a destination",
    read=lambda episode, frame: episode.destination,
    to_array=homogeneous,
    check=lambda point, past: check_point(point, past, "destination"),
    geometric=True,
    outlasts=always,
    for_actor=True,
)
SIZE = Input(
    "a size", None, _size_at, lambda size: np.asarray(size, np.float32), _check_size, outlasts=always, for_actor=True
)
UP = Input(
    "up", None, lambda episode, frame: episode.up, direction, _check_up, geometric=True, outlasts=always, for_actor=True
)
