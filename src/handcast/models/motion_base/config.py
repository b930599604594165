"""The sizes and choices that a checkpoint records."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from pydantic import ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, with_config

from handcast.errors import HandcastError
from handcast.hands.registry import check_hand_name
from handcast.models.encoders import STORED

Refinement = Literal["smooth", "limits", "reach", "clear"]
REFINEMENTS: tuple[Refinement, ...] = get_args(Refinement)
_ADDITIONS = {"decoder": "planner", "image_reader": "pointer", "limit_data": True, "refine": REFINEMENTS}
# The paper's decoder needs these as they are by default.
_FOR_PLANNER = {"basis": 0, "position_weight": 1.0, "relative_history": False}


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class DataSpec:
    """What the training data held."""

    # The width of each optional input that handcast had at the time; 0 for one that the data lacked.
    inputs: dict[str, NonNegativeInt] = field(default_factory=dict)
    vlm_width: NonNegativeInt = 0
    contacts: bool = False
    # The mesh that the contacts follow, where that is not the hand model's.
    contact_mesh: str = ""
    camera_motion: bool = False
    # Whether any picture came with its contact point. Without those, a guess of the point has learned nothing.
    pictured_points: bool = False

    def width(self, name: str) -> int:
        return self.inputs.get(name, 0)


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class MotionConfig:
    """The defaults are the published method, at the paper's sizes and with its encoders."""

    image_encoder: str = "facebook/deit-base-distilled-patch16-224"
    image_size: PositiveInt = 224
    text_encoder: str = "openai/clip-vit-base-patch32"
    vlm: str | None = "Qwen/Qwen2.5-VL-7B-Instruct"
    vlm_size: PositiveInt = 448
    hand_model: str = "builtin"

    fps: PositiveFloat = 30.0
    history: PositiveInt = 13
    horizon: PositiveInt = 30
    # A network's motion is made of this many cosines over the horizon; with 0, each frame is free.
    basis: NonNegativeInt = 8
    # How much a wrist's position counts in a loss, beside its rotation and beside its fingers.
    position_weight: PositiveFloat = 16.0
    # Give the observed motion on a scale that is logarithmic past a few millimetres.
    compress_motion: bool = True
    # Give each earlier joint relative to where that joint was last seen, and not to the wrist.
    relative_history: bool = True

    width: PositiveInt = 512
    feedforward: PositiveInt = 2048
    heads: PositiveInt = 4
    dropout: float = 0.1
    levels: PositiveInt = 6
    codes: PositiveInt = 512
    context_layers: PositiveInt = 1
    flow_blocks: PositiveInt = 4
    # Frames that share a token of the flow decoder.
    flow_patch: PositiveInt = 3
    # LatentActDiff's layers, and how many of its 1,000 steps a sample takes.
    diffusion_layers: PositiveInt = 8
    diffusion_steps: PositiveInt = 1000

    steps: PositiveInt = 1
    # These two scale the randomness of every sample but the first.
    code_temperature: float = 0.5
    noise_scale: float = 0.5

    # From here on are our additions. The decoder that the stages are built for, and that `load` gives.
    decoder: str = "flow"
    # The planner's alternatives to its best guess, and whether the palms are moved onto the plan.
    plans: PositiveInt = 4
    follow_plans: bool = True
    # The share of its motion that the actor keeps in a forecast that is not aimed. A network is surer of the people
    # that it trained on than it should be of others.
    boldness: PositiveFloat = 1.0
    # What reads a picture: its pooled vector alone, attention maps over its patches, or the pointer.
    image_reader: Literal["pooled", "patches", "pointer"] = "pooled"
    # Bring the data's fingers within human limits. A tracker often bends them further than they go.
    limit_data: bool = False
    # What `predict` does to a decoder's output unless it is told otherwise, and the weight on jerk in smoothing.
    refine: tuple[Refinement, ...] = ()
    smoothing: NonNegativeFloat = 100.0

    # Training fills this in.
    data: DataSpec = field(default_factory=DataSpec)

    @property
    def contact_mesh(self) -> str:
        return self.data.contact_mesh or self.hand_model

    def with_planner(self) -> Self:
        """With all that we add to the paper."""
        settings: dict[str, Any] = _ADDITIONS | _FOR_PLANNER
        return replace(self, **settings)

    def with_actor(self) -> Self:
        """Its blocks are `context_layers` before the schedule, and `flow_blocks` after."""
        settings: dict[str, Any] = _ADDITIONS | {"decoder": "actor", "refine": ("limits", "reach", "clear")}
        return replace(self, **settings)

    def as_published(self) -> Self:
        """Without those additions."""
        names = _ADDITIONS | (_FOR_PLANNER if self.decoder == "planner" else {})
        return replace(self, **{name: getattr(MotionConfig, name) for name in names})

    def on_stored_features(self) -> Self:
        """Reading the features that came with the data. They have no patches to point at."""
        reader = "patches" if self.image_reader == "pointer" else self.image_reader
        return replace(self, image_encoder=STORED, text_encoder=STORED, image_reader=reader)

    def __post_init__(self) -> None:
        if self.width % math.lcm(2, self.heads):
            raise HandcastError(f"width is {self.width}; give an even multiple of heads, which is {self.heads}")
        if not 4 <= self.horizon <= 1000:
            raise HandcastError(f"horizon is {self.horizon}; give 4 to 1000 frames")
        check_hand_name(self.contact_mesh)
