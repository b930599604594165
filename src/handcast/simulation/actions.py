"""What the hands do. Each action is a script of moves, with its wordings and the objects that suit it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from handcast.geometry import rigid, unit
from handcast.simulation.grasps import UP, Unworkable, heading, inward, palm_down, plan_touch, turn
from handcast.simulation.objects import Body, Grip, Thing
from handcast.simulation.postures import FLAT, POINTING
from handcast.simulation.timeline import FPS, Pose, Timeline, ease, shares, shifted, turned


class Cast(NamedTuple):
    """Who and what takes part: the leading hand, its object, a second object, and the first frame of motion."""

    side: int
    target: Thing
    other: Thing
    start: int


class Performed(NamedTuple):
    # The body that the leading hand works on, and the frame that gives the contact point.
    body: Body
    contact: int
    end: int


def _pick_up(line: Timeline, cast: Cast) -> Performed:
    body, contact = _take(line, cast)
    return Performed(body, contact, line.carry_to(cast.side, _aloft(line, body), contact + 1, leaving=0.06))


def _put_down(line: Timeline, cast: Cast) -> Performed:
    body, side = cast.target.body, cast.side
    place = _beside(line, cast)
    for piece in cast.target.bodies:
        line.bodies[piece][:] = place @ piece.T_object_body
    grasp = line.plan(side, body, _any_grip(line, body))
    line.hold(side, body, grasp)
    above = np.array(
        [inward(side) * line.rng.uniform(0, 0.15), line.rng.uniform(0.24, 0.32), line.rng.uniform(0.05, 0.1)]
    )
    line.carry(side, rigid(place[:3, :3], above)[None], -1)
    line.postures[:, side], line.glances[cast.start] = grasp.closed, place[:3, 3]
    line.first_sight = above + body.height / 2 * UP
    contact = line.carry_to(side, place, cast.start, leaving=0.03, arriving=0.12)
    return Performed(body, contact, line.let_go(side, contact + 2))


def _move_next_to(line: Timeline, cast: Cast) -> Performed:
    body, contact = _take(line, cast)
    place, arc = _beside(line, cast), line.rng.uniform(0.08, 0.2)
    if np.linalg.norm(place - line.bodies[body][0]) < 0.1:
        raise Unworkable
    line.glances[contact] = place[:3, 3]
    return Performed(body, contact, line.let_go(cast.side, line.carry_to(cast.side, place, contact + 1, arc, arc) + 2))


def _push(line: Timeline, cast: Cast) -> Performed:
    body, side, rng = cast.target.body, cast.side, line.rng
    pose = line.bodies[body][0].copy()
    away = turn(UP, rng.normal(0, 0.15)) @ unit(heading(side, pose[:3, 3]) + np.array([0, 1, 0]))
    aim = pose[:3, 3] + np.clip(0.5 * body.height, 0.03, 0.06) * UP + 0.012 * inward(side) * np.cross(UP, away)
    rotation = palm_down(away, rng.uniform(-0.25, 0.05), inward(side) * rng.uniform(0, 0.15))
    touch = plan_touch(line.person, side, body, pose, FLAT, rotation, np.stack([aim, away]))
    contact = line.reach(side, body, touch, cast.start)
    end = line.carry_to(side, shifted(pose, rng.uniform(0.1, 0.18) * away), contact - 2)
    return Performed(body, contact - 2, line.let_go(side, end))


def _press(line: Timeline, cast: Cast) -> Performed:
    cap, side, rng = _part(cast.target), cast.side, line.rng
    pose = line.bodies[cap][0].copy()
    rotation = palm_down(heading(side, pose[:3, 3]), rng.uniform(-0.55, -0.3), inward(side) * rng.uniform(0, 0.3))
    touch = plan_touch(line.person, side, cap, pose, POINTING, rotation, np.stack([pose[:3, 3] + cap.height * UP, -UP]))
    contact = line.reach(side, cap, touch, cast.start)
    depth = 0.01 * ease(2.6 * (0.5 - np.abs(shares(line.frames(rng.uniform(0.45, 0.8))) - 0.5)))
    return Performed(cap, contact, line.let_go(side, line.carry(side, shifted(pose, -depth[:, None] * UP), contact)))


def _pour(line: Timeline, cast: Cast) -> Performed:
    body, side, rng = cast.target.body, cast.side, line.rng
    contact = line.grasp(side, body, body.grips[0], cast.start)
    pose, vessel = line.bodies[body][0].copy(), line.bodies[cast.other.body][0, :3, 3]
    # The forearm turns palm down, which tips the mouth toward the other hand.
    axis, angle = -inward(side) * heading(side, vessel), rng.uniform(1.6, 1.95)
    mouth = vessel + (cast.other.body.height + body.radius + rng.uniform(0.025, 0.045)) * UP
    pivot = mouth - turn(axis, angle) @ UP * (body.height - body.grips[0].height)
    upright = rigid(pose[:3, :3], pivot - body.grips[0].height * UP + 0.02 * UP - 0.03 * np.cross(axis, UP))
    line.glances[contact] = mouth
    lifted = line.carry_to(side, upright, contact + 1, leaving=0.12, arriving=0.02)
    tipping = ease(shares(line.frames(0.8)))
    tilt = np.concatenate([tipping, np.ones(line.frames(rng.uniform(0.4, 0.8))), 1 - tipping])
    poses = turned(upright, turn(axis, angle * tilt), upright[:3, 3] + body.grips[0].height * UP)
    poses[:, :3, 3] += tilt[:, None] * (0.03 * np.cross(axis, UP) - 0.02 * UP)
    for frame in np.flatnonzero(tilt > 0.9).tolist():
        lip = 0.008 if cast.target.kind == "bottle" else 0.6 * body.grips[0].width / 2
        line.streams[lifted + 1 + frame] = poses[frame, :3, 3] + body.height * poses[frame, :3, 2] - lip * UP
    return Performed(body, contact, line.carry(side, poses, lifted))


def _stir(line: Timeline, cast: Cast) -> Performed:
    spoon, side, rng = _part(cast.target), cast.side, line.rng
    contact = line.grasp(side, spoon, spoon.grips[0], cast.start)
    pose, bowl = line.bodies[spoon][0].copy(), line.bodies[cast.target.body][0, :3, 3]
    lean = np.cross(pose[:3, 2], UP)
    raised = turn(unit(lean), min(0.6, np.arcsin(np.linalg.norm(lean)))) @ pose[:3, :3]
    standing = rigid(raised, bowl + 0.022 * UP - 0.03 * raised[:, 2] * [1, 1, 0])
    start = line.carry_to(side, standing, contact + 1, leaving=0.02, arriving=0.01)
    time = np.arange(1, line.frames(rng.uniform(1.6, 2.2)) + 1) / FPS
    phase = rng.choice([-1, 1]) * 2 * np.pi * rng.uniform(1.3, 1.9) * time
    radius = 0.36 * cast.target.body.radius * ease(time / 0.4) * ease((time[-1] - time) / 0.4)
    circle = radius[:, None] * np.stack([np.cos(phase), np.sin(phase), 0 * phase], -1)
    return Performed(spoon, contact, line.carry(side, shifted(standing, circle), start))


def _shake(line: Timeline, cast: Cast) -> Performed:
    body, contact, lifted = _pick_up(line, cast)
    rng, pose = line.rng, line.bodies[body][-1].copy()
    time = np.arange(1, line.frames(rng.uniform(1.2, 1.7)) + 1) / FPS
    wave = np.sin(2 * np.pi * rng.uniform(2.6, 3.4) * time) * ease(time / 0.25) * ease((time[-1] - time) / 0.25)
    tilt = turn(heading(cast.side, pose[:3, 3]), rng.uniform(0.15, 0.35) * wave)
    poses = turned(pose, tilt, line.wrists[-1, cast.side, :3, 3])
    poses[:, :3, 3] += rng.uniform(0.028, 0.042) * wave[:, None] * unit(UP + rng.normal(0, 0.3, 3))
    return Performed(body, contact, line.carry(cast.side, poses, lifted))


def _twist(line: Timeline, cast: Cast) -> Performed:
    knob = _part(cast.target)
    contact = line.grasp(cast.side, knob, knob.grips[0], cast.start)
    end = _turn_by_hand(line, cast.side, knob, line.rng.choice([-1, 1]), 0, contact + 1)
    return Performed(knob, contact, line.let_go(cast.side, end + 2))


def _hand_over(line: Timeline, cast: Cast) -> Performed:
    body, giver, taker, rng = cast.target.body, cast.side, 1 - cast.side, line.rng
    low, top = body.grips
    contact = line.grasp(giver, body, low._replace(height=0.05), cast.start)
    between = rigid(line.bodies[body][0, :3, :3], np.array([0, 0.33, 0.04]) + rng.uniform(-0.025, 0.025, 3))
    offered = line.carry_to(giver, between, contact + 1, leaving=0.08)
    taken = max(offered, line.grasp(taker, body, top, offered - 10))
    released = line.let_go(giver, taken + 2)
    aside = shifted(between, np.array([inward(taker) * rng.uniform(0.12, 0.2), rng.uniform(-0.03, 0.04), 0.01]))
    return Performed(body, contact, max(released, line.carry_to(taker, aside, taken + 12, leaving=0.02)))


def _unscrew(line: Timeline, cast: Cast) -> Performed:
    jar, lid, side = cast.target.body, _part(cast.target), cast.side
    held = line.grasp(1 - side, jar, jar.grips[0], cast.start)
    contact = line.grasp(side, lid, lid.grips[0], cast.start + int(line.rng.integers(4, 14)))
    end = _turn_by_hand(line, side, lid, 1, 0.002, max(held, contact) + 1)
    off = shifted(line.bodies[lid][-1], np.array([inward(side) * line.rng.uniform(0.1, 0.16), -0.02, 0.02]))
    return Performed(lid, contact, line.carry_to(side, off, end + 1, leaving=0.07))


def _take(line: Timeline, cast: Cast) -> tuple[Body, int]:
    body = cast.target.body
    return body, line.grasp(cast.side, body, _any_grip(line, body), cast.start)


def _any_grip(line: Timeline, body: Body) -> Grip:
    """Nobody lifts a tall thing by its top, given the choice."""
    return body.grips[line.rng.integers(len(body.grips)) if body.height < 0.15 else 0]


def _part(thing: Thing) -> Body:
    if thing.part is None:
        raise Unworkable
    return thing.part


def _aloft(line: Timeline, body: Body) -> Pose:
    """Above its place, and nearer the person."""
    pose, rng = line.bodies[body][-1], line.rng
    offset = rng.uniform(0.1, 0.5) * (np.array([0, 0.28, 0]) - pose[:3, 3]) + rng.uniform(0.1, 0.17) * UP
    return shifted(turned(pose, turn(rng.normal(0, 0.08, 3), 1.0), pose[:3, 3]), offset)


def _beside(line: Timeline, cast: Cast) -> Pose:
    """A place for the target close to the other object, on the side that the hand comes from."""
    neighbour, rng = line.bodies[cast.other.body][0, :3, 3], line.rng
    direction = turn(UP, inward(cast.side) * rng.uniform(0.9, 1.7)) @ np.array([0, -1, 0])
    gap = cast.target.body.radius + cast.other.body.radius + rng.uniform(0.02, 0.05)
    return rigid(line.bodies[cast.target.body][0, :3, :3], neighbour + gap * direction)


def _turn_by_hand(line: Timeline, side: int, body: Body, sense: int, rise: float, start: int) -> int:
    """Two strokes about the body's axis, with a fresh grip between them."""
    angle, progress = sense * line.rng.uniform(0.6, 0.85), ease(shares(line.frames(0.45)))
    for stroke in range(2):
        start = line.regrip(side, -angle, start) if stroke else start
        pose = line.bodies[body][-1]
        poses = turned(pose, turn(UP, angle * progress), pose[:3, 3])
        poses[:, 2, 3] += rise * progress
        start = line.carry(side, poses, start)
    return start


@dataclass(frozen=True)
class Action:
    perform: Callable[[Timeline, Cast], Performed]
    targets: tuple[str, ...]
    # {0} is the target and {1} the other object.
    wordings: tuple[str, ...]
    # The kinds that the other object must have, if it matters.
    others: tuple[str, ...] = ()
    two_handed: bool = False


_HANDY = ("mug", "cup", "bottle", "can", "jar", "box", "cube", "ball")
ACTIONS = {
    "pick up": Action(
        _pick_up, _HANDY, ("pick up {0}", "pick {0} up", "lift {0}", "grab {0}", "take {0} from the table")
    ),
    "put down": Action(
        _put_down,
        _HANDY,
        ("put down {0} next to {1}", "put {0} down by {1}", "set {0} down beside {1}", "lay {0} down near {1}"),
    ),
    "move next to": Action(
        _move_next_to, _HANDY, ("move {0} next to {1}", "bring {0} over to {1}", "take {0} and place it beside {1}")
    ),
    "push": Action(
        _push,
        ("mug", "can", "jar", "box", "cube", "bowl"),
        ("push {0}", "push {0} away", "slide {0} away", "nudge {0} back"),
    ),
    "press": Action(_press, ("button",), ("press {0}", "hit {0}", "tap {0}", "press down on {0}")),
    "pour": Action(
        _pour,
        ("bottle", "can", "cup"),
        ("pour {0} into {1}", "pour from {0} into {1}", "fill {1} from {0}", "empty {0} into {1}"),
        others=("mug", "cup", "bowl"),
    ),
    "stir": Action(_stir, ("bowl",), ("stir {0}", "stir {0} with the spoon", "mix what is in {0}", "give {0} a stir")),
    "shake": Action(
        _shake, ("bottle", "can", "jar", "box"), ("shake {0}", "give {0} a shake", "pick up {0} and shake it")
    ),
    "twist": Action(_twist, ("dial",), ("twist {0}", "turn {0}", "rotate {0}", "give {0} a turn")),
    "hand over": Action(
        _hand_over,
        ("bottle", "can"),
        ("hand {0} over to the other hand", "pass {0} from one hand to the other", "take {0} and switch hands"),
        two_handed=True,
    ),
    "unscrew": Action(
        _unscrew,
        ("jar",),
        ("unscrew the lid of {0}", "open {0}", "take the lid off {0}", "unscrew {0}"),
        two_handed=True,
    ),
}
