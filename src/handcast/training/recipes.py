"""A recipe is a model's config, how its examples are drawn, and its stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, with_config

from handcast.errors import HandcastError
from handcast.models.decoders import find_decoder
from handcast.models.decoders.flow import Flow
from handcast.models.handworld.config import HandWorldConfig
from handcast.models.motion.network import components_of
from handcast.models.motion_base.config import MotionConfig
from handcast.models.world.config import AnyWorldConfig
from handcast.models.world_base.config import STAGES as WORLD_STAGES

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
class Augmentation:
    """Chances for each example. Those that would contradict a picture apply only where none is shown."""

    no_history: float = 0.15
    one_frame: float = 0.15
    no_image: float = 0.2
    no_text: float = 0.2
    no_point: float = 0.65
    goal: float = 0.15
    # Leave out what an action has done so far, as when a forecast starts in the middle of one.
    no_progress: float = 0.3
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
    # Start a reach from the pose of another window's hands, and with other proportions.
    restart: float = 0.0
    # The spread of the viewpoint in degrees and metres, and of the logarithms of speed and size.
    turn: float = 8.0
    shift: float = 0.04
    speed: float = 0.15
    size: float = 0.06

    # A data set's share of the examples follows its frames to this power; with 0, all are drawn from equally often.
    balance: float = 0.0

    # Pictures are encoded at every this many frames, and at most so many of each episode.
    image_stride: PositiveInt = 15
    most_images: PositiveInt | None = None
    # The VLM sees at most so many clips, and of each the first so many of those pictures.
    vlm_clips: NonNegativeInt = 200
    vlm_windows: PositiveInt = 1

    def __post_init__(self) -> None:
        if min(value or 0 for value in vars(self).values()) < 0 or self.no_history + self.one_frame > 0.95:
            raise HandcastError("no value may be negative, and no_history and one_frame may add up to 0.95 at most")


@_STRICT
@dataclass(frozen=True)
class WorldAugmentation:
    # The chance that the last stage hides an observed token.
    masking: float = 0.2
    # Chances for each example. Only a forecast goes without pictures.
    no_text: float = 0.1
    no_pictures: float = 0.0
    first_frame: float = 0.0
    # Windows start at the multiples of this. The VAE encodes each one before the first step.
    stride: PositiveInt = 48
    # Those that are filmed start at the multiples of this, so that their layers come from the cache.
    video_stride: PositiveInt = 1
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
    sampling: Augmentation = Augmentation()
    # Simulated episodes that join the data when a model that knows whole actions is fine-tuned, so that it keeps them.
    rehearsed: NonNegativeInt = 180

    def __post_init__(self) -> None:
        names, components = [stage.name for stage in self.stages], components_of(self.model)
        in_order = (
            n in components and not {n, *components[n].builds_on} & {*names[i + 1 :]} for i, n in enumerate(names)
        )
        if not names or not all(in_order):
            raise HandcastError(f"this recipe's stages must be some of {', '.join(components)}, in that order")

    def with_stages(self, names: Sequence[str]) -> Self:
        """Just these. One that it lacks gets as many examples as its actor, or its indexer and flow together."""
        known, components = {stage.name: stage for stage in self.stages}, components_of(self.model)
        if "indexer" in known and "flow" in known:
            indexer, flow = known["indexer"], known["flow"]
            steps = indexer.steps + round(flow.steps * flow.batch / indexer.batch)
            known = {name: replace(indexer, name=name, steps=steps) for name in components} | known
        elif "actor" in known:
            known = {name: replace(known["actor"], name=name) for name in components} | known
        if unknown := set(names) - set(known):
            raise HandcastError(f"this recipe has no stage {min(unknown)}; choose from {', '.join(known)}")
        return replace(self, stages=tuple(known[name] for name in components if name in names))

    def as_published(self) -> Self:
        """CoherentHand alone, at this recipe's sizes: no planner, actor, pointer, refinement or reader of objects."""
        paper = self.with_stages(tuple(Flow.components)) if find_decoder(self.model.decoder).acts else self
        stages = tuple(stage for stage in paper.stages if stage.name != "objects")
        return replace(self, model=self.model.as_published(), stages=stages)


@_STRICT
@dataclass(frozen=True)
class WorldRecipe(Schedule):
    model: AnyWorldConfig
    sampling: WorldAugmentation = WorldAugmentation()
    # The hub id or folder of a Wan pipeline, whose transformer the video DiT starts as.
    start_from: str | None = None
    gradient_checkpointing: bool = False

    def __post_init__(self) -> None:
        if tuple(stage.name for stage in self.stages) != WORLD_STAGES:
            raise HandcastError(f"this recipe's stages must be {', '.join(WORLD_STAGES)}, in that order")
        if self.start_from and not isinstance(self.model, HandWorldConfig):
            raise HandcastError("only the architecture handworld can start from Wan; set start_from to null")
