"""Hands and bodies over time, and the moves that actions are made of.

The world has z up, the table top at z = 0, and the person at the origin, facing along y. Every move starts at a
frame, returns the frame at which it ends, and holds its last pose from then on.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from handcast.geometry import invert, rigid, transform_points, unit
from handcast.simulation.grasps import UP, Grasp, Unworkable, heading, inward, palm_down, plan_grasp, turn
from handcast.simulation.objects import Body, Grip, Thing
from handcast.simulation.postures import RELAXED, Person, Posture
from handcast.simulation.seat import Seat

FPS = 30
_LONGEST = 300
# Metres that a move rises by, in turn, until it clears what is in its way.
_DETOURS = (0.0, 0.08, 0.17, 0.28)
Pose = Float[ndarray, "4 4"]
Poses = Float[ndarray, "n 4 4"]


def ease(share: ndarray) -> ndarray:
    """The minimum-jerk profile of a human reach (Flash and Hogan, 1985), from 0 to 1."""
    share = share.clip(0, 1)
    return share**3 * (10 - 15 * share + 6 * share**2)


def shares(frames: int) -> ndarray:
    return np.arange(1, frames + 1) / frames


def strokes(count: int, frames: int) -> ndarray:
    """The phase, in radians, of an even rhythm that starts and ends at rest."""
    time = count * (shares(frames) - 0.5 / frames)
    rate = ease(time / 0.3) * ease((count - time) / 0.3)
    return 2 * np.pi * count * rate.cumsum() / rate.sum()


def shifted(pose: Pose, offset: ndarray) -> ndarray:
    return rigid(pose[:3, :3], pose[:3, 3] + offset)


def turned(pose: Pose, rotation: ndarray, pivot: ndarray) -> ndarray:
    return rigid(rotation, pivot - rotation @ pivot) @ pose


class Timeline:
    def __init__(self, things: dict[Thing, Pose], seat: Seat, rng: Generator) -> None:
        self.things, self.seat, self.rng, self.person = list(things), seat, rng, Person(rng)
        # How long this person takes over a move, against the average.
        self.pace = rng.uniform(0.87, 1.13)
        self.bodies = {
            body: np.tile(pose @ body.T_object_body, (_LONGEST, 1, 1))
            for thing, pose in things.items()
            for body in thing.bodies
        }
        middles = [thing.bodies[-1].middle(self.bodies[thing.bodies[-1]][0]) for thing in things]
        self._sight = seat.sight_lines(np.stack(middles))
        for index, thing in enumerate(things):
            others = np.delete(self._sight, index, 0)
            if any(body.distance(self.bodies[body][0], others).min() < 0 for body in thing.bodies):
                raise Unworkable
        # A hand is out of the scene until it is placed.
        self.present = np.zeros(2, bool)
        self.wrists = np.tile(np.eye(4), (_LONGEST, 2, 1, 1))
        self.postures = np.tile(RELAXED, (_LONGEST, 2, 1, 1))
        # Where the person looks from each frame on.
        self.glances: dict[int, Body | ndarray] = {}
        # The top of a stream of liquid, in the frames that have one.
        self.streams: dict[int, ndarray] = {}
        # What a blade may sink into.
        self.soft: list[Body] = []
        self._held: dict[int, tuple[Body, Grasp]] = {}

    def place_hand(self, side: int) -> None:
        """Anywhere that is clear of the things as they start, and hides none of them."""
        for _ in range(12):
            pose, posture = self.seat.idle_hand(self.person, side, self.rng)
            joints = transform_points(pose, self.person.one_joints(side, posture[None])[0])
            limb = np.concatenate([joints, self.seat.forearm(side, pose)])
            hides = np.linalg.norm(self._sight[:, :, None] - limb, axis=-1).min() < 0.022
            if not hides and all(body.distance(poses[0], limb).min() > 0.03 for body, poses in self.bodies.items()):
                self.wrists[:, side], self.postures[:, side], self.present[side] = pose, posture, True
                return
        raise Unworkable

    def start_holding(self, side: int, body: Body, grip: Grip) -> None:
        """The body is in the hand from the first frame, somewhere before the person."""
        grasp, rng = self.plan(side, body, grip), self.rng
        top = min(0.24, self.seat.eye[2] - 0.12 - body.height / 2)
        place = rng.uniform([-0.03, 0.22, 0.04], [0.24, 0.42, max(top, 0.05)]) * [inward(side), 1, 1]
        pose = self.facing_hand(side, body, place)
        self.hold(side, body, grasp)
        self.carry(side, turned(pose, turn(rng.normal(0, 0.12, 3), 1.0), place)[None], -1)
        self.postures[:, side] = grasp.closed

    def facing_hand(self, side: int, body: Body, place: ndarray) -> Pose:
        """The body upright at a place, turned as the forearm turns on its way there."""
        pose = self.bodies[body][-1]
        before, after = heading(side, pose[:3, 3]), heading(side, place)
        yaw = np.arctan2(pose[1, 0], pose[0, 0]) + np.arctan2(np.cross(before, after)[2], before @ after)
        return rigid(turn(UP, yaw), place)

    def grasp(self, side: int, body: Body, grip: Grip, start: int) -> int:
        """Reach for a body and close on it."""
        return self.reach(side, body, self.plan(side, body, grip), start)

    def plan(self, side: int, body: Body, grip: Grip) -> Grasp:
        return plan_grasp(self.person, side, body, self.bodies[body][-1], grip, self.rng)

    def reach(self, side: int, body: Body, grasp: Grasp, start: int) -> int:
        """The hand opens on the way, is widest at two thirds, and closes as it arrives."""
        self.place_hand(side)
        goal, here = self.bodies[body][-1] @ grasp.T_body_wrist, self.wrists[start, side]
        height, distance = here[2, 3], np.linalg.norm(goal[:3, 3] - here[:3, 3])
        # A low hand first gets clear of the table, or of its edge.
        low = np.clip(1.4 - height / 0.12, 0, 3)
        leaving = (max(goal[2, 3] - height, 0) + 0.06 * low) * UP - 0.02 * low * heading(side, goal[:3, 3])
        leaving += self.rng.normal(0, 0.01, 3)
        arriving = -goal[:3, :3] @ grasp.approach * min(0.12, 0.05 + 0.3 * distance) + 0.02 * UP
        idle, opened = self.person.one_joints(side, np.stack([self.postures[start, side], grasp.opened]))
        for detour in _DETOURS:
            path = self.path(here, goal, leaving + detour * UP, arriving + 0.6 * detour * UP)
            joints = transform_points(path, idle + ease(shares(len(path)) / 0.62)[:, None, None] * (opened - idle))
            if self._clears(joints[2:-4], 0.008) and self._clears(self.seat.forearm(side, path), 0.025):
                break
        else:
            raise Unworkable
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
        """Carry along an arc that leaves upward and arrives from above by these amounts, or by more if it must."""
        body, grasp = self._held[side]
        here, own = self.bodies[body][-1], next(thing.bodies for thing in self.things if body in thing.bodies)
        if not arriving:
            return self.carry(side, self.path(here, goal, leaving * UP, 0 * UP), start)
        hand = transform_points(grasp.T_body_wrist, self.person.one_joints(side, grasp.closed[None])[0])
        for detour in _DETOURS:
            path = self.path(here, goal, (leaving + detour) * UP, (arriving + detour) * UP)
            moved, arm = path[3:-3], self.seat.forearm(side, path @ grasp.T_body_wrist)
            limits = (transform_points(moved, body.outline), 0), (transform_points(moved, hand), 0.006), (arm, 0.025)
            if all(self._clears(points, gap, own) for points, gap in limits):
                return self.carry(side, path, start)
        raise Unworkable

    def let_go(self, side: int, start: int) -> int:
        """Open, and withdraw up and back to a relaxed pose, which owes nothing to where the hand started."""
        _, grasp = self._held.pop(side)
        here = self.wrists[-1, side]
        forward, away = heading(side, here[:3, 3]), -here[:3, :3] @ grasp.approach
        offset = self.rng.uniform(0.14, 0.17) * unit(0.8 * away + 0.6 * UP - forward)
        goal = rigid(palm_down(forward, 0.0, 0.5 * inward(side)), here[:3, 3] + offset)
        path = self.path(here, goal, 0.08 * away, -0.2 * offset, late=True, least=0.55)
        self.shape(side, grasp.opened, start, start + 7)
        self.shape(side, RELAXED, start + 3 + len(path) // 2, start + 3 + len(path))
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

    def path(
        self, start: Pose, goal: Pose, leaving: ndarray, arriving: ndarray, late: bool = False, least: float = 0.0
    ) -> Poses:
        """A cubic Bézier curve at minimum jerk. Longer moves take longer, and are also faster."""
        a, d = start[:3, 3], goal[:3, 3]
        u = np.linspace(0, 1, 64)[:, None]
        curve = (1 - u) ** 3 * a + 3 * u * (1 - u) * ((1 - u) * (a + leaving) + u * (d + arriving)) + u**3 * d
        along = np.pad(np.linalg.norm(np.diff(curve, axis=0), axis=-1).cumsum(), (1, 0))
        time = shares(self.frames(max(least, 0.32 + 0.95 * along[-1])))
        # People slow down for longer than they speed up.
        progress = ease(time + 0.18 * time * (1 - time))
        positions = np.stack([np.interp(progress * along[-1], along, x) for x in curve.T], -1)
        # The wrist turns while it is clear of things: early on the way in, and late on the way out.
        swing = Rotation.from_matrix(goal[:3, :3] @ start[:3, :3].T).as_rotvec()
        return rigid(turn(swing, ease((time - 0.25 * late) / 0.75)) @ start[:3, :3], positions)

    def move(self, side: int, poses: Poses, start: int) -> int:
        return _write(self.wrists[:, side], poses, start)

    def shape(self, side: int, posture: Posture, start: int, end: int) -> None:
        now = self.postures[start, side].copy()
        _write(self.postures[:, side], now + ease(shares(end - start))[:, None, None] * (posture - now), start)

    def frames(self, seconds: float) -> int:
        return round(FPS * seconds * self.pace)

    def _clears(self, points: ndarray, gap: float, but: Sequence[Body] = ()) -> bool:
        """Whether points keep this far from the bodies, and out of the table."""
        points = points.reshape(-1, 3)
        gaps = (body.distance(poses[-1], points) for body, poses in self.bodies.items() if body not in but)
        return self.seat.table_gap(points).min() > min(gap, 0.004) - 0.001 and all(g.min() > gap for g in gaps)


def _write(series: ndarray, values: ndarray, start: int) -> int:
    end = start + len(values)
    series[start + 1 : end + 1], series[end + 1 :] = values, values[-1]
    return end
