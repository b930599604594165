"""A recipe is a model's config, how its examples are drawn, and its stages."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError, with_config

from handcast.errors import HandcastError
from handcast.files import PathLike, require_file
from handcast.models.encoders import PIXELS, WORDS
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.network import BUILDS_ON, STAGES
from handcast.models.world.config import STAGES as WORLD_STAGES
from handcast.models.world.config import WAN, Tower, WorldConfig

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
    # The most examples that a process takes through the network together; gradients add up over the rest.
    at_once: PositiveInt | None = None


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
    # Show the picture without its hands, where the data has that.
    painted_out: float = 0.25
    # Start at an episode's first picture, as the paper's task does.
    first_frame: float = 0.4

    mirror: float = 0.5
    # Film from where a head might be, for data that was filmed from elsewhere.
    head_view: float = 0.3
    # Add the other hand from another window, for data that has one hand.
    partner: float = 0.25
    # Shrink the hands' motion, in windows from a moving camera.
    calm: float = 0.0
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
class WorldSampling:
    # The chance that the last stage hides an observed token.
    masking: float = 0.2
    # Chances for each example. Only a forecast goes without pictures.
    no_text: float = 0.1
    no_pictures: float = 0.0
    first_frame: float = 0.0
    # Windows start at the multiples of this. The VAE encodes each one before the first step.
    stride: PositiveInt = 48
    # Only so many examples of a batch take part in tasks that see or make a whole video.
    video_rows: PositiveInt | None = None


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """What the training loop needs of any recipe."""

    stages: tuple[Stage, ...]
    seed: NonNegativeInt = 0
    # The share of each data set that is held out, unless validation data is given.
    validation_share: float = 0.05
    validation_examples: PositiveInt = 512
    validate_every: PositiveInt = 500

    def with_steps(self, steps: int) -> Self:
        if steps < 1:
            raise HandcastError(f"steps is {steps}; give 1 or more")
        return replace(self, stages=tuple(replace(stage, steps=steps) for stage in self.stages))


@_STRICT
@dataclass(frozen=True)
class Recipe(Schedule):
    """For the motion model."""

    model: MotionConfig
    sampling: Sampling = Sampling()

    def __post_init__(self) -> None:
        names = [stage.name for stage in self.stages]
        if not names or names != [name for name in BUILDS_ON if name in names]:
            raise HandcastError(f"this recipe's stages must be some of {', '.join(BUILDS_ON)}, in that order")

    def with_stages(self, names: Sequence[str]) -> Self:
        """Just these stages. LatentActDiff's gets as many examples as the indexer's and the flow decoder's together."""
        known = {stage.name: stage for stage in self.stages}
        if "indexer" in known and "flow" in known:
            indexer, flow = known["indexer"], known["flow"]
            steps = indexer.steps + round(flow.steps * flow.batch / indexer.batch)
            known.setdefault("diffusion", replace(indexer, name="diffusion", steps=steps))
        if unknown := set(names) - set(known):
            raise HandcastError(f"this recipe has no stage {min(unknown)}; choose from {', '.join(known)}")
        return replace(self, stages=tuple(known[name] for name in BUILDS_ON if name in names))


@_STRICT
@dataclass(frozen=True)
class WorldRecipe(Schedule):
    model: WorldConfig
    sampling: WorldSampling = WorldSampling()
    # The hub id or folder of a Wan pipeline, whose transformer the video DiT starts as.
    start_from: str | None = None
    gradient_checkpointing: bool = False

    def __post_init__(self) -> None:
        if tuple(stage.name for stage in self.stages) != WORLD_STAGES:
            raise HandcastError(f"this recipe's stages must be {', '.join(WORLD_STAGES)}, in that order")


_CURRENT: dict[str, Any] = {
    "pointer": True,
    "compress_motion": True,
    "steer": True,
    "flow_patch": 3,
    "smoothing": 100.0,
}
_SMALL = MotionConfig(
    image_encoder="facebook/dinov2-small",
    image_size=168,
    text_encoder="sentence-transformers/all-MiniLM-L6-v2",
    vlm="HuggingFaceTB/SmolVLM-256M-Instruct",
    vlm_size=256,
    width=128,
    feedforward=384,
    levels=3,
    codes=128,
    context_layers=2,
    flow_blocks=3,
    diffusion_layers=5,
    diffusion_steps=50,
    **_CURRENT,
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
    diffusion_layers=2,
    diffusion_steps=10,
    **_CURRENT,
)
_WORLD_SMALL = WorldConfig(
    released=False,
    encoders="sentence-transformers/all-MiniLM-L6-v2",
    size=(64, 112),
    latent_size=(32, 56),
    latent_channels=12,
    patch=8,
    layers=2,
    hint_layers=(0, 1),
    video=Tower(64, 2, 192),
    action=Tower(96, 3, 256),
    time_features=32,
    text_length=1,
    steps=1,
    action_steps=1,
    guidance=1.0,
)
_WORLD_TINY = replace(
    _WORLD_SMALL,
    encoders=WORDS,
    size=(32, 48),
    latent_size=(16, 24),
    hint_layers=(0,),
    video=Tower(24, 2, 48),
    action=Tower(24, 2, 48),
    painter_width=8,
)
_OBJECTS = Stage("objects", 800, 32, 3e-3)
_COMPACT = WorldSampling(no_pictures=0.2, first_frame=0.4, stride=1, video_rows=4)
RECIPES: dict[str, Recipe | WorldRecipe] = {
    "motion-tiny": Recipe(
        _TINY,
        stages=tuple(Stage(name, 100, 16, 3e-3) for name in (*STAGES, "objects")),
        validation_examples=32,
        validate_every=50,
    ),
    "motion-small": Recipe(
        _SMALL,
        stages=(
            Stage("codebook", 500, 48, 2e-3),
            Stage("indexer", 5500, 64, 2e-3),
            Stage("flow", 3000, 48, 2e-3),
            _OBJECTS,
        ),
        sampling=Sampling(
            no_history=0.08,
            no_image=0.3,
            first_frame=0.5,
            head_view=0.15,
            partner=0.1,
            calm=0.4,
            image_stride=30,
            vlm_clips=100,
        ),
    ),
    # The same network, in the fewer steps that one data set needs.
    "motion-sim": Recipe(
        _SMALL,
        Sampling(no_history=0.08, first_frame=0.5, calm=0.3, image_stride=30, vlm_clips=30),
        stages=(
            Stage("codebook", 400, 48, 2e-3),
            Stage("indexer", 3000, 64, 2e-3),
            Stage("flow", 1800, 48, 2e-3),
            _OBJECTS,
        ),
    ),
    # Short enough to train many times over, for forecasts from one picture. The VLM sees every clip.
    "motion-study": Recipe(
        _SMALL,
        Sampling(0.05, 0.8, no_image=0.1, no_text=0.1, no_point=0.5, first_frame=0.6, image_stride=30, vlm_clips=10**6),
        stages=(
            Stage("codebook", 500, 32, 2e-3),
            Stage("indexer", 900, 32, 2e-3),
            Stage("flow", 600, 32, 2e-3),
            replace(_OBJECTS, steps=300),
        ),
        validation_examples=256,
    ),
    "motion-paper": Recipe(
        MotionConfig(**_CURRENT),
        stages=(*(Stage(name, 100_000, 128) for name in STAGES), Stage("objects", 10_000, 128)),
        sampling=Sampling(vlm_clips=1_000_000),
        validation_examples=4096,
        validate_every=2000,
    ),
    "world-tiny": WorldRecipe(
        _WORLD_TINY,
        _COMPACT,
        stages=tuple(Stage(name, 50, 4, 3e-3) for name in WORLD_STAGES),
        validation_examples=4,
        validate_every=25,
    ),
    "world-small": WorldRecipe(
        _WORLD_SMALL,
        _COMPACT,
        stages=(
            Stage("video", 900, 4, 3e-3, 0.01),
            Stage("action", 900, 4, 1e-3, 0.01),
            Stage("joint", 3000, 32, 2e-3, 0.01),
        ),
        validation_examples=256,
    ),
    "world-paper": WorldRecipe(
        WorldConfig(),
        start_from=WAN,
        gradient_checkpointing=True,
        stages=tuple(
            Stage(name, 20_000, 16, rate, 0.01, at_once=1)
            for name, rate in zip(WORLD_STAGES, (1e-4, 1e-4, 2e-5), strict=True)
        ),
        validation_examples=64,
        validate_every=2000,
    ),
}


def find_recipe(name: PathLike) -> Recipe | WorldRecipe:
    """A recipe by name, or from a JSON file such as a run's `recipe.json`."""
    if name in RECIPES:
        return RECIPES[str(name)]
    if Path(name).suffix.lower() != ".json":
        raise HandcastError(f"there is no recipe {name}; give a JSON file or one of: {', '.join(RECIPES)}")
    try:
        document = json.loads(require_file(name).read_bytes())
        first = TypeAdapter(Schedule).validate_python(document).stages[:1]
        return TypeAdapter(WorldRecipe if first and first[0].name in WORLD_STAGES else Recipe).validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        raise HandcastError(f"{name}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HandcastError(f"{name} is not valid JSON: {error}") from error
