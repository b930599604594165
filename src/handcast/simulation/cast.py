"""What an action's script is given, and what it gives back."""

from typing import NamedTuple

from numpy import ndarray

from handcast.simulation.grasps import UP, Unworkable
from handcast.simulation.objects import Body, Grip, Thing
from handcast.simulation.timeline import Timeline


class Cast(NamedTuple):
    """Who and what takes part: the leading hand, its object, a second object, and the first frame of motion."""

    side: int
    target: Thing
    other: Thing
    start: int
    # Whether the target starts in the hand.
    held: bool
    # The sentence, with {0} for the target and {1} for the other object.
    wording: str

    @property
    def part(self) -> Body:
        if self.target.part is None:
            raise Unworkable
        return self.target.part


class Performed(NamedTuple):
    # The body that the leading hand works on, and the frame that gives the contact point.
    body: Body
    contact: int
    end: int
    # A point, or the frame whose fingertips give it.
    destination: ndarray | int | None = None
    # Where a thing that starts in the hand does its work, which then stands for the contact point.
    spot: ndarray | None = None


def take_hold(line: Timeline, cast: Cast, grip: Grip | None = None) -> int:
    """Returns the frame from which the hand has the target and may move it."""
    body = cast.target.body
    if grip is None:
        # People take a tall thing from the side and a low one from above.
        grip = body.grips[0 if body.height + line.rng.normal(0, 0.006) > 0.095 else -1]
    if cast.held:
        line.start_holding(cast.side, body, grip)
        return cast.start
    return line.grasp(cast.side, body, grip, cast.start)


def over_other(line: Timeline, cast: Cast) -> ndarray:
    """The destination as grounding gives it: the other object's centre, raised by half the target's lesser size."""
    target, other = cast.target.body, cast.other.body
    raised = min(target.height / 2, target.radius, 0.05)
    return line.bodies[other][0, :3, 3] + (other.height / 2 + raised) * UP
