"""The interface between the tracker and whatever finds hands in a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from jaxtyping import Float
from numpy import ndarray

from handcast.geometry.cameras import Intrinsics
from handcast.media.images import Picture
from handcast.tracking.depth import solve_depths


@dataclass(frozen=True)
class Detection:
    """One hand in one picture."""

    # In the camera's frame, at any scale: the tracker sets the hand's size, and with it the distance.
    joints: Float[ndarray, "21 3"]
    # How sure the detector is that this is a hand, and that it is a right hand. Both from 0 to 1.
    score: float
    right: float
    # The size at which the detector draws a hand, against that of its true joints.
    span: float = 1.0
    # Whether `joints` are already those of a hand of average size, in metres.
    in_metres: bool = False
    # Whether it was not seen in this picture, but carried here by optical flow.
    carried: bool = False

    @cached_property
    def solved(self) -> Float[ndarray, "21 3"]:
        """The joints of a hand of average size, in metres."""
        return self.joints if self.in_metres else solve_depths(self.joints[None])[0]


class HandDetector(Protocol):
    """It keeps no state between calls, so the tracker may call it on frames in any order."""

    def search(self, picture: Picture, K: Intrinsics, known: Sequence[Detection], turn: int | None) -> list[Detection]:
        """Hands other than the known ones. A detector may spread a search over successive turns; with no
        turn it makes its whole effort."""
        ...

    def follow(self, picture: Picture, K: Intrinsics, expected: Float[ndarray, "21 3"]) -> Detection | None:
        """The hand that is near the expected joints, if it is still there."""
        ...
