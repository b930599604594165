"""What the hands do. Each action is a script of moves, with its wordings and the objects that suit it."""

from collections.abc import Callable
from dataclasses import dataclass

from handcast.simulation import carrying, wordings, working
from handcast.simulation.cast import Cast, Performed
from handcast.simulation.timeline import Timeline


@dataclass(frozen=True)
class Action:
    perform: Callable[[Timeline, Cast], Performed]
    targets: tuple[str, ...]
    wordings: wordings.Wordings
    # The kinds that the other object must have, if it matters.
    others: tuple[str, ...] = ()
    two_handed: bool = False
    # The chance that the target starts in the hand.
    held: float = 0.0
    # Whether the target starts open, if it matters.
    is_open: bool | None = None


_HANDY = ("mug", "cup", "bottle", "can", "jar", "box", "cube", "ball", "pen", "phone", "sponge")
_LOW = ("cup", "can", "box", "cube", "ball", "pen", "sponge")
ACTIONS = {
    "pick up": Action(carrying.pick_up, (*_HANDY, "knife"), wordings.PICK_UP),
    "put down": Action(carrying.put_down, _HANDY, wordings.PUT_DOWN, held=1),
    "move next to": Action(carrying.move_next_to, _HANDY, wordings.MOVE_NEXT_TO),
    "push": Action(carrying.push, ("mug", "can", "jar", "box", "cube", "bowl", "sponge"), wordings.PUSH),
    "press": Action(working.press, ("button",), wordings.PRESS),
    "pour": Action(carrying.pour, ("bottle", "can", "cup"), wordings.POUR, ("mug", "cup", "bowl"), held=0.3),
    "stir": Action(working.stir, ("bowl",), wordings.STIR, is_open=False),
    "shake": Action(carrying.shake, ("bottle", "can", "jar", "box"), wordings.SHAKE, held=0.3),
    "twist": Action(working.twist, ("dial",), wordings.TWIST),
    "hand over": Action(carrying.hand_over, ("bottle", "can"), wordings.HAND_OVER, two_handed=True),
    "unscrew": Action(working.unscrew, ("jar",), wordings.UNSCREW, two_handed=True),
    "open lid": Action(working.open_lid, ("chest",), wordings.OPEN_LID, is_open=False),
    "close lid": Action(working.close_lid, ("chest",), wordings.CLOSE_LID, is_open=True),
    "open drawer": Action(working.open_drawer, ("drawer",), wordings.OPEN_DRAWER, is_open=False),
    "close drawer": Action(working.close_drawer, ("drawer",), wordings.CLOSE_DRAWER, is_open=True),
    "wipe": Action(working.wipe, ("sponge",), wordings.WIPE, ("table", "plate", "board"), held=0.3),
    "cut": Action(working.cut, ("knife",), wordings.CUT, ("loaf", "cucumber"), held=0.3),
    "place in": Action(carrying.place_in, _LOW, wordings.PLACE_IN, ("tray", "basket", "bowl"), held=0.3),
}
