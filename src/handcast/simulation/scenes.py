"""What is on the table, and the sentence that picks one thing out of it."""

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from handcast.geometry import rigid
from handcast.hands.skeleton import SIDES
from handcast.simulation.actions import Action
from handcast.simulation.cast import Cast
from handcast.simulation.grasps import UP, Unworkable, heading, inward, turn
from handcast.simulation.kinds import KINDS, make_thing
from handcast.simulation.objects import Thing
from handcast.simulation.seat import Seat
from handcast.simulation.timeline import Pose
from handcast.simulation.wordings import EVERYDAY_THINGS, listed
from handcast.simulation.working import CUTTING_TURN

# Metres from the person, and radians to either side.
_NEAREST, _FURTHEST, _WIDEST = 0.2, 0.7, 0.8
# Large things are rarer, to leave room. The table is only ever wiped.
_RARITY = {"table": 0.0} | dict.fromkeys(("chest", "drawer", "basket", "tray", "plate", "board"), 0.4)
_CHANCES = np.array([_RARITY.get(kind, 1.0) for kind in KINDS])


def choose_things(action: Action, rng: Generator) -> list[Thing]:
    """Two to five things: the target, then the other object, then distractors.

    One of them often shares the target's kind or its colour, so that a sentence must be read whole.
    """
    kind = str(rng.choice(action.targets))
    names = [(kind, str(rng.choice(KINDS[kind].colours)))]
    count = rng.integers(3 if action.others else 2, 6)
    while len(names) < count:
        like, shares = names[rng.integers(len(names))], rng.choice(["kind", "colour", ""], p=[0.3, 0.15, 0.55])
        kind = str(rng.choice(list(KINDS), p=_CHANCES / _CHANCES.sum()))
        kind = like[0] if shares == "kind" and like[0] != "table" else kind
        kind = str(rng.choice(action.others)) if action.others and len(names) == 1 else kind
        colours = KINDS[kind].colours
        colour = like[1] if shares == "colour" and like[1] in colours else str(rng.choice(colours))
        if (kind, colour) not in names:
            names.append((kind, colour))
    states = {0: action.is_open, 1: True if action.others else None}
    return [make_thing(kind, colour, rng, states.get(index)) for index, (kind, colour) in enumerate(names)]


def lay_out(things: list[Thing], seat: Seat, rng: Generator) -> tuple[dict[Thing, Pose], int]:
    """Places within reach and apart from each other, drawn alike for the target and the rest; and the leading hand."""
    radii, shape = np.array([thing.radius for thing in things]), (400, len(things))
    away = rng.uniform(np.maximum(_NEAREST, radii + 0.17), _FURTHEST, shape)
    bearing = rng.uniform(-_WIDEST, _WIDEST, shape)
    places = away[..., None] * np.stack([np.sin(bearing), np.cos(bearing), np.zeros(shape)], -1)
    places = places[(seat.inside_table(places) > 0.7 * radii).all(1)]
    gaps = np.linalg.norm(places[:, :, None] - places[:, None], axis=-1) - radii - radii[:, None] + np.eye(len(things))
    if not len(roomy := np.flatnonzero((gaps > 0.05).all((1, 2)))):
        raise Unworkable
    chosen = places[roomy[0]]
    # The nearer hand is the likelier one.
    sides = (chosen[:, 0] + rng.normal(0.02, 0.12, len(things)) > 0).astype(int).tolist()
    if things[0].kind == "knife":
        sides[1] = sides[0]
    yaws = np.array([_yaw(*each, rng) for each in zip(things, chosen, sides, strict=True)])
    return dict(zip(things, rigid(turn(UP, yaws), chosen), strict=True)), sides[0]


def _yaw(thing: Thing, place: ndarray, side: int, rng: Generator) -> float:
    """A thing that a hand left has its +x outward."""
    lies = KINDS[thing.kind].lies
    if lies == "anyhow":
        return rng.uniform(0, 2 * np.pi)
    if lies == "facing":
        return 0.8 * np.arctan2(-place[0], place[1]) + rng.normal(0, 0.08)
    x, y, _ = heading(side, place)
    turned = CUTTING_TURN + rng.uniform(-0.2, 0.2) if lies == "to cut" else rng.uniform(-0.5, 0.5)
    return np.arctan2(-x, y) + inward(side) * turned + np.pi * (side == 0)


def instruction(action: Action, cast: Cast, things: list[Thing], rng: Generator, any_nouns: bool = False) -> str:
    """With `any_nouns`, half of the sentences name other things than the scene has."""
    is_literal = cast.wording in listed(action.wordings.literal)
    strangers = listed(action.wordings.nouns if is_literal else EVERYDAY_THINGS)
    swapped = any_nouns and rng.random() < 0.5

    def name(thing: Thing) -> str:
        noun = rng.choice(KINDS[thing.kind].synonyms) if rng.random() < 0.3 else thing.kind
        only_one = sum(other.kind == thing.kind for other in things) == 1
        plain = thing.kind == "table" or ((only_one or swapped) and rng.random() < (0.8 if swapped else 0.4))
        noun = rng.choice(strangers) if swapped else noun
        return f"the {noun}" if plain else f"the {thing.colour} {noun}"

    sentence = cast.wording.format(name(cast.target), name(cast.other))
    if not action.two_handed and "hand" not in cast.wording and rng.random() < 0.2:
        sentence += f" with {rng.choice(['the', 'your'])} {SIDES[cast.side]} hand"
    if rng.random() < 0.1:
        sentence = f"{rng.choice(['please', 'now', 'can you'])} {sentence}"
    return f"{sentence.capitalize()}." if rng.random() < 0.3 else sentence
