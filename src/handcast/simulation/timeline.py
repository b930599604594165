"""Hands and bodies over time, and the moves that actions are made of.

The world has z up, the table top at z = 0, and the person at negative y, facing along y. Every move starts at a
frame, returns the frame at which it ends, and holds its last pose from then on.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from handcast.geometry import invert, rigid, transform_points
from handcast.simulation.grasps import UP, Grasp, heading, inward, palm_down, plan_grasp, turn
from handcast.simulation.objects import Body, Grip, Thing
from handcast.simulation.postures import RELAXED, Person, Posture

FPS = 30
_LONGEST = 300
Pose = Float[ndarray, "4 4"]
Poses = Float[ndarray, "n 4 4"]


def ease(share: ndarray) -> ndarray:
    """The minimum-jerk profile of a human reach (Flash and Hogan, 1985), from 0 to 1."""
    share = share.clip(0, 1)
    return share**3 * (10 - 15 * share + 6 * share**2)


def shares(frames: int) -> ndarray:
    return np.arange(1, frames + 1) / frames


def shifted(pose: Pose, offset: ndarray) -> ndarray:
    return rigid(pose[:3, :3], pose[:3, 3] + offset)


def turned(pose: Pose, rotation: ndarray, pivot: ndarray) -> ndarray:
    return rigid(rotation, pivot - rotation @ pivot) @ pose


class Timeline:
    def __init__(self, things: dict[Thing, Pose], rng: Generator) -> None:
        self.things, self.rng, self.person = list(things), rng, Person(rng)
        # How long this person takes over a move, against the average.
        self.pace = rng.uniform(0.8, 1.15)
        self.bodies = {
            body: np.tile(pose @ body.T_object_body, (_LONGEST, 1, 1))
            for thing, pose in things.items()
            for body in thing.bodies
        }
        resting = (RELAXED * rng.uniform(0.5, 1.6, (2, 1, 1)) + rng.normal(0, 0.03, (2, 5, 4))).clip(-0.1)
        self.rest = [(self._resting_pose(side, resting[side]), resting[side]) for side in (0, 1)]
        self.wrists = np.tile(np.stack([pose for pose, _ in self.rest]), (_LONGEST, 1, 1, 1))
        self.postures = np.tile(resting, (_LONGEST, 1, 1, 1))
        self.present = np.full(2, rng.random() < 0.65)
        # Where the person looks from each frame on, and at first.
        self.glances: dict[int, Body | ndarray] = {}
        self.first_sight = np.array([0, 0.33, 0.04])
        # The top of a stream of liquid, in the frames that have one.
        self.streams: dict[int, ndarray] = {}
        self._held: dict[int, tuple[Body, Grasp]] = {}

    def grasp(self, side: int, body: Body, grip: Grip, start: int) -> int:
        """Reach for a body and close on it."""
        return self.reach(side, body, self.plan(side, body, grip), start)

    def plan(self, side: int, body: Body, grip: Grip) -> Grasp:
        return plan_grasp(self.person, side, body, self.bodies[body][-1], grip, self.rng)

    def reach(self, side: int, body: Body, grasp: Grasp, start: int) -> int:
        """The hand opens on the way, is widest at two thirds, and closes as it arrives."""
        goal = self.bodies[body][-1] @ grasp.T_body_wrist
        here, standoff = self.wrists[start, side], -goal[:3, :3] @ grasp.approach
        rise = max(goal[2, 3] - here[2, 3], 0) + self.rng.uniform(0.03, 0.09)
        leaving = rise * UP + self.rng.normal(0, 0.015, 3) - 0.04 * heading(side, goal[:3, 3])
        path = self.path(here, goal, leaving, standoff * self.rng.uniform(0.09, 0.13) + 0.02 * UP)
        self.move(side, path, start)
        widest, end = start + round(0.62 * len(path)), start + len(path)
        self.shape(side, grasp.opened, start, widest)
        self.shape(side, grasp.closed, end - 6, end + 2)
        self.hold(side, body, grasp)
        self.glances.setdefault(start, body)
        return end + 2

    def hold(self, side: int, body: Body, grasp: Grasp) -> None:
        self._held[side], self.present[side] = (body, grasp), True

    def carry(self, side: int, poses: Poses, start: int) -> int:
        """Move the held body through poses. Its hand goes with it, and so does a part that rests on it."""
        body, grasp = self._held[side]
        for thing in self.things:
            if body is thing.body and thing.part:
                part = self.bodies[thing.part]
                _write(part, poses @ invert(self.bodies[body][-1]) @ part[-1], start)
        _write(self.bodies[body], poses, start)
        return self.move(side, poses @ grasp.T_body_wrist, start)

    def carry_to(self, side: int, goal: Pose, start: int, leaving: float = 0.0, arriving: float = 0.0) -> int:
        """Carry along an arc that leaves upward and arrives from above by these amounts."""
        here = self.bodies[self._held[side][0]][-1]
        return self.carry(side, self.path(here, goal, leaving * UP, arriving * UP), start)

    def let_go(self, side: int, start: int) -> int:
        """Open, back off, and return to rest."""
        _, grasp = self._held.pop(side)
        here, (goal, posture) = self.wrists[-1, side], self.rest[side]
        leaving = -0.12 * here[:3, :3] @ grasp.approach + 0.02 * UP
        path = self.path(here, goal, leaving, (max(here[2, 3] - goal[2, 3], 0) + 0.05) * UP - [0, 0.04, 0], late=True)
        self.shape(side, grasp.opened, start, start + 7)
        self.shape(side, posture, start + 3 + len(path) // 3, start + 3 + len(path) * 3 // 4)
        return self.move(side, path, start + 3)

    def regrip(self, side: int, angle: float, start: int) -> int:
        """Open, turn the empty hand about the body's axis, and close again."""
        body, grasp = self._held[side]
        pose = self.bodies[body][-1]
        path = turned(self.wrists[-1, side], turn(UP, angle * ease(shares(self.frames(0.4)))), pose[:3, 3])
        end = self.move(side, path, start + 1)
        self.shape(side, (grasp.opened + grasp.closed) / 2, start, start + 4)
        self.shape(side, grasp.closed, end - 3, end + 1)
        self._held[side] = body, grasp._replace(T_body_wrist=invert(pose) @ path[-1])
        return end + 1

    def path(self, start: Pose, goal: Pose, leaving: ndarray, arriving: ndarray, late: bool = False) -> Poses:
        """A cubic Bézier curve at minimum jerk. Longer moves take longer, and are also faster."""
        a, d = start[:3, 3], goal[:3, 3]
        u = np.linspace(0, 1, 64)[:, None]
        curve = (1 - u) ** 3 * a + 3 * u * (1 - u) * ((1 - u) * (a + leaving) + u * (d + arriving)) + u**3 * d
        along = np.pad(np.linalg.norm(np.diff(curve, axis=0), axis=-1).cumsum(), (1, 0))
        time = shares(self.frames(0.38 + 0.85 * along[-1]))
        positions = np.stack([np.interp(ease(time) * along[-1], along, x) for x in curve.T], -1)
        # The wrist turns while it is clear of things: early on the way in, and late on the way out.
        swing = Rotation.from_matrix(goal[:3, :3] @ start[:3, :3].T).as_rotvec()
        return rigid(turn(swing, ease((time - 0.15 * late) / 0.75)) @ start[:3, :3], positions)

    def move(self, side: int, poses: Poses, start: int) -> int:
        return _write(self.wrists[:, side], poses, start)

    def shape(self, side: int, posture: Posture, start: int, end: int) -> None:
        now = self.postures[start, side].copy()
        _write(self.postures[:, side], now + ease(shares(end - start))[:, None, None] * (posture - now), start)

    def frames(self, seconds: float) -> int:
        return round(FPS * seconds * self.pace)

    def _resting_pose(self, side: int, posture: Posture) -> Pose:
        """On the table, or hovering over it."""
        rng = self.rng
        position = np.array([inward(side) * rng.uniform(0.13, 0.27), rng.uniform(0.04, 0.13), 0])
        forward = turn(UP, inward(side) * rng.uniform(0.1, 0.7)) @ [0, 1, 0]
        pose = rigid(palm_down(forward, rng.uniform(0.1, 0.25), inward(side) * rng.uniform(0.05, 0.5)), position)
        lowest = transform_points(pose, self.person.one_skin(side, posture[None])[0])[:, 2].min()
        return shifted(pose, (rng.choice([0, rng.uniform(0.01, 0.1)], p=[0.6, 0.4]) - lowest) * UP)


def _write(series: ndarray, values: ndarray, start: int) -> int:
    end = start + len(values)
    series[start + 1 : end + 1], series[end + 1 :] = values, values[-1]
    return end
