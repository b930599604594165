"""Hand models by name."""

import os
from functools import cache

from handcast.errors import HandcastError
from handcast.hands.builtin import BuiltinHand
from handcast.hands.model import HandModel

# Contacts can follow a mesh whose files are not at hand.
VERTEX_COUNTS = {"builtin": 714, "mano": 778}


def check_hand_name(name: str) -> None:
    if name not in VERTEX_COUNTS:
        raise HandcastError(f"there is no hand model named {name!r}; choose from {', '.join(VERTEX_COUNTS)}")


def hand_model(name: str = "builtin") -> HandModel:
    check_hand_name(name)
    return _mano(os.environ.get("HANDCAST_MANO")) if name == "mano" else _builtin()


def drawable_name(name: str) -> str:
    """That model if its files are at hand, else the built-in one."""
    return name if name == "mano" and os.environ.get("HANDCAST_MANO") else "builtin"


_builtin = cache(BuiltinHand)


@cache
def _mano(folder: str | None) -> HandModel:
    from handcast.hands.mano import Mano

    return Mano(folder)
