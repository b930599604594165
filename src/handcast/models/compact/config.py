"""The sizes of the small world models."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from handcast.errors import HandcastError
from handcast.models.world_base.config import GROUP, ConditionMask, Tower, WorldConfig


@dataclass(frozen=True, kw_only=True)
class SmallConfig(WorldConfig):
    # Any text encoder.
    encoders: str = "sentence-transformers/all-MiniLM-L6-v2"
    size: tuple[PositiveInt, PositiveInt] = (64, 112)
    latent_size: tuple[PositiveInt, PositiveInt] = (32, 56)
    latent_channels: PositiveInt = 3 * GROUP
    patch: PositiveInt = 8
    layers: PositiveInt = 2
    hint_layers: tuple[NonNegativeInt, ...] = (0, 1)
    video: Tower = Tower(64, 2, 192)
    action: Tower = Tower(96, 3, 256)
    time_features: PositiveInt = 32
    text_length: PositiveInt = 1
    steps: PositiveInt = 1
    action_steps: PositiveInt = 1
    guidance: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        halved = tuple(side / 2 for side in self.size)
        if self.latent_size != halved or self.latent_channels != 3 * GROUP or any(side % 8 for side in self.size):
            raise HandcastError(
                "a small model needs a size in multiples of 8, half that as latent_size, "
                f"and {3 * GROUP} latent_channels"
            )

    def video_frames(self, mask: ConditionMask) -> int:
        """A forecast makes no video, so its video branch ends with the last observed picture."""
        return max(mask)

    def has_video_state(self, mask: ConditionMask) -> bool:
        return mask.actions == self.frames


@dataclass(frozen=True, kw_only=True)
class LayeredConfig(SmallConfig):
    """`size` is what the networks see. The video has the input's own."""

    architecture: Literal["layered"] = "layered"


@dataclass(frozen=True, kw_only=True)
class CompactConfig(SmallConfig):
    architecture: Literal["compact"] = "compact"
    painter_width: PositiveInt = 32
