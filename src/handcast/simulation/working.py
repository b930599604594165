"""Scripts of the actions that work a part of a thing, or work on it with a tool."""

import numpy as np
from numpy import ndarray

from handcast.geometry import rigid, transform_points, unit
from handcast.simulation.cast import Cast, Performed, over_other, take_hold
from handcast.simulation.fixtures import DRAWER_TRAVEL, LID_SWING
from handcast.simulation.grasps import UP, heading, inward, palm_down, plan_touch, turn
from handcast.simulation.objects import Body
from handcast.simulation.portables import BLADE_REACH
from handcast.simulation.postures import FLAT, POINTING
from handcast.simulation.timeline import Timeline, ease, shares, shifted, strokes, turned

# Radians inward from the forearm to the line through thumb and fingers, when they hold a knife.
CUTTING_TURN = -0.65


def press(line: Timeline, cast: Cast) -> Performed:
    cap, side, rng = cast.part, cast.side, line.rng
    pose = line.bodies[cap][0].copy()
    rotation = palm_down(heading(side, pose[:3, 3]), rng.uniform(-0.5, -0.35), inward(side) * rng.uniform(0.05, 0.25))
    touch = plan_touch(line.person, side, cap, pose, POINTING, rotation, np.stack([pose[:3, 3] + cap.height * UP, -UP]))
    contact = line.reach(side, cap, touch, cast.start)
    depth = 0.01 * ease(2.6 * (0.5 - np.abs(shares(line.frames(0.55)) - 0.5)))
    return Performed(cap, contact, line.let_go(side, line.carry(side, shifted(pose, -depth[:, None] * UP), contact)))


def stir(line: Timeline, cast: Cast) -> Performed:
    spoon, side = cast.part, cast.side
    contact = _take_part(line, cast)
    pose, bowl = line.bodies[spoon][0].copy(), line.bodies[cast.target.body][0, :3, 3]
    lean = np.cross(pose[:3, 2], UP)
    raised = turn(unit(lean), min(0.6, np.arcsin(np.linalg.norm(lean)))) @ pose[:3, :3]
    standing = rigid(raised, bowl + 0.022 * UP - 0.03 * raised[:, 2] * [1, 1, 0])
    start = line.carry_to(side, standing, contact + 1, leaving=0.02)
    # Away from the person first, and then outward: clockwise for a right hand.
    phase, forward = strokes(3, line.frames(1.9)), heading(side, bowl)
    radius = 0.38 * cast.target.body.radius * ease(phase / 2) * ease((phase[-1] - phase) / 2)
    circle = radius[:, None] * (turn(UP, -inward(side) * phase) @ forward)
    return Performed(spoon, contact, line.carry(side, shifted(standing, circle), start))


def twist(line: Timeline, cast: Cast) -> Performed:
    contact = _take_part(line, cast)
    end = _turn_by_hand(line, cast.side, cast.part, twist_sense(cast), 0, contact + 1)
    return Performed(cast.part, contact, line.let_go(cast.side, end + 2))


def twist_sense(cast: Cast) -> int:
    """1 for anticlockwise from above. Unless the sentence says, the fingers swing outward."""
    if "clockwise" not in cast.wording:
        return -inward(cast.side)
    return -1 if " clockwise" in cast.wording else 1


def unscrew(line: Timeline, cast: Cast) -> Performed:
    jar, lid, side = cast.target.body, cast.part, cast.side
    held, contact = line.grasp(1 - side, jar, jar.grips[0], cast.start), _take_part(line, cast)
    end = _turn_by_hand(line, side, lid, 1, 0.002, max(held, contact) + 1)
    off = shifted(line.bodies[lid][-1], np.array([inward(side) * line.rng.uniform(0.12, 0.15), -0.02, 0.04]))
    return Performed(lid, contact, line.carry_to(side, off, end + 1, leaving=0.07))


def open_lid(line: Timeline, cast: Cast) -> Performed:
    return _swing_lid(line, cast, -LID_SWING)


def close_lid(line: Timeline, cast: Cast) -> Performed:
    return _swing_lid(line, cast, LID_SWING)


def open_drawer(line: Timeline, cast: Cast) -> Performed:
    return _slide_drawer(line, cast, _take_part(line, cast), -DRAWER_TRAVEL)


def close_drawer(line: Timeline, cast: Cast) -> Performed:
    """With the fingertips against its handle."""
    drawer, side, rng = cast.part, cast.side, line.rng
    pose, grip = line.bodies[drawer][0].copy(), drawer.grips[0]
    aim = transform_points(pose, np.array([[-0.012 * inward(side), grip.at[1], grip.height]]))[0]
    forward = unit(pose[:3, 1] + heading(side, aim))
    rotation = palm_down(forward, rng.uniform(0.05, 0.2), inward(side) * rng.uniform(0, 0.12))
    touch = plan_touch(line.person, side, drawer, pose, FLAT, rotation, np.stack([aim, pose[:3, 1]]))
    return _slide_drawer(line, cast, line.reach(side, drawer, touch, cast.start) - 2, DRAWER_TRAVEL)


def wipe(line: Timeline, cast: Cast) -> Performed:
    """Three times from side to side, inward first."""
    sponge, side = cast.target.body, cast.side
    contact = take_hold(line, cast)
    spot = line.bodies[cast.other.body][0, :3, 3] + cast.other.body.height * UP
    across = inward(side) * np.cross(UP, unit(spot * [1, 1, 0]))
    path = line.rng.uniform(0.05, 0.06) * np.sin(strokes(3, line.frames(1.7)))[:, None] * across
    return _use_tool(line, cast, contact, line.facing_hand(side, sponge, spot), spot, path)


def cut(line: Timeline, cast: Cast) -> Performed:
    """Three times along the blade, forward first, and down through the food."""
    knife, food, side = cast.target.body, cast.other.body, cast.side
    contact = take_hold(line, cast)
    spot = line.bodies[food][0, :3, 3] + food.height * UP
    blade = turn(UP, inward(side) * (np.pi / 2 + CUTTING_TURN)) @ heading(side, spot)
    rotation = np.stack([-blade, np.cross(blade, UP), UP], -1)
    pose = rigid(rotation, spot + (knife.grips[0].at[0] - BLADE_REACH) * blade)
    phase = strokes(3, line.frames(1.6))[:, None]
    path = line.rng.uniform(0.024, 0.03) * np.sin(phase) * blade - (food.height - 0.004) * phase / phase[-1] * UP
    line.soft.append(food)
    return _use_tool(line, cast, contact, pose, spot, path)


def _use_tool(line: Timeline, cast: Cast, contact: int, pose: ndarray, spot: ndarray, path: ndarray) -> Performed:
    """Bring the tool to a pose, move it along a path from there, and lift it clear."""
    tool, side = cast.target.body, cast.side
    line.glances[contact] = spot
    start = line.carry_to(side, pose, contact + 1, 0.03 if cast.held else 0.1, 0.09)
    done = line.carry(side, shifted(pose, path), start + 1)
    end = line.carry_to(side, shifted(pose, 0.05 * UP), done + 1)
    return (
        Performed(tool, start, end, spot=spot) if cast.held else Performed(tool, contact, end, over_other(line, cast))
    )


def _take_part(line: Timeline, cast: Cast) -> int:
    return line.grasp(cast.side, cast.part, cast.part.grips[0], cast.start)


def _swing_lid(line: Timeline, cast: Cast, angle: float) -> Performed:
    contact = _take_part(line, cast)
    pose = line.bodies[cast.part][0].copy()
    poses = turned(pose, turn(pose[:3, 0], angle * ease(shares(line.frames(0.9)))), pose[:3, 3])
    return Performed(cast.part, contact, line.let_go(cast.side, line.carry(cast.side, poses, contact + 1) + 2))


def _slide_drawer(line: Timeline, cast: Cast, contact: int, travel: float) -> Performed:
    pose = line.bodies[cast.part][0].copy()
    poses = shifted(pose, travel * ease(shares(line.frames(0.65)))[:, None] * pose[:3, 1])
    return Performed(cast.part, contact, line.let_go(cast.side, line.carry(cast.side, poses, contact + 1) + 2))


def _turn_by_hand(line: Timeline, side: int, body: Body, sense: int, rise: float, start: int) -> int:
    """Two strokes about the body's axis, with a fresh grip between them."""
    angle, progress = sense * line.rng.uniform(0.7, 0.8), ease(shares(line.frames(0.45)))
    for stroke in range(2):
        start = line.regrip(side, -angle, start) if stroke else start
        pose = line.bodies[body][-1]
        poses = turned(pose, turn(UP, angle * progress), pose[:3, 3])
        poses[:, 2, 3] += rise * progress
        start = line.carry(side, poses, start)
    return start
