"""The named recipes, and recipes from files."""

import json
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from handcast.errors import HandcastError
from handcast.files import PathLike, require_file
from handcast.models.compact.config import LayeredConfig
from handcast.models.encoders import PIXELS, WORDS
from handcast.models.handworld.config import WAN, HandWorldConfig
from handcast.models.migration import migrated_config
from handcast.models.miniature.config import MiniatureConfig
from handcast.models.motion_base.config import MotionConfig
from handcast.models.world_base.config import STAGES as WORLD_STAGES
from handcast.models.world_base.config import Tower
from handcast.training.recipes import Augmentation, Recipe, Schedule, Stage, WorldAugmentation, WorldRecipe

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
)
# Small data sets need more dropout, and more weight decay.
_PAPER_SMALL = replace(_SMALL, context_layers=1, dropout=0.25)
_ACTOR = replace(_SMALL, vlm=None, width=320, feedforward=640, flow_blocks=2, boldness=0.85).with_actor()
_ACTING = Augmentation(
    no_history=0.08,
    no_image=0.6,
    no_text=0.15,
    no_point=0.8,
    first_frame=0.7,
    head_view=0.15,
    partner=0.1,
    calm=0.3,
    restart=0.5,
    speed=0.22,
    balance=0.4,
    image_stride=30,
    most_images=2,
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
)
_WORLD_TINY = LayeredConfig(
    encoders=WORDS,
    size=(32, 48),
    latent_size=(16, 24),
    hint_layers=(0,),
    video=Tower(24, 2, 48),
    action=Tower(24, 2, 48),
)
_STAGES = "codebook", "indexer", "flow"
_OBJECTS = Stage("objects", 800, 32, 3e-3)
_COMPACT = WorldAugmentation(no_pictures=0.2, first_frame=0.4, stride=1, video_stride=24, video_rows=8)
RECIPES: dict[str, Recipe | WorldRecipe] = {
    "motion-tiny": Recipe(
        _TINY.with_planner(),
        stages=tuple(Stage(name, 100, 16, 3e-3) for name in (*_STAGES, "objects")),
        validation_examples=32,
        validate_every=50,
    ),
    # The bundled one starts from motion-sim, and so takes a quarter of this rate.
    "motion-small": Recipe(
        _ACTOR,
        replace(_ACTING, no_image=0.85, first_frame=0.5, balance=0.25),
        stages=(Stage("actor", 5000, 96, 3e-3),),
        validate_every=1000,
    ),
    "motion-sim": Recipe(_ACTOR, _ACTING, stages=(Stage("actor", 9000, 96, 1.5e-3),), validate_every=1000),
    # The published method, short enough to train many times over, for forecasts from one picture.
    "motion-study": Recipe(
        _PAPER_SMALL,
        Augmentation(
            0.05, 0.8, no_image=0.1, no_text=0.1, no_point=0.5, first_frame=0.6, image_stride=30, vlm_clips=10**6
        ),
        stages=(
            Stage("codebook", 500, 32, 2e-3),
            Stage("indexer", 900, 32, 2e-3, 0.2),
            Stage("flow", 600, 32, 2e-3),
            replace(_OBJECTS, steps=300),
        ),
        validation_examples=256,
    ),
    # The published method at the size of motion-small.
    "motion-paper-small": Recipe(
        _PAPER_SMALL,
        Augmentation(
            no_history=0.08, no_text=0.6, no_point=0.75, head_view=0, partner=0, speed=0.25, size=0.08, image_stride=30
        ),
        stages=(Stage("codebook", 700, 48, 2e-3), Stage("indexer", 2000, 64, 2e-3, 0.2), Stage("flow", 1000, 48, 2e-3)),
    ),
    "motion-paper": Recipe(
        MotionConfig(),
        stages=tuple(Stage(name, 100_000, 128) for name in _STAGES),
        sampling=Augmentation(vlm_clips=1_000_000, vlm_windows=1000),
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
        LayeredConfig(),
        _COMPACT,
        stages=(
            Stage("video", 1000, 8, 2e-3, 0.01),
            Stage("action", 1200, 32, 2e-3, 0.01),
            Stage("joint", 1400, 32, 1.5e-3, 0.01),
        ),
        validation_examples=256,
    ),
    # The published architecture and stages, from random weights, at the size of world-small.
    "world-paper-small": WorldRecipe(
        MiniatureConfig(),
        WorldAugmentation(first_frame=0.3, stride=1),
        stages=(
            Stage("video", 4000, 4, 2e-3, 0.01),
            Stage("action", 5000, 8, 1.5e-3, 0.01),
            Stage("joint", 3000, 6, 1e-3, 0.01),
        ),
        validation_examples=64,
        validate_every=1000,
    ),
    "world-paper": WorldRecipe(
        HandWorldConfig(),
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
        if isinstance(document, dict) and "model" in document:
            document["model"] = migrated_config(document["model"])
        first = TypeAdapter(Schedule).validate_python(document).stages[:1]
        return TypeAdapter(WorldRecipe if first and first[0].name in WORLD_STAGES else Recipe).validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        raise HandcastError(f"{name}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HandcastError(f"{name} is not valid JSON: {error}") from error
