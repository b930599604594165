"""What the networks take: observations and futures, batched, in the frame of the last observed camera."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from math import isqrt
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from torch import Tensor

from handcast.data import Episode
from handcast.geometry import invert, resize_intrinsics, transform_points, unproject
from handcast.geometry.cameras import Intrinsics, Size, guess_intrinsics
from handcast.models.motion.config import MotionConfig

T = TypeVar("T")
# Which hands take part, as classes.
HAND_CHOICES = {"left": (True, False), "right": (False, True), "both": (True, True)}


class Track(NamedTuple):
    """Hands and a camera over some frames."""

    joints: Float[ndarray, "T 2 21 3"]
    valid: Bool[ndarray, "T 2"]
    camera: Float[ndarray, "T 4 4"]

    @staticmethod
    def observed(episode: Episode, now: int, fps: float, config: MotionConfig) -> "Track":
        """The history that a model may see at frame `now`, read at `fps`."""
        past = episode.around(now, range(1 - config.history, 1), fps)
        return Track(*past.observed, past.T_world_camera)

    def moved(self, T: Float[ndarray, "4 4"]) -> "Track":
        return Track(transform_points(T, self.joints), self.valid, T @ self.camera)


class View(NamedTuple):
    """A picture's features (a pooled vector, then a square of patches), and its camera."""

    features: Float[ndarray, "tokens width"]
    intrinsics: Intrinsics | None
    size: Size

    def rays(self) -> Float[ndarray, "patches 2"]:
        """The direction (x/z, y/z) of each patch's centre."""
        side = isqrt(len(self.features) - 1)
        K = guess_intrinsics(self.size) if self.intrinsics is None else self.intrinsics
        centres = np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1).reshape(-1, 2)
        return unproject(resize_intrinsics(K, self.size, (side, side)), centres)[:, :2]


@dataclass(frozen=True)
class Query:
    """One observation, before batching."""

    past: Track
    text: Float[ndarray, " width"] | None = None
    image: View | None = None
    goal: View | None = None
    point: Float[ndarray, "3"] | None = None

    def in_camera(self) -> "Query":
        """The same query in the frame of its last camera."""
        T = invert(self.past.camera[-1].astype(float))
        return replace(self, past=self.past.moved(T), point=_moved(T, self.point))


@dataclass(frozen=True)
class Sparse:
    """Values for those rows of a batch that have them."""

    present: Bool[Tensor, " batch"]
    values: Float[Tensor, "n ..."]

    @staticmethod
    def of(items: Sequence[ndarray | None]) -> "Sparse | None":
        if not (given := [item for item in items if item is not None]):
            return None
        return Sparse(torch.tensor([item is not None for item in items]), stacked(given))

    def spread(self, values: Tensor, absent: Tensor | float = 0.0) -> Tensor:
        """A whole batch, from something computed for the rows that are present."""
        whole = values.new_zeros(len(self.present), *values.shape[1:]) + absent
        return whole.index_put((self.present,), values.to(whole))


@dataclass(frozen=True)
class Views:
    features: Sparse
    rays: Float[Tensor, "n patches 2"]

    @staticmethod
    def of(views: Sequence[View | None]) -> "Views | None":
        features = Sparse.of([view and view.features for view in views])
        return Views(features, stacked([view.rays() for view in views if view])) if features else None


@dataclass(frozen=True)
class Tracks:
    joints: Float[Tensor, "batch T 2 21 3"]
    valid: Bool[Tensor, "batch T 2"]
    camera: Float[Tensor, "batch T 4 4"]

    @staticmethod
    def of(tracks: Sequence[Track]) -> "Tracks":
        return Tracks(*(stacked(values) for values in zip(*tracks, strict=True)))


@dataclass(frozen=True)
class Observation:
    past: Tracks
    text: Sparse | None
    image: Views | None
    goal: Views | None
    point: Sparse | None

    @staticmethod
    def of(queries: Sequence[Query]) -> "Observation":
        return Observation(
            Tracks.of([query.past for query in queries]),
            Sparse.of([query.text for query in queries]),
            Views.of([query.image for query in queries]),
            Views.of([query.goal for query in queries]),
            Sparse.of([query.point for query in queries]),
        )


@dataclass(frozen=True)
class Example:
    """One observation with its true future, before batching."""

    query: Query
    future: Track
    # Whether the camera's translation, and its rotation, are known.
    camera_known: Bool[ndarray, "T 2"]
    contacts: Float[ndarray, "T 2 vertices"] | None = None
    # The true contact point, whether or not the query holds it.
    point: Float[ndarray, "3"] | None = None
    vlm: Float[ndarray, "tokens width"] | None = None

    @staticmethod
    def of(query: Query, episode: Episode, now: int, fps: float, config: MotionConfig) -> "Example":
        """A query with the future that follows frame `now` of an episode, read at `fps`."""
        frames = range(1, config.horizon + 1)
        future = episode.around(now, frames, fps)
        recorded = now + np.array(frames) * episode.fps / fps < len(episode) - 0.9
        return Example(
            query,
            Track(future.joints, future.valid, future.T_world_camera),
            recorded[:, None] & [episode.camera_translation_known, True],
            future.contacts_for(config.hand_model),
            episode.point_after(now),
        )

    def in_camera(self) -> "Example":
        T = invert(self.query.past.camera[-1].astype(float))
        return replace(self, query=self.query.in_camera(), future=self.future.moved(T), point=_moved(T, self.point))


@dataclass(frozen=True)
class Batch:
    observation: Observation
    future: Tracks
    camera_known: Bool[Tensor, "batch T 2"]
    contacts: Sparse | None
    point: Sparse | None
    # Padded with zeros to the longest.
    vlm: Sparse | None

    @staticmethod
    def of(examples: Sequence[Example]) -> "Batch":
        longest = max(0 if e.vlm is None else len(e.vlm) for e in examples)
        return Batch(
            Observation.of([e.query for e in examples]),
            Tracks.of([e.future for e in examples]),
            stacked([e.camera_known for e in examples]),
            Sparse.of([e.contacts for e in examples]),
            Sparse.of([e.point for e in examples]),
            Sparse.of(
                [e.vlm if e.vlm is None else np.pad(e.vlm, ((0, longest - len(e.vlm)), (0, 0))) for e in examples]
            ),
        )


def stacked(arrays: Sequence[ndarray]) -> Tensor:
    """One tensor: boolean if the arrays are, else float32."""
    tensor = torch.from_numpy(np.stack(arrays))
    return tensor if tensor.dtype == torch.bool else tensor.float()


def map_tensors(batch: T, function: Callable[[Tensor], Any]) -> T:
    """Apply a function to every tensor in nested dataclasses."""
    if isinstance(batch, Tensor):
        return function(batch)
    if not is_dataclass(batch) or isinstance(batch, type):
        return batch
    return replace(batch, **{f.name: map_tensors(getattr(batch, f.name), function) for f in fields(batch)})


def _moved(T: ndarray, point: ndarray | None) -> ndarray | None:
    return None if point is None else transform_points(T, point[None])[0]
