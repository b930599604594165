"""What the networks take: observations and futures, batched, in the frame of the last observed camera."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isqrt
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from torch import Tensor

from handcast.data import Episode
from handcast.geometry import invert, resize_intrinsics, transform_points, unproject
from handcast.geometry.cameras import Intrinsics, Size, guess_intrinsics
from handcast.models.batching import Track, map_tensors, stacked
from handcast.models.motion.config import MotionConfig

# Which hands take part, as classes.
HAND_CHOICES = {"left": (True, False), "right": (False, True), "both": (True, True)}


class View(NamedTuple):
    """A picture's features (a pooled vector, then a square of patches), and its camera."""

    features: Float[ndarray, "tokens width"]
    intrinsics: Intrinsics | None
    size: Size

    @staticmethod
    def pooled(vector: Float[ndarray, " width"]) -> "View":
        """For features that came without patches: the same in each quarter of the picture."""
        return View(np.tile(vector, (5, 1)), None, (2, 2))

    def rays(self) -> Float[ndarray, "patches 2"]:
        """The direction (x/z, y/z) of each patch's centre."""
        side = isqrt(len(self.features) - 1)
        K = guess_intrinsics(self.size) if self.intrinsics is None else self.intrinsics
        centres = np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1).reshape(-1, 2)
        rays = unproject(resize_intrinsics(K, self.size, (side, side)), centres)
        return rays[:, :2] / rays[:, 2:].clip(0.1)


@dataclass(frozen=True)
class Query:
    """One observation, before batching."""

    past: Track
    text: Float[ndarray, " width"] | None = None
    image: View | None = None
    goal: View | None = None
    point: Float[ndarray, "3"] | None = None
    object_points: Float[ndarray, "128 3"] | None = None

    def in_camera(self) -> "Query":
        """The same query in the frame of its last camera."""
        T = invert(self.past.camera[-1].astype(float))
        return replace(
            self, past=self.past.moved(T), point=_moved(T, self.point), object_points=_moved(T, self.object_points)
        )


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

    def take(self, whole: Tensor) -> Tensor:
        """The rows of a whole batch that go with the values."""
        return whole if len(self.values) == len(whole) else whole[self.present]

    def spread(self, values: Tensor) -> Tensor:
        """A whole batch, from something computed for the rows that are present."""
        if len(values) == len(self.present):
            return values
        whole = values.new_zeros(len(self.present), *values.shape[1:])
        return whole.index_put((self.present,), values.to(whole))


class Flagged(Sparse):
    """With values for every row, even one that is not present: the shapes in an exported graph cannot vary."""

    def spread(self, values: Tensor) -> Tensor:
        return values * self.present.reshape(-1, *[1] * (values.ndim - 1))


@dataclass(frozen=True)
class Views:
    features: Sparse
    rays: Float[Tensor, "n patches 2"]

    @staticmethod
    def of(views: Sequence[View | None]) -> "Views | None":
        features = Sparse.of([view and view.features for view in views])
        return Views(features, stacked([view.rays() for view in views if view])) if features else None

    def patches_from(self, direction: Float[Tensor, "n 1 2"]) -> Float[Tensor, "n patches"]:
        """The squared distance of each patch from a ray, in patches."""
        pitch = (self.rays[:, -1:] - self.rays[:, :1]) / (self.rays.shape[1] ** 0.5 - 1)
        return ((self.rays - direction) / pitch).square().sum(-1)


class Tracks(NamedTuple):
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
    object_points: Sparse | None

    @staticmethod
    def of(queries: Sequence[Query]) -> "Observation":
        return Observation(
            Tracks.of([query.past for query in queries]),
            Sparse.of([query.text for query in queries]),
            Views.of([query.image for query in queries]),
            Views.of([query.goal for query in queries]),
            Sparse.of([query.point for query in queries]),
            Sparse.of([query.object_points for query in queries]),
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
            Track.of(future),
            recorded[:, None] & [episode.camera_translation_known, True],
            future.contacts_for(config.contact_mesh),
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

    def first(self, rows: int) -> "Batch":
        """The futures of the first rows. The observation stays whole."""

        def cut(sparse: Sparse | None) -> Sparse | None:
            count = 0 if sparse is None else int(sparse.present[:rows].sum())
            return Sparse(sparse.present[:rows], sparse.values[:count]) if sparse and count else None

        future = map_tensors(self.future, lambda tensor: tensor[:rows])
        return Batch(
            self.observation, future, self.camera_known[:rows], cut(self.contacts), cut(self.point), cut(self.vlm)
        )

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


def _moved(T: ndarray, points: ndarray | None) -> ndarray | None:
    return None if points is None else transform_points(T, points.reshape(-1, 3)).reshape(points.shape)
