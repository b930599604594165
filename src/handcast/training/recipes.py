"""A recipe is a model's config, how its examples are drawn, and its stages."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError, with_config

from handcast.errors import HandcastError
from handcast.files import PathLike, require_file
from handcast.models.encoders import PIXELS, WORDS
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.network import STAGES

_STRICT = with_config(ConfigDict(extra="forbid"))


@_STRICT
@dataclass(frozen=True)
class Stage:
    name: str
    steps: PositiveInt
    # Examples a step, over all processes.
    batch: PositiveInt = 64
    learning_rate: PositiveFloat = 3e-4
    weight_decay: float = 0.05


@_STRICT
@dataclass(frozen=True)
class Sampling:
    """Chances for each example. Those that would contradict a picture apply only where none is shown."""

    no_history: float = 0.15
    one_frame: float = 0.15
    no_image: float = 0.2
    no_text: float = 0.2
    no_point: float = 0.65
    goal: float = 0.15
    # Start at an episode's first picture, as the paper's task does.
    first_frame: float = 0.4

    mirror: float = 0.5
    # Film from where a head might be, for data that was filmed from elsewhere.
    head_view: float = 0.3
    # Add the other hand from another window, for data that has one hand.
    partner: float = 0.25
    # The spread of the viewpoint in degrees and metres, and of the logarithms of speed and size.
    turn: float = 8.0
    shift: float = 0.04
    speed: float = 0.15
    size: float = 0.06

    # Pictures are encoded at every this many frames, and the VLM sees at most this many clips.
    image_stride: PositiveInt = 15
    vlm_clips: NonNegativeInt = 200

    def __post_init__(self) -> None:
        if min(vars(self).values()) < 0 or self.no_history + self.one_frame > 0.95:
            raise HandcastError("no value may be negative, and no_history and one_frame may add up to 0.95 at most")


@_STRICT
@dataclass(frozen=True)
class Recipe:
    model: MotionConfig
    stages: tuple[Stage, ...]
    sampling: Sampling = Sampling()
    seed: NonNegativeInt = 0
    # The share of each data set that is held out, unless validation data is given.
    validation_share: float = 0.05
    validation_examples: PositiveInt = 512
    validate_every: PositiveInt = 500

    def with_steps(self, steps: int) -> "Recipe":
        if steps < 1:
            raise HandcastError(f"steps is {steps}; give 1 or more")
        return replace(self, stages=tuple(replace(stage, steps=steps) for stage in self.stages))


_SMALL = MotionConfig(
    image_encoder="facebook/dinov2-small",
    image_size=168,
    text_encoder="sentence-transformers/all-MiniLM-L6-v2",
    vlm="HuggingFaceTB/SmolVLM-256M-Instruct",
    width=128,
    feedforward=384,
    levels=3,
    codes=128,
    context_layers=2,
    flow_blocks=3,
)
_TINY = MotionConfig(
    image_encoder=PIXELS,
    image_size=32,
    text_encoder=WORDS,
    vlm=None,
    width=32,
    feedforward=64,
    levels=2,
    codes=16,
    flow_blocks=1,
)
RECIPES = {
    "motion-tiny": Recipe(
        _TINY, tuple(Stage(name, 100, 16, 3e-3) for name in STAGES), validation_examples=32, validate_every=50
    ),
    "motion-small": Recipe(
        _SMALL,
        (Stage("codebook", 800, 64, 2e-3), Stage("indexer", 4500, 64, 1.5e-3), Stage("flow", 2500, 64, 2e-3)),
        Sampling(image_stride=30, vlm_clips=100),
    ),
    "motion-paper": Recipe(
        MotionConfig(),
        tuple(Stage(name, 100_000, 128) for name in STAGES),
        Sampling(vlm_clips=1_000_000),
        validation_examples=4096,
        validate_every=2000,
    ),
}


def find_recipe(name: PathLike) -> Recipe:
    """A recipe by name, or from a JSON file such as a run's `recipe.json`."""
    if name in RECIPES:
        return RECIPES[str(name)]
    if Path(name).suffix.lower() != ".json":
        raise HandcastError(f"there is no recipe {name}; give a JSON file or one of: {', '.join(RECIPES)}")
    try:
        return TypeAdapter(Recipe).validate_python(json.loads(require_file(name).read_bytes()))
    except ValidationError as error:
        fault = error.errors()[0]
        raise HandcastError(f"{name}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise HandcastError(f"{name} is not valid JSON: {error}") from error
