"""Where a hand goes to hold or touch a body, and how far each finger closes: until it touches."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from handcast.geometry import invert, rigid, transform_points, unit
from handcast.simulation.objects import Body, Grip
from handcast.simulation.postures import CUPPED, PINCHED, WIDE, WRAPPED, Person, Posture

UP = np.array([0.0, 0.0, 1.0])
# Skin gives a little, so a finger stops this far inside what it touches.
_GIVE = 0.001


class Unworkable(Exception):
    """This draw of a scene does not allow its action."""


class Grasp(NamedTuple):
    T_body_wrist: Float[ndarray, "4 4"]
    # The direction in which the hand arrives, in the wrist's frame.
    approach: Float[ndarray, "3"]
    opened: Posture
    closed: Posture


def turn(axis: ndarray, angle: ndarray | float) -> Float[ndarray, "*batch 3 3"]:
    return Rotation.from_rotvec(np.multiply.outer(angle, axis)).as_matrix()


def inward(side: int) -> int:
    """The sense of a turn about the vertical that swings a hand toward the other."""
    return 2 * side - 1


def heading(side: int, position: ndarray) -> ndarray:
    """The level direction in which a forearm comes to a place."""
    return unit((position - [0.26 * inward(side), -0.15, 0]) * [1, 1, 0])


def palm_down(forward: ndarray, pitch: float, roll: float = 0.0) -> Float[ndarray, "3 3"]:
    """A wrist's rotation, with the fingers along a level direction and then raised by `pitch`."""
    level = np.stack([np.cross(forward, UP), forward, UP], -1)
    return level @ turn(np.eye(3)[0], pitch) @ turn(np.eye(3)[1], roll)


def plan_grasp(person: Person, side: int, body: Body, T_world_body: ndarray, grip: Grip, rng: Generator) -> Grasp:
    """Bring the open hand to a grip, then close each finger until it touches."""
    place = _pinch if grip.from_above else _wrap
    reaching, limit = place(person, side, body, T_world_body, grip, rng)
    T_world_wrist = T_world_body @ reaching.T_body_wrist
    closed, touching = _close(person, side, body, T_world_body, T_world_wrist, reaching.opened, limit)
    if not (touching[0] and touching[1:3].any()):
        raise Unworkable
    # A finger that meets nothing keeps in line with the others.
    closed[~touching] = np.minimum(closed, reaching.closed)[~touching]
    return reaching._replace(closed=closed)


def plan_touch(
    person: Person, side: int, body: Body, T_world_body: ndarray, posture: Posture, rotation: ndarray, line: ndarray
) -> Grasp:
    """Slide the hand, index fingertip first, along a line (a point, then a direction) until it touches."""
    tip, skin = person.one_joints(side, posture[None])[0, 8], person.one_skin(side, posture[None])[0]
    T_world_wrist = _slide(skin, rigid(rotation, line[0] - rotation @ tip), line[1], body, T_world_body, -_GIVE)
    return Grasp(invert(T_world_body) @ T_world_wrist, line[1] @ rotation, posture, posture)


def _pinch(
    person: Person, side: int, body: Body, T_world_body: ndarray, grip: Grip, rng: Generator
) -> tuple[Grasp, Posture]:
    """From above, between the tips of thumb and fingers. Also returns the furthest that they may close."""
    closures = np.linspace(0, 1, 11)
    joints = person.one_joints(side, _closing(closures))
    thumbs, fingers = joints[:, 4], (joints[:, 8] + joints[:, 12]) / 2
    apertures = np.linalg.norm(fingers - thumbs, axis=-1)
    # People open by more for a small thing than for a large one.
    aperture = grip.width + 0.012
    widest = aperture + max(0.047 - 0.28 * aperture, 0.028) + rng.uniform(0, 0.008)
    holding, opened = np.interp([-aperture, -widest], -apertures, closures)
    thumb, finger = (np.array([np.interp(holding, closures, x) for x in tips.T]) for tips in (thumbs, fingers))
    across = unit(finger - thumb)
    approach = unit(np.cross(across, np.cross(-UP, across)))

    centre, sense = transform_points(T_world_body, np.array([[*grip.at, grip.height]]))[0], inward(side)
    forward, down = heading(side, centre), -UP
    world_across = turn(UP, sense * rng.uniform(-0.1, 0.2)) @ forward
    if grip.lean:
        _, world_across, down = (T_world_body[:3, :3] @ turn(np.eye(3)[0], grip.lean) * [1, 1, -1]).T
    elif not grip.round:
        world_across = T_world_body[:3, 1] * np.sign(T_world_body[:3, 1] @ world_across)
        if world_across @ forward < 0.6:
            raise Unworkable
    # The hand rolls a little outward, as a forearm prefers, where the table leaves room.
    world_approach = turn(world_across, sense * rng.uniform(0.08, 0.22) * min(1, centre[2] / 0.06)) @ down
    rotation = _frame(world_across, world_approach) @ _frame(across, approach).T
    T_world_wrist = rigid(rotation, centre - rotation @ (finger + thumb) / 2)
    swept = joints[(closures > opened - 0.1) & (closures < holding + 0.1)]
    T_world_wrist[2, 3] += max(0, 0.006 - transform_points(T_world_wrist, swept)[..., 2].min())
    T_body_wrist = invert(T_world_body) @ T_world_wrist
    start, usual, limit = _closing(np.array([opened, holding + 0.08, holding + 0.3]))
    return Grasp(T_body_wrist, approach, start, usual), limit


def _wrap(
    person: Person, side: int, body: Body, T_world_body: ndarray, grip: Grip, rng: Generator
) -> tuple[Grasp, Posture]:
    """From the side, thumb up, with the body as deep in the hand as it will go."""
    centre, sense = T_world_body[:3, 3] + grip.height * UP, inward(side)
    forward = turn(UP, sense * rng.uniform(-0.4, -0.2)) @ heading(side, centre)
    rotation = palm_down(forward, rng.uniform(-0.15, 0), sense * np.pi / 2)
    approach, skin = unit(np.array([0, 0.7, -0.7])), person.one_skin(side, CUPPED[None])[0]
    hollow = np.array([0, 0.9 * person.palm_length + grip.width / 2, -0.02 - grip.width / 2])
    T_world_wrist = rigid(rotation, centre - rotation @ hollow)
    T_world_wrist[2, 3] += max(0, 0.012 - transform_points(T_world_wrist, skin)[:, 2].min())
    direction = unit(rotation @ approach * [1, 1, 0])
    T_world_wrist = _slide(skin, T_world_wrist, direction, body, T_world_body, 0.002)
    usual = CUPPED + 0.6 * (WRAPPED - CUPPED)
    return Grasp(invert(T_world_body) @ T_world_wrist, direction @ rotation, CUPPED, usual), WRAPPED


def _slide(skin: ndarray, aim: ndarray, direction: ndarray, body: Body, T_world_body: ndarray, gap: float) -> ndarray:
    """The first wrist pose, on a line through `aim`, at which the skin comes within `gap` of the body."""
    points, travel = transform_points(aim, skin), -0.12
    for _ in range(30):
        room = body.distance(T_world_body, points + travel * direction).min() - gap
        if room < 3e-4:
            return rigid(aim[:3, :3], aim[:3, 3] + travel * direction)
        travel += room
    raise Unworkable


def _closing(closure: ndarray) -> Posture:
    return WIDE + closure[..., None, None] * (PINCHED - WIDE)


def _frame(x: ndarray, y: ndarray) -> ndarray:
    return np.stack([x, y, np.cross(x, y)], -1)


def _close(
    person: Person, side: int, body: Body, T_world_body: ndarray, T_world_wrist: ndarray, start: Posture, end: Posture
) -> tuple[Posture, ndarray]:
    """Move each finger from one posture toward another until the body or the table stops it."""
    shares = np.linspace(0, 1, 12)
    skins = transform_points(T_world_wrist, person.one_skin(side, start + shares[:, None, None] * (end - start)))
    to_body = body.distance(T_world_body, skins) + _GIVE
    gaps = np.minimum(to_body, skins[..., 2])
    if gaps[0].min() < -_GIVE:
        raise Unworkable
    stops, touching = np.ones(5), np.zeros(5, bool)
    for finger in range(5):
        gap = gaps[:, person.finger_of == finger].min(1)
        if (hit := (gap[1:] < 0).argmax() + 1) and gap[hit] < 0:
            stops[finger] = np.interp(0, gap[[hit, hit - 1]], shares[[hit, hit - 1]])
            touching[finger] = to_body[hit, person.finger_of == finger].min() < 0
    return start + stops[:, None] * (end - start), touching
