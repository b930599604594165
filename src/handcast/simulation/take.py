"""A finished timeline as geometry: skin, arms, contacts and how deep anything sinks into anything."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from handcast.geometry import transform_points, unit
from handcast.simulation.grasps import UP, Unworkable
from handcast.simulation.objects import NEARBY, Body
from handcast.simulation.timeline import FPS, Timeline

# A vertex this near an object touches it. A draw in which anything sinks deeper than the second is dropped.
TOUCHING, DEEPEST = 0.004, 0.004
# Metres a second: the peak speeds of people's wrists in table-top grasps.
PEAK_SPEEDS = (0.65, 2.2)
FOREARM = 0.27
SHOULDERS = np.array([[-0.2, -0.16, 0.22], [0.2, -0.16, 0.22]])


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
    wrists, postures, present = line.wrists[:frames].copy(), line.postures[:frames], line.present
    peaks = FPS * np.linalg.norm(np.diff(wrists[..., :3, 3], axis=0), axis=-1).max(0)
    if not all(PEAK_SPEEDS[0] < peak < PEAK_SPEEDS[1] for peak in peaks[peaks > 0]):
        raise Unworkable
    for side in (0, 1):
        if peaks[side] == 0:  # A hand with nothing to do still drifts a little.
            wrists[:, side, :2, 3] += wander(rng, frames, 2, 0.002)
    bodies = {body: poses[:frames] for body, poses in line.bodies.items()}
    joints = transform_points(wrists, line.person.joints(postures))
    elbows = _elbows(wrists)
    _check_roughly(line, joints[:, present], elbows[:, present], bodies)

    # Postures are held for most frames, so each is skinned once.
    changed = np.append(True, np.diff(postures, axis=0).any((1, 2, 3)))
    skin = transform_points(wrists.astype(np.float32), line.person.skin(postures[changed])[changed.cumsum() - 1])
    gaps = np.full(skin.shape[:-1], NEARBY)
    for body, poses in bodies.items():
        near = present & (body.distance(poses[:, None], joints).min(-1) < NEARBY)
        at, _ = np.nonzero(near)
        gaps[near] = np.minimum(gaps[near], body.distance(poses[at], skin[near]))
    if min(gaps.min(), skin[:, present, :, 2].min()) < -DEEPEST:
        raise Unworkable
    return Take(joints, skin, elbows, gaps < TOUCHING, present, bodies)


def wander(rng: Generator, frames: int, channels: int, size: float) -> Float[ndarray, "frames channels"]:
    """A slow random drift, of about this size."""
    return 6.5 * size * gaussian_filter1d(rng.normal(size=(frames + 96, channels)), 12, axis=0)[48:-48]


def _elbows(wrists: ndarray) -> ndarray:
    """The forearm lies between the hand's own axis and the line to a relaxed elbow, clear of the table."""
    position = wrists[..., :3, 3]
    relaxed = unit(SHOULDERS * [1.5, 1, 0] + 0.06 * UP - position)
    elbows = position + FOREARM * unit(relaxed - [0.8, 0.8, 0.3] * wrists[..., :3, 1])
    elbows[..., 2] = np.logaddexp(50 * elbows[..., 2], 50 * 0.04) / 50
    return elbows


def _check_roughly(line: Timeline, joints: ndarray, elbows: ndarray, bodies: dict[Body, ndarray]) -> None:
    """The cheap checks, on every other frame, which drop most bad draws before any skinning."""
    joints, elbows = joints[::2], elbows[::2]
    arms = joints[:, :, :1] + np.linspace(0.1, 1, 8)[:, None] * (elbows[:, :, None] - joints[:, :, :1])
    if joints.shape[1] == 2:
        limbs = np.concatenate([joints, arms], 2)
        girth = np.append(np.full(21, 0.007), np.full(8, 0.028))
        if (np.linalg.norm(limbs[:, 0, :, None] - limbs[:, 1, None], axis=-1) < girth + girth[:, None]).any():
            raise Unworkable
    for body, poses in bodies.items():
        poses = poses[::2, None]
        if body.distance(poses, joints).min() < -DEEPEST or body.distance(poses, arms).min() < 0.025:
            raise Unworkable
    for thing in line.things:
        for body in (body for body in thing.bodies if np.ptp(bodies[body], axis=0).any()):
            surface = transform_points(bodies[body][::2], body.surface_points(80, np.random.default_rng(0)))
            others = [other for other in bodies if other not in thing.bodies]
            if min(surface[..., 2].min(), *(b.distance(bodies[b][::2], surface).min() for b in others)) < -0.002:
                raise Unworkable
