"""The sizes and choices that a checkpoint records, and which frames a task observes."""

from dataclasses import dataclass
from typing import NamedTuple

from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, with_config

from handcast.errors import HandcastError

STAGES = ("video", "action", "joint")
ACTION = 138
# Latent frame 0 covers frame 0, and each later one this many frames.
GROUP = 4

_STRICT = with_config(ConfigDict(extra="forbid"))


class ConditionMask(NamedTuple):
    """How many frames of a clip, from its start, show their picture and their action."""

    pictures: int
    actions: int

    @property
    def now(self) -> int:
        """The last frame of which both are observed."""
        return min(self) - 1


def latent_frames(frames: int) -> int:
    return (frames - 1) // GROUP + 1


@_STRICT
@dataclass(frozen=True)
class Tower:
    width: PositiveInt
    heads: PositiveInt
    feedforward: PositiveInt

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads) or self.width < 6 * self.heads:
            raise HandcastError(f"width is {self.width}; give each of {self.heads} heads an even share of 6 or more")


@_STRICT
@dataclass(frozen=True, kw_only=True)
class WorldConfig:
    """The defaults are the released model's."""

    architecture: str
    # The hub id or folder of the frozen encoders.
    encoders: str
    hand_model: str = "builtin"

    fps: PositiveFloat = 30.0
    frames: PositiveInt = 49
    # Height and width, of the pictures and of what the transformers see of them.
    size: tuple[PositiveInt, PositiveInt] = (480, 832)
    latent_size: tuple[PositiveInt, PositiveInt] = (30, 52)
    latent_channels: PositiveInt = 48
    patch: PositiveInt = 2

    layers: PositiveInt = 30
    # The blocks to whose output a hint is added. The condition network has one block for each.
    hint_layers: tuple[NonNegativeInt, ...] = tuple(range(0, 30, 2))
    video: Tower = Tower(3072, 24, 14336)
    action: Tower = Tower(1536, 12, 8960)
    time_features: PositiveInt = 256
    # Training takes this from the encoder.
    text_width: PositiveInt = 4096
    text_length: PositiveInt = 512

    # The release takes 50 of Euler's steps. The default solver gets as near in 24.
    steps: PositiveInt = 24
    action_steps: PositiveInt = 24
    shift: PositiveFloat = 5.0
    # For video that follows a motion. Forecasts take none.
    guidance: float = 5.0

    def __post_init__(self) -> None:
        nearest = min(1001, max(17, GROUP * round((self.frames - 1) / GROUP) + 1))
        if not 17 <= self.frames <= 1001 or (self.frames - 1) % GROUP:
            raise HandcastError(f"frames is {self.frames}; give one over a multiple of {GROUP}, such as {nearest}")
        if self.layers > 200 or max(self.size) > 4096 or max(self.video.width, self.action.width) > 16384:
            raise HandcastError("the limits are 200 layers, a width of 16384, and 4096 pixels a side")
        if not self.hint_layers or sorted(set(self.hint_layers) & set(range(self.layers))) != list(self.hint_layers):
            raise HandcastError(f"hint_layers is {list(self.hint_layers)}; give rising numbers under {self.layers}")
        if any(side % self.patch for side in self.latent_size):
            raise HandcastError(f"latent_size is {list(self.latent_size)}; give multiples of the patch, {self.patch}")

    def video_frames(self, mask: ConditionMask) -> int:
        """The frames of a clip that the video branch covers under a mask."""
        return self.frames

    def has_video_state(self, mask: ConditionMask) -> bool:
        """Whether the video is among what is denoised under a mask."""
        return True

    @property
    def history(self) -> int:
        """The frames that a forecast observes: about the first quarter."""
        return GROUP * ((self.frames - 1) // 16) + 1

    @property
    def horizon(self) -> int:
        return self.frames - self.history

    @property
    def filming(self) -> ConditionMask:
        return ConditionMask(1, self.frames)

    @property
    def forecasting(self) -> ConditionMask:
        return ConditionMask(self.history, self.history)

    @property
    def recovering(self) -> ConditionMask:
        return ConditionMask(self.frames, self.history)
