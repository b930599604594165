"""The sizes and choices that a checkpoint records."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt, with_config

from handcast.errors import HandcastError
from handcast.hands.registry import VERTEX_COUNTS

Decoder = Literal["flow", "latentact", "latentactdiff"]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Seen:
    """What the training data held. A model ignores an input that it never met; a width of 0 means that."""

    text_width: int = 0
    image_width: int = 0
    vlm_width: int = 0
    point: bool = False
    contacts: bool = False
    camera_motion: bool = False
    # The mesh that the contacts follow, where that is not the hand model's.
    contact_mesh: str = ""
    object_points: bool = False


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class MotionConfig:
    """The defaults are the paper's sizes and encoders."""

    image_encoder: str = "facebook/deit-base-distilled-patch16-224"
    image_size: PositiveInt = 224
    text_encoder: str = "openai/clip-vit-base-patch32"
    vlm: str | None = "Qwen/Qwen2.5-VL-7B-Instruct"
    vlm_size: PositiveInt = 448
    hand_model: str = "builtin"

    fps: PositiveFloat = 30.0
    history: PositiveInt = 13
    horizon: PositiveInt = 30

    width: PositiveInt = 512
    feedforward: PositiveInt = 2048
    heads: PositiveInt = 4
    dropout: float = 0.1
    levels: PositiveInt = 6
    codes: PositiveInt = 512
    context_layers: PositiveInt = 1
    # Alternatives to the best guess that the indexer proposes.
    plans: PositiveInt = 4
    flow_blocks: PositiveInt = 4
    # Frames that share a token of the flow decoder.
    flow_patch: PositiveInt = 1
    # LatentActDiff, which a network has only if `diffusion`; and how many of its 1,000 steps a sample takes.
    diffusion: bool = False
    diffusion_layers: PositiveInt = 8
    diffusion_steps: PositiveInt = 1000

    # Read pictures with the pointer, and not with attention maps.
    pointer: bool = False
    # Give the observed motion on a scale that is logarithmic past a few millimetres.
    compress_motion: bool = False
    # Make a decoded hand follow its plan, pass through a given point, and keep within a hand's joint limits.
    steer: bool = False

    steps: PositiveInt = 1
    # These two scale the randomness of every sample but the first.
    code_temperature: float = 0.5
    noise_scale: float = 0.5
    # The weight on jerk when a trajectory is decoded; 0 leaves it as the network gave it.
    smoothing: NonNegativeFloat = 10.0

    # Training fills this in.
    seen: Seen = Seen()

    @property
    def contact_mesh(self) -> str:
        return self.seen.contact_mesh or self.hand_model

    def __post_init__(self) -> None:
        if self.width % math.lcm(2, self.heads):
            raise HandcastError(f"width is {self.width}; give an even multiple of heads, which is {self.heads}")
        if not 4 <= self.horizon <= 1000:
            raise HandcastError(f"horizon is {self.horizon}; give 4 to 1000 frames")
        if self.contact_mesh not in VERTEX_COUNTS:
            raise HandcastError(
                f"there is no hand model named {self.contact_mesh!r}; choose from {', '.join(VERTEX_COUNTS)}"
            )
