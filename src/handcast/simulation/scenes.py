"""What is on the table, and the sentence that picks one thing out of it."""

import numpy as np
from numpy.random import Generator

from handcast.geometry import rigid
from handcast.hands.skeleton import SIDES
from handcast.simulation.actions import Action, Cast
from handcast.simulation.grasps import UP, Unworkable, turn
from handcast.simulation.objects import COLOURS, KINDS, Thing, make_thing
from handcast.simulation.timeline import Pose

_SYNONYMS = {"cube": "block", "dial": "knob", "can": "tin", "cup": "beaker", "box": "package"}


def choose_things(action: Action, rng: Generator) -> list[Thing]:
    """Two to five things: the target, then the other object, then distractors.

    One of them often shares the target's kind or its colour, so that a sentence must be read whole.
    """
    names = [(str(rng.choice(action.targets)), str(rng.choice(list(COLOURS))))]
    count = rng.integers(3 if action.others else 2, 6)
    while len(names) < count:
        kind, colour = str(rng.choice(list(KINDS))), str(rng.choice(list(COLOURS)))
        like = names[rng.integers(len(names))]
        kind, colour = [(like[0], colour), (kind, like[1]), (kind, colour)][rng.choice(3, p=[0.3, 0.15, 0.55])]
        kind = str(rng.choice(action.others)) if action.others and len(names) == 1 else kind
        if (kind, colour) not in names:
            names.append((kind, colour))
    return [make_thing(kind, colour, rng) for kind, colour in names]


def lay_out(things: list[Thing], rng: Generator) -> dict[Thing, Pose]:
    """Places within reach and apart from each other, drawn alike for the target and the rest."""
    radii = np.array([thing.body.radius for thing in things])
    places = rng.uniform([-0.27, 0.3, 0], [0.27, 0.52, 0], (400, len(things), 3))
    gaps = np.linalg.norm(places[:, :, None] - places[:, None], axis=-1) - radii - radii[:, None] + np.eye(len(things))
    if not len(roomy := np.flatnonzero(gaps.min((1, 2)) > 0.045)):
        raise Unworkable
    return dict(zip(things, rigid(turn(UP, rng.uniform(0, 2 * np.pi, len(things))), places[roomy[0]]), strict=True))


def instruction(action: Action, cast: Cast, things: list[Thing], rng: Generator) -> str:
    def name(thing: Thing) -> str:
        noun = _SYNONYMS.get(thing.kind, thing.kind) if rng.random() < 0.25 else thing.kind
        only_one = sum(other.kind == thing.kind for other in things) == 1
        return f"the {noun}" if only_one and rng.random() < 0.3 else f"the {thing.colour} {noun}"

    sentence = str(rng.choice(action.wordings)).format(name(cast.target), name(cast.other))
    if not action.two_handed and rng.random() < 0.2:
        sentence += f" with {rng.choice(['the', 'your'])} {SIDES[cast.side]} hand"
    return f"{sentence.capitalize()}." if rng.random() < 0.3 else sentence
