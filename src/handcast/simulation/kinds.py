"""The kinds of object, with what people call them and how they lie on a table."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from handcast.simulation import fixtures, portables
from handcast.simulation.objects import Bodies, Thing

COLOURS = {
    "red": (0.85, 0.12, 0.1),
    "orange": (0.98, 0.5, 0.08),
    "yellow": (0.95, 0.85, 0.12),
    "green": (0.15, 0.65, 0.2),
    "blue": (0.12, 0.3, 0.9),
    "purple": (0.52, 0.18, 0.72),
    "pink": (0.98, 0.52, 0.72),
    "white": (0.93, 0.93, 0.92),
    "black": (0.13, 0.13, 0.14),
}


class Kind(NamedTuple):
    make: Callable[..., Bodies]
    # Besides its own name.
    synonyms: tuple[str, ...]
    # Any way round; as a hand left it; as a hand cuts; or with its front to the person.
    lies: Literal["anyhow", "to hand", "to cut", "facing"] = "anyhow"
    # Whether `make` is told if it is open.
    opens: bool = False
    colours: tuple[str, ...] = tuple(COLOURS)


KINDS = {
    "mug": Kind(portables.mug, ("coffee mug", "tea mug")),
    "cup": Kind(portables.cup, ("beaker", "tumbler", "glass")),
    "bottle": Kind(portables.bottle, ("water bottle", "flask")),
    "can": Kind(portables.can, ("tin", "soda can")),
    "jar": Kind(portables.jar, ("jam jar", "canister")),
    "box": Kind(portables.box, ("package", "carton", "parcel"), "to hand"),
    "cube": Kind(portables.cube, ("block", "brick"), "to hand"),
    "ball": Kind(portables.ball, ("sphere", "toy ball")),
    "pen": Kind(portables.pen, ("marker", "crayon"), "to hand"),
    "phone": Kind(portables.phone, ("mobile", "smartphone"), "to hand"),
    "sponge": Kind(portables.sponge, ("scourer", "scrubber"), "to hand"),
    "knife": Kind(portables.knife, ("kitchen knife", "bread knife"), "to cut"),
    "bowl": Kind(fixtures.bowl, ("dish", "basin"), "to hand", opens=True),
    "basket": Kind(fixtures.basket, ("tub", "bin")),
    "tray": Kind(fixtures.tray, ("crate", "container"), "facing"),
    "plate": Kind(fixtures.plate, ("platter", "dinner plate")),
    "board": Kind(fixtures.board, ("cutting board", "chopping board", "mat"), "facing"),
    "table": Kind(fixtures.spill, ("counter", "worktop", "desk", "surface")),
    "loaf": Kind(fixtures.loaf, ("bread", "cake"), "to cut", colours=("orange", "yellow", "white")),
    "cucumber": Kind(fixtures.cucumber, ("courgette", "zucchini"), "to cut", colours=("green", "yellow")),
    "chest": Kind(fixtures.chest, ("case", "toolbox", "trunk"), "facing", opens=True),
    "drawer": Kind(fixtures.drawer, ("top drawer",), "facing", opens=True),
    "button": Kind(fixtures.button, ("buzzer", "switch")),
    "dial": Kind(fixtures.dial, ("knob", "timer")),
}


def make_thing(kind: str, colour: str, rng: Generator, is_open: bool | None = None) -> Thing:
    """A kind that opens is open or shut at random, unless `is_open` says."""
    shade = (np.array(COLOURS[colour]) * rng.uniform(0.85, 1.05) + rng.normal(0, 0.025, 3)).clip(0.02, 1)
    state = [rng.random() < 0.5 if is_open is None else is_open] if KINDS[kind].opens else []
    return Thing(kind, colour, *KINDS[kind].make(shade, rng, *state))
