"""The sizes of the miniature."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from handcast.errors import HandcastError
from handcast.models.world_base.config import GROUP, Tower, WorldConfig

# Pixels along the side of a block.
STRIDE = 8


@dataclass(frozen=True, kw_only=True)
class MiniatureConfig(WorldConfig):
    architecture: Literal["miniature"] = "miniature"
    # Any text encoder.
    encoders: str = "sentence-transformers/all-MiniLM-L6-v2"
    size: tuple[PositiveInt, PositiveInt] = (64, 112)
    latent_size: tuple[PositiveInt, PositiveInt] = (8, 14)
    latent_channels: PositiveInt = 24
    layers: PositiveInt = 3
    hint_layers: tuple[NonNegativeInt, ...] = (0,)
    # A DiT that is narrower than what a token holds could not pass its noise through.
    video: Tower = Tower(128, 4, 256)
    action: Tower = Tower(192, 6, 384)
    time_features: PositiveInt = 32
    text_length: PositiveInt = 1
    steps: PositiveInt = 4
    action_steps: PositiveInt = 4
    guidance: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size != (size := tuple(STRIDE * side for side in self.latent_size)):
            raise HandcastError(f"size is {list(self.size)}; give {STRIDE} times latent_size, which is {list(size)}")
        if self.latent_channels > (most := 3 * GROUP * STRIDE**2):
            raise HandcastError(f"latent_channels is {self.latent_channels}; a block has only {most} values")
