"""What both models batch: tracks of hands and a camera, and nested dataclasses of tensors."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from torch import Tensor

from handcast.data import Episode
from handcast.geometry import transform_points

T = TypeVar("T")


class Track(NamedTuple):
    """Hands and a camera over some frames."""

    joints: Float[ndarray, "T 2 21 3"]
    valid: Bool[ndarray, "T 2"]
    camera: Float[ndarray, "T 4 4"]

    @staticmethod
    def of(episode: Episode, causal: bool = False) -> "Track":
        """If `causal`, the hands as a tracker knew them at the time."""
        joints, valid = episode.observed if causal else (episode.joints, episode.valid)
        return Track(joints, valid, episode.T_world_camera)

    @staticmethod
    def observed(episode: Episode, now: float, fps: float, frames: int) -> "Track":
        """The history that a model may see at frame `now`, read at `fps`."""
        if fps == episode.fps and now == int(now) and now + 1 >= frames:
            return Track.of(episode, causal=True).at(slice(int(now) + 1 - frames, int(now) + 1))
        return Track.of(episode.around(now, range(1 - frames, 1), fps), causal=True)

    @staticmethod
    def joined(tracks: Sequence["Track"]) -> "Track":
        return Track(*map(np.concatenate, zip(*tracks, strict=True)))

    def at(self, frames: slice | ndarray) -> "Track":
        return Track(*(values[frames] for values in self))

    def moved(self, T: Float[ndarray, "4 4"]) -> "Track":
        return Track(transform_points(T, self.joints), self.valid, T @ self.camera)


def stacked(arrays: Sequence[ndarray]) -> Tensor:
    """One tensor: boolean if the arrays are, else float32."""
    tensor = torch.from_numpy(np.stack(arrays))
    return tensor if tensor.dtype == torch.bool else tensor.float()


def map_tensors(batch: T, function: Callable[[Tensor], Any]) -> T:
    """Apply a function to every tensor in nested lists, dataclasses and named tuples."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, list):
        return [map_tensors(item, function) for item in batch]  # type: ignore[return-value]
    if isinstance(batch, tuple) and hasattr(batch, "_make"):
        return batch._make(map_tensors(value, function) for value in batch)
    if not is_dataclass(batch) or isinstance(batch, type):
        return batch
    return replace(batch, **{f.name: map_tensors(getattr(batch, f.name), function) for f in fields(batch)})
