"""Things that a hand can lift. The long ones lie along x."""

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from handcast.simulation.objects import DARK, PAPER, STEEL, Bodies, Body, Grip
from handcast.simulation.shapes import Block, Lathe, block, lathe

_BRASS = np.array([0.85, 0.68, 0.28])
# Along a knife, from the grip to where it cuts.
BLADE_REACH = 0.135


def mug(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.03, 0.042), rng.uniform(0.075, 0.12)
    cup = lathe(colour, (r, 0), (r, h), (r - 0.005, h), (r - 0.005, 0.008))
    handle = [block(colour, (0, r + 0.011, z * h), (0.012, 0.028, 0.009)) for z in (0.28, 0.78)]
    handle.append(block(colour, (0, r + 0.027, 0.53 * h), (0.012, 0.009, 0.5 * h + 0.009)))
    return Body([cup, *handle], [Grip(0.5 * h, 2 * r, False), Grip(h - 0.016, 2 * r, True)]), None


def cup(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.027, 0.042), rng.uniform(0.07, 0.15)
    cup = lathe(colour, (0.72 * r, 0), (r, h), (r - 0.004, h), (0.72 * r - 0.004, 0.008))
    return Body([cup], [Grip(0.5 * h, 1.82 * r, False), Grip(h - 0.016, 1.92 * r, True)]), None


def bottle(colour: ndarray, rng: Generator) -> Bodies:
    r, h, neck = rng.uniform(0.022, 0.04), rng.uniform(0.15, 0.28), 0.014
    glass = lathe(colour, (r, 0), (r, 0.58 * h), (0.85 * r, 0.67 * h), (neck, 0.78 * h), (neck, h))
    label = lathe(PAPER, (r + 0.0005, 0.25 * h), (r + 0.0005, 0.4 * h))
    return Body([glass, label], [Grip(0.33 * h, 2 * r, False), Grip(h - 0.016, 2 * neck, True)]), None


def can(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.024, 0.038), rng.uniform(0.09, 0.18)
    shapes: list[Lathe | Block] = [lathe(colour, (r, 0), (r, h - 0.008))]
    shapes += [lathe(STEEL, (r, h - 0.008), (r - 0.004, h)), block(DARK, (0, 0.012, h), (0.014, 0.02, 0.001))]
    return Body(shapes, [Grip(0.45 * h, 2 * r, False), Grip(h - 0.018, 2 * r, True)]), None


def jar(colour: ndarray, rng: Generator) -> Bodies:
    r, h = rng.uniform(0.028, 0.042), rng.uniform(0.125, 0.17)
    mouth = r - 0.006
    jar = lathe(colour, (r, 0), (r, h - 0.02), (mouth, h - 0.01), (mouth, h), (mouth - 0.004, h), (mouth - 0.004, 0.01))
    lid = lathe(_BRASS, (r - 0.002, h), (r - 0.002, h + 0.022))
    stripe = block(DARK, (0, 0, h + 0.022), (1.4 * r, 0.008, 0.001))
    return Body([jar], [Grip(0.05, 2 * r, False)]), Body([lid, stripe], [Grip(h + 0.011, 2 * r - 0.004, True)])


def box(colour: ndarray, rng: Generator) -> Bodies:
    length, width, h = rng.uniform(0.05, 0.16), rng.uniform(0.025, 0.07), rng.uniform(0.03, 0.14)
    tape = block(PAPER, (0, 0, h / 2), (0.018, width + 0.001, h + 0.001))
    return Body([block(colour, (0, 0, h / 2), (length, width, h)), tape], [Grip(h - 0.018, width, True, False)]), None


def cube(colour: ndarray, rng: Generator) -> Bodies:
    side = rng.uniform(0.022, 0.068)
    return Body(
        [block(colour, (0, 0, side / 2), (side,) * 3)], [Grip(max(side / 2, side - 0.016), side, True, False)]
    ), None


def ball(colour: ndarray, rng: Generator) -> Bodies:
    r, angles = rng.uniform(0.016, 0.04), np.linspace(0, np.pi, 11)
    ball = Lathe(r * np.stack([np.sin(angles), 1 - np.cos(angles)], -1), colour)
    return Body([ball], [Grip(r + 0.004, 2 * r, True)]), None


def pen(colour: ndarray, rng: Generator) -> Bodies:
    length, side = rng.uniform(0.11, 0.16), rng.uniform(0.012, 0.02)
    nib = block(DARK, (-length / 2 - 0.006, 0, side / 2), (0.014, side / 3, side / 3))
    return Body([block(colour, (0, 0, side / 2), (length, side, side)), nib], [Grip(side / 2, side, True, False)]), None


def phone(colour: ndarray, rng: Generator) -> Bodies:
    length, width, h = rng.uniform(0.11, 0.16), rng.uniform(0.045, 0.072), rng.uniform(0.012, 0.022)
    screen = block(DARK / 2, (0, 0, h), (length - 0.024, width - 0.016, 0.001))
    return Body([block(colour, (0, 0, h / 2), (length, width, h)), screen], [Grip(h / 2, width, True, False)]), None


def sponge(colour: ndarray, rng: Generator) -> Bodies:
    length, width, h = rng.uniform(0.075, 0.11), rng.uniform(0.045, 0.068), rng.uniform(0.03, 0.045)
    foam = block(colour, (0, 0, h / 2 + 0.004), (length, width, h - 0.008))
    scourer = block(np.array([0.1, 0.3, 0.15]), (0, 0, 0.004), (length, width, 0.008))
    return Body([foam, scourer], [Grip(h - 0.014, width, True, False)]), None


def knife(colour: ndarray, rng: Generator) -> Bodies:
    """It rests on its edge, and points along -x."""
    width, h, length, grip = rng.uniform(0.016, 0.024), rng.uniform(0.026, 0.034), rng.uniform(0.14, 0.17), 0.075
    handle = block(colour, (grip, 0, h / 2 + 0.003), (0.1, width, h - 0.006))
    blade = [
        block(STEEL + 0.1, (grip - 0.05 - share * length / 2, 0, rise * h / 2), (share * length, 0.004, rise * h))
        for share, rise in ((0.7, 1), (0.87, 0.7), (1, 0.35))
    ]
    return Body([handle, *blade], [Grip(h - 0.012, width, True, False, (grip, 0))]), None
