"""What a network takes: the observed part of a clip."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray
from torch import Tensor

from handcast.data import Episode
from handcast.geometry import invert, project, transform_points
from handcast.geometry.cameras import Intrinsics, Size
from handcast.models.batching import Track
from handcast.models.world_base.actions import Layout
from handcast.models.world_base.config import ConditionMask

Pictures = UInt8[ndarray, "T height width 3"]
Latents = Float[Tensor, "channels frames rows columns"]


class Handled(NamedTuple):
    """The thing that a motion moves. Its first pose is that of the last observed picture."""

    # Left, top, right and bottom, in that picture's pixels.
    box: Float[ndarray, "4"]
    poses: Float[ndarray, "T 4 4"]
    # In its own frame.
    points: Float[ndarray, "n 3"]

    @property
    def has_surface(self) -> bool:
        """Whether its points are more than the corners of a box that was guessed."""
        return len(self.points) > 8

    @staticmethod
    def of(episode: Episode, frames: ndarray, K: Intrinsics, size: Size) -> "Handled | None":
        """Over some frames of an episode, if it has a thing that is in view in the first."""
        if episode.object_points is None or episode.T_world_object is None:
            return None
        poses, points = episode.T_world_object[frames], episode.object_points
        outline = transform_points(invert(episode.T_world_camera[frames[0]]) @ poses[0], points)
        return Handled.around(outline, poses, points, K, size)

    @staticmethod
    def around(
        outline: Float[ndarray, "m 3"], poses: ndarray, points: ndarray, K: Intrinsics, size: Size
    ) -> "Handled | None":
        """With the box of some points in the camera, if that is in view."""
        if outline[:, 2].min() <= 0:
            return None
        pixels = project(K, outline).clip(0, np.array(size[::-1]) - 1)
        box = np.concatenate([pixels.min(0), pixels.max(0)])
        return Handled(box, poses, points) if np.ptp(pixels, axis=0).min() >= 1 else None


class Clip(NamedTuple):
    """One clip before batching. Nothing in it but `rgb` lasts longer than the observed actions."""

    rgb: Latents
    hands: Latents
    track: Track
    layout: Layout
    text: Float[ndarray, "words width"]
    # For pictures of the model's size.
    intrinsics: Intrinsics
    thing: Handled | None = None


class Clips(NamedTuple):
    """A batch. The network reads no more frames of these than `mask` says."""

    mask: ConditionMask
    rgb: Float[Tensor, "batch channels frames rows columns"]
    hands: Float[Tensor, "batch channels hand_frames rows columns"]
    actions: Float[Tensor, "batch T 138"]
    text: Float[Tensor, "batch words width"]
    # What an architecture's processor adds for its network.
    extras: Any = None
    # Observed tokens that are masked all the same: patches of the pictures, and the actions of whole latent frames.
    hidden_patches: Bool[Tensor, "batch frames patch_rows patch_columns"] | None = None
    hidden_frames: Bool[Tensor, "batch frames"] | None = None


class Problem(NamedTuple):
    """Clips, and the true future of what is to be learned from them."""

    clips: Clips
    video: Float[Tensor, "batch channels frames rows columns"] | None
    actions: Float[Tensor, "batch T 138"]
    # Zero wherever an action is observed, or not known.
    action_weights: Float[Tensor, "batch T 138"]
