"""The state and the action that a policy learns from. docs/robots.md gives their columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import invert, transform_points
from handcast.hands.skeleton import FINGERTIPS, JOINT_NAMES, JOINTS, SIDES, wrist_poses
from handcast.robots.gripper import widths_of
from handcast.robots.retargeting import GRIPPER, Retargeter

Hands = Literal["left", "right", "both"]
Joints = Literal["tips", "all"]
Actions = Literal["camera", "absolute", "relative"]


class _Hand(NamedTuple):
    """Over the frames of a piece, in the world."""

    poses: Float[ndarray, "T 4 4"]
    points: Float[ndarray, "T n 3"]
    # What does not depend on the frame: values that have a change, and flags.
    values: Float[ndarray, "T m"]
    flags: Float[ndarray, "T k"]


@dataclass(frozen=True, kw_only=True)
class Features:
    hand: Hands | None = None
    robot: PathLike | None = None
    palm: str | None = None
    tips: tuple[str, ...] = ()
    joints: Joints = "tips"
    actions: Actions = "camera"

    def __post_init__(self) -> None:
        for name, kind in {"hand": Hands, "joints": Joints, "actions": Actions}.items():
            if (value := getattr(self, name)) not in (*get_args(kind), getattr(Features, name)):
                raise HandcastError(f"{name} is {value!r}; choose from {', '.join(get_args(kind))}")
        if self.robot is not None and self.joints != "tips":
            raise HandcastError("a robot has joints of its own; leave --joints out")
        if self.robot is None and (self.palm or self.tips):
            raise HandcastError("a palm and tips are for a robot; give its URDF as --robot")
        if self.robot not in (None, GRIPPER) and self.hand == "both":
            raise HandcastError("a URDF is one hand; choose left or right")

    @cached_property
    def sides(self) -> list[int]:
        return list(self._robots) or self._asked

    @cached_property
    def names(self) -> list[str]:
        part = "wrist" if self.robot is None else "tool" if self.robot == GRIPPER else "base"
        own = [f"{part}.{axis}" for axis in "xyz"] + [f"{part}.{name}_axis.{axis}" for name in "xy" for axis in "xyz"]
        if self.robot is None:
            own += [*(f"{JOINT_NAMES[joint]}.{axis}" for joint in self._points for axis in "xyz"), "aperture"]
        else:
            own += [*self._robots[self.sides[0]].joint_names, *["closed"] * (self.robot == GRIPPER)]
        return [f"{SIDES[side]}.{name}" for side in self.sides for name in (*own, "valid")]

    def rows(self, piece: Episode) -> tuple[Float[ndarray, "T-1 values"], Float[ndarray, "T-1 values"]]:
        """The states and the actions of a piece in which each hand is there throughout, or never."""
        views = invert(piece.T_world_camera[: -1 if self.actions == "camera" else 1].astype(float))
        rows = np.zeros((2, len(piece) - 1, len(self.sides), len(self.names) // len(self.sides)), np.float32)
        for place, side in enumerate(self.sides):
            if piece.valid[0, side]:
                hand = self._hand(piece, side)
                now, then = (_seen(_Hand(*(x[at] for x in hand)), views) for at in (slice(-1), slice(1, None)))
                rows[:, :, place] = _flat(now), _flat(_change(now, then) if self.actions == "relative" else then)
        return rows[0].reshape(len(piece) - 1, -1), rows[1].reshape(len(piece) - 1, -1)

    @property
    def _asked(self) -> list[int]:
        return [0, 1] if self.hand in (None, "both") else [SIDES.index(self.hand)]

    @property
    def _points(self) -> list[int]:
        return FINGERTIPS if self.joints == "tips" else list(range(1, JOINTS))

    @cached_property
    def _robots(self) -> dict[int, Retargeter]:
        if self.robot is None:
            return {}
        hands = [SIDES[side] for side in self._asked] if self.robot == GRIPPER else [self.hand]
        robots = (Retargeter(self.robot, hand, palm=self.palm, tips=self.tips) for hand in hands)
        return {SIDES.index(robot.hand): robot for robot in robots}

    def _hand(self, piece: Episode, side: int) -> _Hand:
        joints, valid = piece.joints[:, side].astype(float), np.ones((len(piece), 1))
        if self.robot is None:
            return _Hand(wrist_poses(joints, side), joints[:, self._points], widths_of(joints)[:, None], valid)
        motion = self._robots[side](piece)
        flags = valid if motion.closed is None else np.c_[motion.closed, valid]
        return _Hand(motion.T_world_base, joints[:, :0], motion.positions, flags)


def _seen(hand: _Hand, T_frame_world: Float[ndarray, "#T 4 4"]) -> _Hand:
    return hand._replace(poses=T_frame_world @ hand.poses, points=transform_points(T_frame_world, hand.points))


def _change(now: _Hand, then: _Hand) -> _Hand:
    """Differences, and the turn R for which R · now = then. Flags stay as they will be."""
    poses = then.poses - now.poses
    poses[:, :3, :3] = then.poses[:, :3, :3] @ now.poses[:, :3, :3].mT
    return _Hand(poses, then.points - now.points, then.values - now.values, then.flags)


def _flat(hand: _Hand) -> Float[ndarray, "T values"]:
    poses, frames = hand.poses, len(hand.poses)
    points = hand.points.reshape(frames, 3 * hand.points.shape[1])
    return np.hstack([poses[:, :3, 3], poses[:, :3, 0], poses[:, :3, 1], points, hand.values, hand.flags])
