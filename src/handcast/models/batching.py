"""What both models batch. A row is a pytree of arrays, and a batch is the same pytree of tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from handcast.data import Episode
from handcast.geometry import transform_points

T = TypeVar("T")
# NumPy's in a row, and torch's in a batch.
Array = Any
# By name. Training adds them up.
Losses = dict[str, Tensor]


class Track(NamedTuple):
    """Hands and a camera over some frames."""

    joints: Float[Array, "*batch T 2 21 3"]
    valid: Bool[Array, "*batch T 2"]
    camera: Float[Array, "*batch T 4 4"]

    @staticmethod
    def of(episode: Episode, causal: bool = False) -> "Track":
        """If `causal`, as a tracker knew them at the time, and placed to end at the episode's last camera."""
        if causal:
            return Track(*episode.observed, episode.observed_cameras)
        return Track(episode.joints, episode.valid, episode.T_world_camera)

    @staticmethod
    def observed(episode: Episode, now: float, fps: float, frames: int) -> "Track":
        """The history that a model may see at frame `now`, read at `fps`."""
        if fps == episode.fps and now == int(now) and now + 1 >= frames:
            window = slice(int(now) + 1 - frames, int(now) + 1)
            if episode.causal_T_world_camera is None:  # Slicing the arrays alone is quicker.
                return Track.of(episode, causal=True).at(window)
            return Track.of(episode[window], causal=True)
        return Track.of(episode.around(now, range(1 - frames, 1), fps), causal=True)

    @staticmethod
    def joined(tracks: Sequence["Track"]) -> "Track":
        return Track(*map(np.concatenate, zip(*tracks, strict=True)))

    def at(self, frames: slice | ndarray) -> "Track":
        return Track(*(values[frames] for values in self))

    def moved(self, T: Float[Array, "4 4"]) -> "Track":
        return Track(transform_points(T, self.joints), self.valid, T @ self.camera)


def collate(rows: Sequence[T]) -> T:
    """Rows as one batch. What only some rows have is zeros in the others, and a shorter array is padded with zeros."""

    def stack(*leaves: Any) -> Any:
        if isinstance(leaves[0], dict):
            return {key: stack(*(leaf.get(key) for leaf in leaves)) for key in sorted(set().union(*leaves))}
        if not (given := [np.asarray(leaf) for leaf in leaves if leaf is not None]):
            return None
        whole = np.zeros((len(leaves), *max(array.shape for array in given)), np.result_type(*given))
        for row, leaf in enumerate(leaves):
            if leaf is not None:
                corner: Any = (row, *map(slice, np.shape(leaf)))
                whole[corner] = leaf
        # Features stay in float16 until they are read.
        return torch.from_numpy(whole if whole.dtype in (bool, np.float16) else whole.astype(np.float32, copy=False))

    return tree_map(stack, *rows, is_leaf=lambda node: isinstance(node, dict))


def stacked(arrays: Sequence[ndarray]) -> Tensor:
    return torch.as_tensor(collate(arrays))


def to_device(batch: T, device: torch.device | str) -> T:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), batch)


def rows_of(batch: T, rows: slice | Tensor) -> T:
    return tree_map_only(Tensor, lambda tensor: tensor[rows], batch)


def masked_mean(values: Tensor, weights: Tensor) -> Float[Tensor, ""]:
    """A weight of 0 masks an entry."""
    weights = weights.expand_as(values)
    return (values * weights).sum() / weights.sum().clamp_min(1e-8)


def is_present(values: Float[Tensor, "batch ... width"]) -> Bool[Tensor, " batch"]:
    """Which rows have an optional array. Its first vector is never all zeros."""
    return values.reshape(values.shape[0], -1, values.shape[-1])[:, 0].abs().amax(-1) > 0


def where_present(present: Bool[Tensor, " batch"], function: Callable[..., T], *arguments: Tensor) -> T:
    """A function's result for some rows, and zeros for the others."""
    if torch.compiler.is_exporting():  # The shapes in a graph cannot vary.
        return tree_map_only(Tensor, lambda x: x * present.reshape(-1, *[1] * (x.ndim - 1)), function(*arguments))
    if present.all():
        return function(*arguments)
    result = function(*rows_of(arguments, present))
    return tree_map_only(Tensor, lambda x: x.new_zeros(len(present), *x.shape[1:]).index_put((present,), x), result)
