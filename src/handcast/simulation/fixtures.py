"""Things that stay on the table: containers, surfaces, food, and whatever has a part to work. Their front is -y."""

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from handcast.geometry import rigid, unit
from handcast.simulation.grasps import turn
from handcast.simulation.objects import DARK, PAPER, STEEL, Bodies, Body, Grip
from handcast.simulation.shapes import Block, Lathe, block, lathe

_DRINK, _WOOD = np.array([[0.35, 0.2, 0.1], [0.8, 0.6, 0.35]])
# Every container's inside starts this far over the table.
FLOOR = 0.008
# How far a lid opens, in radians, and a drawer, in metres.
LID_SWING, DRAWER_TRAVEL = 1.2, 0.1
_WALL = 0.008


def bowl(colour: ndarray, rng: Generator, is_open: bool) -> Bodies:
    """Wide and empty, or else with soup and a spoon."""
    r, h = rng.uniform(0.06, 0.09) + 0.03 * is_open, rng.uniform(0.045, 0.07)
    foot = (0.65 if is_open else 0.5) * r
    outside = [(foot, 0), (0.85 * r, 0.4 * h), (r, h)]
    dish = lathe(colour, *outside, (r - 0.005, h), (0.85 * r - 0.004, 0.45 * h), (foot, FLOOR))
    if is_open:
        return Body([dish]), None
    soup = lathe(_DRINK, (0.48 * r, 0.004), (0.85 * r - 0.002, 0.43 * h), (0.85 * r - 0.002, 0.52 * h))
    return Body([dish, soup]), _spoon(r, h, rng)


def _spoon(rim_radius: float, rim_height: float, rng: Generator) -> Body:
    """It leans on the rim of a bowl."""
    length = rng.uniform(0.16, 0.19)
    wood = _WOOD if rng.random() < 0.5 else STEEL
    shape = lathe(wood, (0.008, 0), (0.015, 0.015), (0.013, 0.032), (0.006, 0.046), (0.007, length))
    foot, rim = np.array([-0.3 * rim_radius, 0, 0.016]), np.array([rim_radius - 0.011, 0, rim_height + 0.006])
    axis = unit(rim - foot)
    T = np.eye(4)
    T[:3, 0], T[:3, 2], T[:3, 3] = np.cross([0, 1, 0], axis), axis, foot
    return Body([shape], [Grip(length - 0.02, 0.014, True)], T)


def basket(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.1, 0.13), rng.uniform(0.045, 0.08)
    weave = lathe(colour, (0.85 * r, 0), (r, h), (r - 0.006, h), (0.85 * r - 0.006, FLOOR))
    rim = np.array([(-0.008, -0.008), (0.004, -0.008), (0.004, 0.003), (-0.008, 0.003), (-0.008, -0.008)])
    return Body([weave, Lathe(rim + np.array([r, h]), _WOOD)]), None


def tray(colour: ndarray, rng: Generator) -> Bodies:
    return Body([*_hollow(colour, rng.uniform(0.18, 0.26), rng.uniform(0.15, 0.19), rng.uniform(0.02, 0.045))]), None


def plate(colour: ndarray, rng: Generator) -> Bodies:
    r = rng.uniform(0.09, 0.125)
    return Body(
        [lathe(colour, (0.7 * r, 0), (r, 0.01), (r, 0.014)), lathe(PAPER, (0.6 * r, 0.004), (0.6 * r, 0.0146))]
    ), None


def board(colour: ndarray, rng: Generator) -> Bodies:
    h = rng.uniform(0.008, 0.02)
    return Body([block(colour, (0, 0, h / 2), (rng.uniform(0.18, 0.26), rng.uniform(0.12, 0.17), h))]), None


def spill(colour: ndarray, rng: Generator) -> Bodies:
    """It marks the part of the table that needs wiping."""
    r = rng.uniform(0.05, 0.08)
    return Body([lathe(0.7 * _DRINK + 0.3 * colour, (r, 0), (r, 0.0008))]), None


def loaf(colour: ndarray, rng: Generator) -> Bodies:
    length, width, h = rng.uniform(0.12, 0.2), rng.uniform(0.06, 0.085), rng.uniform(0.045, 0.08)
    base = block(colour, (0, 0, 0.4 * h), (width, length, 0.8 * h))
    crust = block(0.8 * colour, (0, 0, 0.89 * h), (0.75 * width, length - 0.015, 0.22 * h))
    scores = [block(PAPER, (0, y * length, h), (0.6 * width, 0.007, 0.001)) for y in (-0.25, 0, 0.25)]
    return Body([base, crust, *scores]), None


def cucumber(colour: ndarray, rng: Generator) -> Bodies:
    length, h = rng.uniform(0.13, 0.22), rng.uniform(0.03, 0.045)
    sizes = (h, length - 0.02, 0.55 * h), (0.55 * h, length - 0.021, h), (0.8 * h, length, 0.8 * h)
    return Body([block(colour, (0, 0, h / 2), size) for size in sizes]), None


def chest(colour: ndarray, rng: Generator, is_open: bool) -> Bodies:
    """The lid's origin is on its hinge, which is its x axis."""
    width, depth, h = rng.uniform(0.14, 0.24), rng.uniform(0.1, 0.16), rng.uniform(0.085, 0.14)
    handle, grip = _handle(-depth, 0.008, lean=1.25)
    T_object_lid = rigid(turn(np.eye(3)[0], -LID_SWING * is_open), np.array([0, depth / 2, h]))
    lid = Body([block(0.85 * colour, (0, -depth / 2, 0.008), (width, depth, 0.016)), *handle], [grip], T_object_lid)
    return Body([*_hollow(colour, width, depth, h)]), lid


def drawer(colour: ndarray, rng: Generator, is_open: bool) -> Bodies:
    """A small chest of two drawers, of which the upper one slides."""
    width, depth, h = rng.uniform(0.15, 0.22), rng.uniform(0.13, 0.17), rng.uniform(0.12, 0.2)
    low, case = h / 2, 0.75 * colour
    frame = [block(case, (0, 0, low / 2), (width, depth, low)), block(case, (0, 0, h), (width, depth, _WALL))]
    frame += [block(case, (x * (width - _WALL) / 2, 0, 1.5 * low), (_WALL, depth, low)) for x in (-1, 1)]
    frame.append(block(case, (0, (depth - _WALL) / 2, 1.5 * low), (width, _WALL, low)))
    frame.append(block(colour, (0, -depth / 2, low / 2), (width - 0.02, 0.006, low - 0.016)))
    frame.append(block(STEEL, (0, -depth / 2 - 0.006, low / 2), (0.05, 0.008, 0.012)))
    handle, grip = _handle(-depth / 2 + 0.005, 0.55 * low, lean=0.85)
    T_object_drawer = rigid(np.eye(3), np.array([0, -0.009 - DRAWER_TRAVEL * is_open, low + 0.001]))
    sliding = _hollow(colour, width - 0.02, depth - 0.01, low - 0.008)
    return Body([*frame]), Body([*sliding, *handle], [grip], T_object_drawer)


def _hollow(colour: ndarray, width: float, depth: float, h: float) -> list[Block]:
    """A box with no top."""
    walls = [block(colour, (x * (width - _WALL) / 2, 0, h / 2), (_WALL, depth, h)) for x in (-1, 1)]
    walls += [block(colour, (0, y * (depth - _WALL) / 2, h / 2), (width, _WALL, h)) for y in (-1, 1)]
    return [block(0.8 * colour, (0, 0, FLOOR / 2), (width - 0.002, depth - 0.002, FLOOR)), *walls]


def _handle(front: float, z: float, lean: float) -> tuple[list[Block], Grip]:
    """A bar on a stem."""
    y = front - 0.04
    shapes = [block(STEEL, (0, y, z), (0.06, 0.014, 0.014)), block(STEEL, (0, front - 0.02, z), (0.008, 0.04, 0.008))]
    return shapes, Grip(z, 0.018, True, False, (0, y), lean)


def button(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.022, 0.032), rng.uniform(0.022, 0.035)
    cap = lathe(colour, (r, h - 0.002), (r, h + 0.014), (0.8 * r, h + 0.019), (0.4 * r, h + 0.021))
    return Body([block(DARK + 0.15, (0, 0, h / 2), (2 * r + 0.025, 2 * r + 0.025, h))]), Body([cap])


def dial(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.022, 0.03), rng.uniform(0.015, 0.025)
    top, ticks = h + 0.04, np.linspace(0, 2 * np.pi, 8, endpoint=False)
    marks = [block(PAPER, ((r + 0.014) * np.cos(a), (r + 0.014) * np.sin(a), h), (0.006, 0.006, 0.001)) for a in ticks]
    pointer = block(DARK if colour.mean() > 0.5 else PAPER, (0, r / 2, top), (0.008, r, 0.001))
    knob = Body([lathe(colour, (r, h), (r, top)), pointer], [Grip(top - 0.013, 2 * r, True)])
    return Body([lathe(DARK, (r + 0.024, 0), (r + 0.024, h)), *marks]), knob
