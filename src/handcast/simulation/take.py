"""A finished timeline as geometry: skin, arms, contacts and how deep anything sinks into anything."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from handcast.geometry import transform_points
from handcast.simulation.grasps import Unworkable
from handcast.simulation.objects import NEARBY, Body
from handcast.simulation.timeline import FPS, Timeline

# A vertex this near an object touches it. A draw in which anything sinks deeper than the second is dropped.
TOUCHING, DEEPEST = 0.004, 0.004
# Metres a second: the peak speeds of people's wrists in table-top grasps.
PEAK_SPEEDS = (0.65, 2.2)
# The chance that a hand with nothing to do is in the scene.
_IDLE_HAND = 0.7


@dataclass(frozen=True)
class Take:
    joints: Float[ndarray, "T 2 21 3"]
    skin: Float[ndarray, "T 2 V 3"]
    elbows: Float[ndarray, "T 2 3"]
    contacts: Bool[ndarray, "T 2 V"]
    present: Bool[ndarray, "2"]
    bodies: dict[Body, Float[ndarray, "T 4 4"]]


def finish(line: Timeline, frames: int, rng: Generator) -> Take:
    """Raises `Unworkable` if hands, arms or objects pass through each other or the table, or if a
    hand is slower or faster than people are."""
    peaks = FPS * np.linalg.norm(np.diff(line.wrists[:frames, :, :3, 3], axis=0), axis=-1).max(0)
    if not all(PEAK_SPEEDS[0] < peak < PEAK_SPEEDS[1] for peak in peaks[line.present]):
        raise Unworkable
    bodies, postures = {body: poses[:frames] for body, poses in line.bodies.items()}, line.postures[:frames]
    _check_things(line, bodies)
    limbs = [_limb(line, side, frames) for side in (0, 1) if line.present[side]]
    if not all(_is_clear(limb, limbs[:index], bodies, -DEEPEST) for index, limb in enumerate(limbs)):
        raise Unworkable
    if len(limbs) == 1 and rng.random() < _IDLE_HAND:
        _add_idle_hand(line, limbs, bodies, frames, rng)
    wrists, present = line.wrists[:frames], line.present
    elbows = np.stack([line.seat.elbows(side, wrists[:, side]) for side in (0, 1)], 1)

    # Postures are held for most frames, so each is skinned once.
    changed = np.append(True, np.diff(postures, axis=0).any((1, 2, 3)))
    distinct, which = line.person.joints(postures[changed]), changed.cumsum() - 1
    joints = transform_points(wrists, distinct[which])
    skins = line.person.model.skin(distinct, np.ones((len(distinct), 2), bool))
    skin = transform_points(wrists.astype(np.float32), skins[which])
    gaps = np.full(skin.shape[:-1], NEARBY)
    for body, poses in bodies.items():
        near = present & (body.distance(poses[:, None], joints).min(-1) < NEARBY)
        at, _ = np.nonzero(near)
        gaps[near] = np.minimum(gaps[near], body.distance(poses[at], skin[near]))
    if min(gaps.min(), line.seat.table_gap(skin[:, present]).min()) < -DEEPEST:
        raise Unworkable
    return Take(joints, skin, elbows, gaps < TOUCHING, present, bodies)


def wander(rng: Generator, frames: int, channels: int, size: float) -> Float[ndarray, "frames channels"]:
    """A slow random drift, of about this size."""
    return 6.5 * size * gaussian_filter1d(rng.normal(size=(frames + 96, channels)), 12, axis=0)[48:-48]


def _add_idle_hand(
    line: Timeline, limbs: list[ndarray], bodies: dict[Body, ndarray], frames: int, rng: Generator
) -> None:
    """It keeps out of the way, and drifts a little."""
    side = int(line.present.argmin())
    for _ in range(4):
        line.place_hand(side)
        line.wrists[:frames, side, :2, 3] += wander(rng, frames, 2, 0.002)
        if _is_clear(_limb(line, side, frames), limbs, bodies, 0.025):
            return
    line.present[side] = False


def _limb(line: Timeline, side: int, frames: int) -> Float[ndarray, "n 29 3"]:
    """The joints and then the forearm, in every other frame: enough to drop most bad draws before any skinning."""
    wrists, postures = line.wrists[:frames:2, side], line.postures[:frames:2, side]
    changed = np.append(True, np.diff(postures, axis=0).any((1, 2)))
    joints = line.person.one_joints(side, postures[changed])[changed.cumsum() - 1]
    return np.concatenate([transform_points(wrists, joints), line.seat.forearm(side, wrists)], 1)


def _is_clear(limb: ndarray, others: list[ndarray], bodies: dict[Body, ndarray], joint_gap: float) -> bool:
    girth, least = np.repeat([0.007, 0.028], [21, 8]), np.repeat([joint_gap, 0.025], [21, 8])
    if any(
        (np.linalg.norm(limb[:, :, None] - other[:, None], axis=-1) < girth + girth[:, None]).any() for other in others
    ):
        return False
    return all((body.distance(poses[::2], limb) >= least).all() for body, poses in bodies.items())


def _check_things(line: Timeline, bodies: dict[Body, ndarray]) -> None:
    for thing in line.things:
        for body in (body for body in thing.bodies if np.ptp(bodies[body], axis=0).any()):
            surface = transform_points(bodies[body][::2], body.outline)
            others = [other for other in bodies if other not in (*thing.bodies, *line.soft)]
            if min([surface[..., 2].min(), *(b.distance(bodies[b][::2], surface).min() for b in others)]) < -0.002:
                raise Unworkable
