"""What the released model adds to the config that both world models share."""

from dataclasses import dataclass
from typing import Literal

from handcast.errors import HandcastError
from handcast.models.world_base.config import WorldConfig

WAN = "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
VAE_STRIDE = 16


@dataclass(frozen=True, kw_only=True)
class HandWorldConfig(WorldConfig):
    architecture: Literal["handworld"] = "handworld"
    # Wan2.2's VAE and umT5.
    encoders: str = WAN
    # The action of a hand that is never seen: at rest, since EgoDex has both hands in every frame; or zeros.
    rest_unseen_hands: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size != (size := tuple(VAE_STRIDE * side for side in self.latent_size)):
            raise HandcastError(
                f"size is {list(self.size)}; Wan's VAE needs 16 times latent_size, which is {list(size)}"
            )
