"""The released model's sizes."""

from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, NonNegativeInt, PositiveInt, with_config

from handcast.errors import HandcastError
from handcast.models.world_base.config import ConditionMask, Tower, WorldConfig

WAN = "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
VAE_STRIDE = 16


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class HandWorldConfig(WorldConfig):
    architecture: Literal["handworld"] = "handworld"
    # Wan2.2's VAE and umT5.
    encoders: str = WAN
    size: tuple[PositiveInt, PositiveInt] = (480, 832)
    latent_size: tuple[PositiveInt, PositiveInt] = (30, 52)
    latent_channels: PositiveInt = 48
    patch: PositiveInt = 2
    layers: PositiveInt = 30
    hint_layers: tuple[NonNegativeInt, ...] = tuple(range(0, 30, 2))
    video: Tower = Tower(3072, 24, 14336)
    action: Tower = Tower(1536, 12, 8960)
    time_features: PositiveInt = 256
    text_width: PositiveInt = 4096
    text_length: PositiveInt = 512
    # The release takes 50 of Euler's steps. The default solver gets as near in 24.
    steps: PositiveInt = 24
    action_steps: PositiveInt = 24
    guidance: float = 5.0
    # The action of a hand that is never seen: at rest, since EgoDex has both hands in every frame; or zeros.
    rest_unseen_hands: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size != (size := tuple(VAE_STRIDE * side for side in self.latent_size)):
            raise HandcastError(
                f"size is {list(self.size)}; Wan's VAE needs 16 times latent_size, which is {list(size)}"
            )

    def video_frames(self, mask: ConditionMask) -> int:
        return self.frames

    def has_video_state(self, mask: ConditionMask) -> bool:
        return True
