"""What a network takes, and learns from. Each type is a pytree that holds one row or, through `collate`, a batch."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from handcast.data import Episode
from handcast.geometry import invert
from handcast.models.batching import Array, Track
from handcast.models.inputs import INPUTS
from handcast.models.inputs.point import homogeneous
from handcast.models.inputs.progress import true_schedule
from handcast.models.motion_base.config import MotionConfig


class Observation(NamedTuple):
    past: Track
    # The optional inputs, by name. In a batch, a row that lacks one has zeros.
    inputs: dict[str, Array]

    def mapped(self, past: Track, matrix: Float[Array, "4 4"]) -> "Observation":
        """With another past, and its geometric inputs multiplied by a matrix."""
        geometric = (name for name, kind in INPUTS.items() if kind.geometric and name in self.inputs)
        return Observation(past, self.inputs | {name: self.inputs[name] @ matrix.T for name in geometric})

    def moved(self, T: Float[Array, "4 4"]) -> "Observation":
        return self.mapped(self.past.moved(T), T)

    def without(self, *names: str) -> "Observation":
        """Less some inputs, and the arrays that go with them."""
        inputs = {key: array for key, array in self.inputs.items() if key.removesuffix("_rays") not in names}
        return Observation(self.past, inputs)

    def in_camera(self) -> "Observation":
        """A row, in the frame of its last camera."""
        return self.moved(invert(self.past.camera[-1].astype(float)))


class Example(NamedTuple):
    """An observation with its true future."""

    observation: Observation
    future: Track
    # Whether the camera's translation, and its rotation, are known.
    camera_known: Bool[Array, "*batch T 2"]
    has_contacts: Bool[Array, " *batch"] = False
    contacts: Float[Array, "*batch T 2 vertices"] | None = None
    # The true contact point and a 1, whether or not the observation holds it.
    point: Float[Array, "*batch 4"] | None = None
    # The VLM's states for the last observed picture.
    vlm: Float[Array, "*batch tokens width"] | None = None
    # The true schedule, as far as the episode tells it.
    schedule: Float[Array, "*batch 2 6"] | None = None

    @staticmethod
    def of(episode: Episode, now: int, fps: float, config: MotionConfig) -> "Example":
        """The hands around frame `now` of an episode, read at `fps`, with no optional input."""
        frames = range(1, config.horizon + 1)
        future, point = episode.around(now, frames, fps), episode.point_after(now)
        recorded = now + np.array(frames) * episode.fps / fps < len(episode) - 0.9
        lost = np.zeros(len(future), bool) if future.camera_lost is None else future.camera_lost
        recorded &= ~np.logical_or.accumulate(lost)
        contacts = future.contacts_for(config.contact_mesh)
        return Example(
            Observation(Track.observed(episode, now, fps, config.history), {}),
            Track.of(future),
            recorded[:, None] & [episode.camera_translation_known, True],
            contacts is not None,
            contacts,
            None if point is None else homogeneous(point),
            schedule=true_schedule(episode, now, fps),
        )

    def mapped(self, past: Track, future: Track, matrix: Float[Array, "4 4"]) -> "Example":
        """With other tracks, and every point multiplied by a matrix."""
        point = None if self.point is None else self.point @ matrix.T
        return self._replace(observation=self.observation.mapped(past, matrix), future=future, point=point)

    def in_camera(self) -> "Example":
        past = self.observation.past
        T = invert(past.camera[-1].astype(float))
        return self.mapped(past.moved(T), self.future.moved(T), T)
