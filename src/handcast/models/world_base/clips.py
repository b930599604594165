"""What a network takes: the observed part of a clip."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float, UInt8
from numpy import ndarray
from torch import Tensor

from handcast.geometry.cameras import Intrinsics
from handcast.models.batching import Track
from handcast.models.world_base.actions import Layout
from handcast.models.world_base.config import ConditionMask

Pictures = UInt8[ndarray, "T height width 3"]
Latents = Float[Tensor, "channels frames rows columns"]


class Clip(NamedTuple):
    """One clip before batching. Nothing in it but `rgb` lasts longer than the observed actions."""

    rgb: Latents
    hands: Latents
    track: Track
    layout: Layout
    text: Float[ndarray, "words width"]
    # For pictures of the model's size.
    intrinsics: Intrinsics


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
