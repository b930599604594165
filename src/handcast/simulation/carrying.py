"""Scripts of the actions that take a whole thing somewhere."""

import numpy as np
from numpy import ndarray

from handcast.geometry import unit
from handcast.simulation.cast import Cast, Performed, over_other, take_hold
from handcast.simulation.fixtures import FLOOR
from handcast.simulation.grasps import UP, Unworkable, heading, inward, palm_down, plan_touch, turn
from handcast.simulation.postures import FLAT
from handcast.simulation.timeline import Timeline, ease, shares, shifted, strokes, turned


def pick_up(line: Timeline, cast: Cast) -> Performed:
    contact = take_hold(line, cast)
    end = _lift(line, cast, line.rng.uniform(0.14, 0.22), contact + 1)
    return Performed(cast.target.body, contact, end, end)


def put_down(line: Timeline, cast: Cast) -> Performed:
    start = take_hold(line, cast)
    if "{1}" in cast.wording:
        return _set_down(line, cast, _beside(line, cast), start)
    here = line.bodies[cast.target.body][-1, :3, 3]
    return _set_down(line, cast, here * [1, 1, 0] + line.rng.uniform(0.1, 0.14) * heading(cast.side, here), start)


def move_next_to(line: Timeline, cast: Cast) -> Performed:
    place = _beside(line, cast)
    if np.linalg.norm(place - line.bodies[cast.target.body][0, :3, 3]) < 0.1:
        raise Unworkable
    return _set_down(line, cast, place, take_hold(line, cast))


def place_in(line: Timeline, cast: Cast) -> Performed:
    # The rim leaves no room for a hand at the side.
    start = take_hold(line, cast, cast.target.body.grips[-1])
    place = line.bodies[cast.other.body][0, :3, 3] + np.array([*line.rng.normal(0, 0.006, 2), FLOOR])
    return _set_down(line, cast, place, start, rim=cast.other.body.height)


def push(line: Timeline, cast: Cast) -> Performed:
    body, side, rng = cast.target.body, cast.side, line.rng
    pose = line.bodies[body][0].copy()
    away = turn(UP, rng.normal(0, 0.06)) @ unit(heading(side, pose[:3, 3]) + np.array([0, 1, 0]))
    aim = pose[:3, 3] + np.clip(0.5 * body.height, 0.024, 0.06) * UP + 0.012 * inward(side) * np.cross(UP, away)
    rotation = palm_down(away, rng.uniform(-0.25, -0.1), inward(side) * rng.uniform(0, 0.12))
    touch = plan_touch(line.person, side, body, pose, FLAT, rotation, np.stack([aim, away]))
    contact = line.reach(side, body, touch, cast.start) - 2
    end = line.carry_to(side, shifted(pose, rng.uniform(0.12, 0.15) * away), contact)
    if line.seat.inside_table(line.bodies[body][-1, :3, 3]) < 0:
        raise Unworkable
    return Performed(body, contact, line.let_go(side, end))


def pour(line: Timeline, cast: Cast) -> Performed:
    body, side, rng = cast.target.body, cast.side, line.rng
    grip, vessel = body.grips[0], line.bodies[cast.other.body][0, :3, 3]
    contact = take_hold(line, cast, grip)
    # The forearm turns palm down, which tips the mouth toward the other hand.
    axis, angle = -inward(side) * heading(side, vessel), rng.uniform(1.7, 1.85)
    mouth = vessel + (cast.other.body.height + body.radius + rng.uniform(0.03, 0.04)) * UP
    pivot = mouth - turn(axis, angle) @ UP * (body.height - grip.height)
    place = pivot - grip.height * UP + 0.02 * UP - 0.03 * np.cross(axis, UP)
    upright = line.facing_hand(side, body, place)
    line.glances[contact] = mouth
    lifted = line.carry_to(side, upright, contact + 1, leaving=0.03 if cast.held else 0.12, arriving=0.02)
    tipping = ease(shares(line.frames(0.75)))
    tilt = np.concatenate([tipping, np.ones(line.frames(0.5)), 1 - tipping])
    poses = turned(upright, turn(axis, angle * tilt), place + grip.height * UP)
    poses[:, :3, 3] += tilt[:, None] * (0.03 * np.cross(axis, UP) - 0.02 * UP)
    lips = poses[:, :3, 3] + body.height * poses[:, :3, 2]
    lips[:, 2] -= 0.008 if cast.target.kind == "bottle" else 0.3 * grip.width
    line.streams |= {lifted + 1 + frame: lips[frame] for frame in np.flatnonzero(tilt > 0.9).tolist()}
    end, destination = line.carry(side, poses, lifted), over_other(line, cast)
    if cast.held:
        return Performed(body, lifted + len(tipping), end, destination, lips[len(tipping) - 1])
    return Performed(body, contact, end, destination)


def shake(line: Timeline, cast: Cast) -> Performed:
    body, side, rng = cast.target.body, cast.side, line.rng
    contact = take_hold(line, cast)
    line.glances.setdefault(contact, body)
    lifted = _lift(line, cast, 0.05 if cast.held else rng.uniform(0.14, 0.17), contact + 1)
    pose, wave = line.bodies[body][-1].copy(), np.sin(strokes(3, line.frames(1.2)))
    tilt = turn(heading(side, pose[:3, 3]), inward(side) * rng.uniform(0.18, 0.26) * wave)
    poses = turned(pose, tilt, line.wrists[-1, side, :3, 3])
    poses[:, :3, 3] += rng.uniform(0.042, 0.05) * wave[:, None] * unit(UP + rng.normal(0, 0.08, 3))
    return Performed(body, lifted if cast.held else contact, line.carry(side, poses, lifted))


def hand_over(line: Timeline, cast: Cast) -> Performed:
    body, giver, taker, rng = cast.target.body, cast.side, 1 - cast.side, line.rng
    low, top = body.grips
    contact = take_hold(line, cast, low._replace(height=0.05))
    between = line.facing_hand(giver, body, np.array([0, 0.33, 0.07]) + rng.uniform(-0.015, 0.015, 3))
    offered = line.carry_to(giver, between, contact + 1, leaving=0.08, arriving=0.01)
    taken = max(offered, line.grasp(taker, body, top, max(cast.start, offered - 12)))
    released = line.let_go(giver, taken + 2)
    aside = shifted(between, np.array([inward(taker) * rng.uniform(0.14, 0.18), 0, 0.02]))
    return Performed(body, contact, max(released, line.carry_to(taker, aside, taken + 12, leaving=0.02)))


def _lift(line: Timeline, cast: Cast, height: float, start: int) -> int:
    """Up, and a little nearer the person."""
    pose, rng = line.bodies[cast.target.body][-1], line.rng
    offset = rng.uniform(0.15, 0.25) * (np.array([0, 0.3, 0]) - pose[:3, 3]) * [1, 1, 0] + height * UP
    aloft = shifted(turned(pose, turn(rng.normal(0, 0.05, 3), 1.0), pose[:3, 3]), offset)
    return line.carry_to(cast.side, aloft, start, leaving=0.4 * height)


def _set_down(line: Timeline, cast: Cast, place: ndarray, start: int, rim: float = 0.0) -> Performed:
    body, side = cast.target.body, cast.side
    if line.seat.inside_table(place) < 0.02:
        raise Unworkable
    line.glances[start] = place
    arc = line.rng.uniform(0.1, 0.13)
    goal = line.facing_hand(side, body, place)
    landed = line.carry_to(side, goal, start + 1, 0.03 if cast.held else arc, arc + rim)
    return Performed(body, landed if cast.held else start, line.let_go(side, landed + 2), landed)


def _beside(line: Timeline, cast: Cast) -> ndarray:
    """A place for the target close to the other object, on the side that it comes from."""
    neighbour, here = line.bodies[cast.other.body][0, :3, 3], line.bodies[cast.target.body][-1, :3, 3]
    direction = turn(UP, line.rng.normal(0, 0.12)) @ unit((here - neighbour) * [1, 1, 0])
    return neighbour + (cast.target.radius + cast.other.radius + line.rng.uniform(0.025, 0.045)) * direction
