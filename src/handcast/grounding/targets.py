"""What a sentence means in a scene: the thing to take and its destination, in 3D."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import logit

from handcast.data.target import Target
from handcast.geometry import project, unit
from handcast.geometry.cameras import in_front
from handcast.grounding.depth import Scene
from handcast.grounding.detector import Candidate, ThingDetector
from handcast.grounding.sentence import Instruction, Name
from handcast.hands.skeleton import SIDES

# Log-odds: by which a candidate may trail the best and still be "the left one", and that being at its anchor adds.
_ALIKE, _ANCHORED = 4.0, 2.0
# The log-odds that a candidate loses for each metre by which it is further than the second, or larger than the third.
_AWKWARD, _NEAR, _HANDY = 3.0, 0.8, 0.3
# Metres: how far inside a large destination a thing is put, and the gap that "beside" leaves.
_INSET, _GAP = 0.15, 0.02
# Metres from a thing's outline within which fingertips that are over it hold it.
_GRIP = 0.04
# Metres across, from which a thing no longer stands in for a part of it.
_FURNITURE = 0.5
# Parts that are at the top of their thing, and how far from its middle, as a share of its box's height.
_ON_TOP, _TOP = r"\b(?:lid|cap|top)$", 0.35


class Grounding(NamedTuple):
    target: Target | None = None
    destination: Target | None = None
    # The side that the sentence asks for, or "both".
    hand: str | None = None
    # The names that were looked for and not found.
    missing: tuple[str, ...] = ()


def ground(scene: Scene, instruction: Instruction, detector: ThingDetector) -> Grounding:
    """A tool is taken first, and what it works on is then its destination."""
    thing, goal, missing = instruction.thing, instruction.destination, []

    def find(name: Name | None, apart_from: Target | None = None) -> Target | None:
        found = _find(scene, name, detector, apart_from)
        missing.extend([name.words] if name and not found else [])
        return found

    if target := find(instruction.tool):
        goal = thing or goal
    elif thing:
        target = find(thing)
    if target is None and instruction.holding:
        # A hand often hides what it holds, so the sentence is believed.
        target = _whatever_is_held(scene, instruction.hand)
    if target and target.box is not None and instruction.holding is not False:
        target = replace(target, held_by=_holder(scene, target, bool(instruction.holding)))
    destination = find(goal, target) if target or not thing else None
    if target and destination:
        if not target.held_by:
            target, destination = _beside(scene, target, destination), _beside(scene, destination, target)
        destination = _arrival(scene, target, destination, instruction.beside)
    stands_in = target and thing and thing.anchor and target.phrase == thing.anchor.words
    if target and thing and stands_in and re.search(_ON_TOP, thing.words):
        target = _top_of(target)
    return Grounding(target, destination, instruction.hand, tuple(missing))


def _find(scene: Scene, name: Name | None, detector: ThingDetector, apart_from: Target | None = None) -> Target | None:
    if name is None or scene.picture is None:
        return None
    options = [
        _placed(scene, name.words, candidate)
        for candidate in detector(scene.picture, name.words)
        if candidate.score >= 0.5
    ]
    if apart_from is not None and apart_from.box is not None:
        options = [option for option in options if not _is_same(option, apart_from)]
    anchor = _find(scene, name.anchor, detector) if name.is_part or len(options) > 1 else None
    if name.is_part and anchor is not None and anchor.size is not None and anchor.size.max() < _FURNITURE:
        options = [option for option in options if _touches(option, anchor, 0.0)] or [anchor]
    if not options:
        return None
    odds = logit(np.clip([option.score or 0 for option in options], 0, 1 - 1e-9))
    odds -= [_AWKWARD * _awkwardness(scene, option) for option in options]
    if anchor is not None:
        odds += [_ANCHORED * _touches(option, anchor, 1.0) for option in options]
    alike = [options[index] for index in np.flatnonzero(odds > odds.max() - _ALIKE)]
    return _chosen(scene, alike, name.place) if name.place else options[odds.argmax()]


def _placed(scene: Scene, words: str, candidate: Candidate) -> Target:
    box = np.asarray(candidate.box, float)
    point, depth, up = scene.place((box[:2] + box[2:]) / 2, box, words)
    return Target(point, words, box, candidate.score, depth * (box[2:] - box[:2]) / np.diag(scene.K)[:2], up)


def _beside(scene: Scene, target: Target, other: Target) -> Target:
    """Placed again, as standing on the same surface as another thing."""
    assert target.box is not None and target.score is not None and other.box is not None
    return _placed(scene.knowing(other.box, other.phrase), target.phrase, Candidate(target.box, target.score))


def _top_of(whole: Target) -> Target:
    assert whole.size is not None and whole.up is not None
    return replace(whole, point=whole.point + _TOP * whole.size[1] * whole.up)


def _awkwardness(scene: Scene, target: Target) -> float:
    assert target.size is not None
    return max(0, float(np.linalg.norm(scene.in_camera(target.point))) - _NEAR) + max(0, target.size.max() - _HANDY)


def _chosen(scene: Scene, options: list[Target], place: str) -> Target:
    points = scene.in_camera(np.array([option.point for option in options]))
    across, away = points[:, 0] / points[:, 2], np.linalg.norm(points, axis=-1)
    ranks = {"left": across, "right": -across, "middle": np.abs(across - across.mean()), "near": away, "far": -away}
    return options[ranks[place].argmin()]


def _touches(target: Target, other: Target, margin: float) -> bool:
    """Whether their boxes meet, once the first has grown by this share of its size on every side."""
    assert target.box is not None and other.box is not None
    grown = margin * (target.box[2:] - target.box[:2])
    return bool((target.box[:2] - grown < other.box[2:]).all() and (target.box[2:] + grown > other.box[:2]).all())


def _is_same(target: Target, other: Target) -> bool:
    assert target.box is not None and other.box is not None
    return bool(np.abs(target.box - other.box).max() < 0.25 * (other.box[2:] - other.box[:2]).max())


def _whatever_is_held(scene: Scene, asked: str | None) -> Target | None:
    """For "put it down". A hand in the picture is the likelier one, and then the right."""
    sides = [side for side in (1, 0) if side in scene.fingertips and asked != SIDES[1 - side]]
    shown = [] if scene.picture is None else scene.hands_over(np.array([0, 0, *scene.picture.shape[1::-1]]))
    side = next((side for side in sides if side in shown), sides[0] if sides else None)
    return None if side is None else Target(scene.in_world(scene.fingertips[side].mean(0)), held_by=SIDES[side])


def _holder(scene: Scene, target: Target, is_held: bool) -> str | None:
    """The hand that is over the thing and, unless the sentence says that it `is_held`, at its depth too."""
    assert target.box is not None and target.size is not None
    point, reach = scene.in_camera(target.point), np.inf if is_held else target.size.max() / 2 + _GRIP
    gaps = [(np.linalg.norm(scene.fingertips[side].mean(0) - point), side) for side in scene.hands_over(target.box)]
    return SIDES[min(gaps)[1]] if gaps and min(gaps)[0] < reach else None


def _arrival(scene: Scene, target: Target, destination: Target, beside: bool) -> Target:
    """The destination, with its point where the fingertips should end: next to it, or over its nearer part."""
    assert destination.box is not None and destination.size is not None and destination.up is not None
    own = np.zeros(2) if target.size is None else target.size
    if beside:
        way = target.point - destination.point
        way = unit(way - destination.up * (way @ destination.up) + 1e-9)
        return replace(destination, point=destination.point + way * ((destination.size[0] + own[0]) / 2 + _GAP))
    box, start = destination.box, scene.in_camera(target.point)
    inset: ndarray = (box[2:] - box[:2]) * np.minimum(0.5, _INSET / destination.size)
    pixel = project(scene.K, in_front(start, 0.05)).clip(box[:2] + inset, box[2:] - inset)
    point = destination.point if (destination.size < 2 * _INSET).all() else scene.place(pixel).point
    return replace(destination, point=point + destination.up * min(own.min() / 2, 0.05))
