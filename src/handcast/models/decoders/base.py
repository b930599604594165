"""The interface of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Float, Int
from torch import Tensor, nn

from handcast.models.batching import Losses, Track
from handcast.models.coherenthand.codebook import Codebook
from handcast.models.coherenthand.losses import codebook_losses
from handcast.models.inputs.base import Encoding
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.trajectory import Poses, TrajectorySpace


class Component(NamedTuple):
    """A module, which the stage of its name trains."""

    build: Callable[[MotionConfig], nn.Module]
    # Takes the modules that it builds on and its own; then a batch, its target, the reader's encoding and a generator.
    losses: Callable[..., Losses]
    builds_on: tuple[str, ...]
    # The stage whose `inputs` encode the observation for those losses.
    reader: str
    # Whether it is told the future, and so has no contact point to look for in a picture.
    sees_future: bool = False
    # The loss that picks its best checkpoint, if not their sum.
    criterion: str | None = None
    # Whether its losses take the future as poses. If not, their target is None.
    takes_poses: bool = True


class Forecast(NamedTuple):
    """In the frame of the last observed camera."""

    poses: Poses
    contacts: Float[Tensor, "rows T 2 vertices"]
    # What the refinement "reach" steers by, if not the observation's point or the guess of it.
    point: Float[Tensor, "rows 4"] | None = None
    # Of an action whose end is foreseen, and zeros in the other rows.
    schedule: Float[Tensor, "rows 2 6"] | None = None


CODEBOOK = Component(Codebook, codebook_losses, (), "codebook", sees_future=True)


class Decoder(ABC):
    """Its components' modules become its attributes."""

    # By stage, in the order of training.
    components: ClassVar[dict[str, Component]]
    # The stages whose `inputs` read the observation. The first one's guess of the point guides refinement.
    readers: ClassVar[tuple[str, ...]]
    # Whether a call can be traced to a graph, for the fast paths and for ONNX.
    traceable: ClassVar[bool] = True
    # Whether, however wide, it is too quick to repay the wait for such a graph.
    light: ClassVar[bool] = False
    # Whether it learns whole actions, from the inputs and the schedules that describe them.
    acts: ClassVar[bool] = False

    def __init__(self, config: MotionConfig, space: TrajectorySpace, modules: Mapping[str, Any]) -> None:
        self.config, self.space = config, space
        vars(self).update({stage: modules[stage] for stage in self.components})

    @property
    def default_steps(self) -> int | None:
        """None if it takes no steps."""
        return self.config.steps

    @abstractmethod
    def __call__(
        self,
        past: Track,
        anchor: Poses,
        encodings: dict[str, Encoding],
        hands: Int[Tensor, " rows"],
        noise: Noise,
        steps: int,
    ) -> Forecast:
        """A trajectory and its contacts for each row of the noise."""
