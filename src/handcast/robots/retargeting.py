"""A hand's motion as a robot's: a whole episode at once, or one frame at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation, Slerp

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import invert, is_rigid, rigid, transform_points
from handcast.hands.skeleton import FINGERTIPS, SIDES, hand_length, wrist_poses
from handcast.progress import note
from handcast.robots.anatomy import anatomy_of
from handcast.robots.gripper import Debouncer, Jaws, steadied, tool_poses, widths_of
from handcast.robots.motion import RobotMotion
from handcast.robots.solver import Solver
from handcast.robots.urdf import Robot

GRIPPER = "gripper"
Frame = Literal["world", "camera", "start"] | ArrayLike
# Where a right hand's fingertips usually meet, in its wrist's frame and in lengths of the hand.
_GRIP = np.array([-0.19, 0.63, -0.32])


class Retargeter:
    """A robot that has been read once, for many episodes.

    Args:
        robot: A URDF file, or "gripper".
        hand: "left" or "right". By default the robot's own side, and for a gripper the right.
        frame: What the poses are given in: "world"; "camera", the first frame's; "start", the base's own first pose;
            or the 4×4 pose of any other frame in the world.
        palm: The link that the fingers grow from, if it is not found. Joints before it stay straight.
        tips: The fingertips' links, from the thumb on, if they are not found.
        scale: The robot's size against the human hand's. By default that of their fingers.
    """

    def __init__(
        self,
        robot: PathLike,
        hand: str | None = None,
        *,
        frame: Frame = "world",
        palm: str | None = None,
        tips: Sequence[str] = (),
        scale: float | None = None,
    ) -> None:
        if hand not in (*SIDES, None):
            raise HandcastError(f"hand is {hand!r}; a robot follows one, so choose from left, right")
        if scale is not None and not 0.1 <= scale <= 10:
            raise HandcastError(f"scale is {scale:g}; give a number from 0.1 to 10")
        self._frame, self._scale, self.solver = _checked_frame(frame), scale, None
        self.joint_names: tuple[str, ...] = ("width",)
        if robot != GRIPPER:
            read = Robot(robot)
            self.solver = Solver(read, anatomy_of(read, palm, tips))
            self.joint_names = tuple(read.joints[number].name for number in read.listed)
        elif palm or tips or scale:
            raise HandcastError("a palm, tips and a scale are for a URDF, and a gripper has none; leave them out")
        own = self.solver.anatomy.side if self.solver else hand or "right"
        self.hand, self._is_mirrored = hand or own, hand not in (own, None)
        if self._is_mirrored:
            note(f"{robot} is a {own} hand, so its fingers follow the {hand} hand's mirror image")
        self.reset()

    def __str__(self) -> str:
        if self.solver is None:
            return f"a gripper, on the {self.hand} hand"
        anatomy = self.solver.anatomy
        tips = ", ".join(finger.name for finger in anatomy.fingers)
        return f"a {anatomy.side} hand of {len(self.joint_names)} joints; its tips, from the thumb on: {tips}"

    def __call__(self, episode: Episode) -> RobotMotion:
        """If the episode never has the hand, no frame is valid."""
        side, fps = SIDES.index(self.hand), episode.fps
        valid = episode.valid[:, side].copy()
        if not valid.any():
            return self._absent(len(episode), fps)
        joints = episode.joints[valid, side].astype(float)
        wrists = wrist_poses(joints, side)
        if self.solver is None:
            widths, bases, scale = widths_of(joints), tool_poses(joints), 1.0
            touching = np.zeros(1, bool) if episode.contacts is None else (episode.contacts[valid, side] > 0.5).any(-1)
            closed = touching if touching.any() else np.array([*map(Jaws().step, widths)])
            closed = steadied(closed[np.maximum(valid.cumsum() - 1, 0)], fps)
            positions = _bridged(widths[:, None], valid)
        else:
            scale, closed = self._scale_for(joints), None
            targets = self.solver.targets(_bridged(self._local_tips(joints, wrists), valid), scale)
            positions, bases = self._listed(self.solver.solve(targets, fps)), self._bases(joints, wrists)
        bases, wrists = (_bridged_poses(poses, valid) for poses in (bases, wrists))
        motion = RobotMotion(self.joint_names, positions, bases, wrists, valid, fps, self.hand, scale, closed)
        return _moved(motion, self._T_frame_world(episode, motion))

    def reset(self) -> None:
        """Forget the frames that `step` has seen."""
        self._free: ndarray | None = None
        self._last: RobotMotion | None = None
        self._T_stream_world: ndarray | None = None
        self._jaws, self._debouncer = Jaws(), Debouncer()

    def step(self, now: Episode, seconds: float | None = None) -> RobotMotion:
        """The causal form: an episode's last frame, `seconds` after the one before. A lost hand holds still."""
        side, seconds = SIDES.index(self.hand), seconds or 1 / now.fps
        if not now.valid[-1, side]:
            return replace(self._last, valid=np.zeros(1, bool)) if self._last else self._absent(1, now.fps)
        joints = now.joints[-1:, side].astype(float)
        wrists = wrist_poses(joints, side)
        if self.solver is None:
            positions, bases, scale = widths_of(joints)[:, None], tool_poses(joints), 1.0
            closed = np.array([self._debouncer.step(self._jaws.step(positions[0, 0]), seconds)])
        else:
            scale, closed = self._scale_for(joints), None
            targets = self.solver.targets(self._local_tips(joints, wrists), scale)
            self._free = self.solver.step(targets, self._free, seconds)
            positions, bases = self._listed(self._free[-1:]), self._bases(joints, wrists)
        motion = RobotMotion(
            self.joint_names, positions, bases, wrists, np.ones(1, bool), now.fps, self.hand, scale, closed
        )
        if self._T_stream_world is None:
            self._T_stream_world = self._T_frame_world(now[-1:], motion)
        self._last = _moved(motion, self._T_stream_world)
        return self._last

    def _absent(self, frames: int, fps: float) -> RobotMotion:
        rest = np.zeros((1, 1)) if self.solver is None else self._listed(self.solver.rest[None])
        poses, never = np.tile(np.eye(4), (frames, 1, 1)), np.zeros(frames, bool)
        closed = None if self.solver else never
        return RobotMotion(self.joint_names, rest.repeat(frames, 0), poses, poses, never, fps, self.hand, 1.0, closed)

    def _scale_for(self, joints: ndarray) -> float:
        assert self.solver is not None
        return self._scale or self.solver.anatomy.length / float(np.median(hand_length(joints)))

    def _local_tips(self, joints: ndarray, wrists: ndarray) -> Float[ndarray, "T 5 3"]:
        return transform_points(invert(wrists), joints[:, FINGERTIPS]) * [-1 if self._is_mirrored else 1, 1, 1]

    def _bases(self, joints: ndarray, wrists: ndarray) -> Float[ndarray, "T 4 4"]:
        """A robot of another size cannot have both its wrist and its fingertips where the hand's are.

        It is fixed to the wrist so that the two agree where things are held.
        """
        assert self.solver is not None
        anatomy, mirror = self.solver.anatomy, [-1 if self.hand == "left" else 1, 1, 1]
        grip = _GRIP * mirror * np.median(hand_length(joints))
        return wrists @ rigid(np.eye(3), grip * (1 - self._scale_for(joints))) @ invert(anatomy.T_base_wrist)

    def _listed(self, free: ndarray) -> Float[ndarray, "T J"]:
        assert self.solver is not None
        return self.solver.robot.positions(free)[:, self.solver.robot.listed]

    def _T_frame_world(self, episode: Episode, motion: RobotMotion) -> Float[ndarray, "4 4"]:
        if isinstance(self._frame, ndarray):
            return invert(self._frame)
        poses = {"world": np.eye(4), "camera": episode.T_world_camera[0], "start": motion.T_world_base[0]}
        return invert(poses[self._frame].astype(float))


@overload
def retarget(source: Episode, robot: PathLike, hand: str | None = None, **options: Any) -> RobotMotion: ...
@overload
def retarget(
    source: Sequence[Episode], robot: PathLike, hand: str | None = None, **options: Any
) -> list[RobotMotion]: ...
def retarget(source: Any, robot: PathLike, hand: str | None = None, **options: Any) -> RobotMotion | list[RobotMotion]:
    """Take an episode to a robot; or a prediction's samples, a data set or a list of episodes, to a list of motions.

    The other arguments are those of `Retargeter`.
    """
    episodes = [source] if isinstance(source, Episode) else source
    if not isinstance(episodes, Sequence) or not episodes or not isinstance(episodes[0], Episode):
        raise HandcastError("give an episode, a prediction or a data set; handcast.read and Dataset open their files")
    retargeter = Retargeter(robot, hand, **options)
    motions = [*map(retargeter, episodes)]
    if not any(motion.valid.any() for motion in motions):
        raise no_such_hand(retargeter.hand)
    return motions[0] if isinstance(source, Episode) else motions


def no_such_hand(side: str) -> HandcastError:
    return HandcastError(f"no frame has the {side} hand; choose the other with --hand")


def _checked_frame(frame: Frame) -> str | ndarray:
    if isinstance(frame, str):
        if frame not in ("world", "camera", "start"):
            raise HandcastError(f"frame is {frame!r}; choose from world, camera, start, or give its pose")
        return frame
    if (pose := np.asarray(frame, float)).shape != (4, 4) or not is_rigid(pose):
        raise HandcastError("the frame's pose is not a rotation and a translation; give a 4×4 T_world_frame")
    return pose


def _moved(motion: RobotMotion, T: Float[ndarray, "4 4"]) -> RobotMotion:
    return replace(motion, T_world_base=T @ motion.T_world_base, T_world_wrist=T @ motion.T_world_wrist)


def _bridged(values: Float[ndarray, "n *rest"], valid: Bool[ndarray, " T"]) -> Float[ndarray, "T *rest"]:
    """From the valid frames to all, straight through the gaps."""
    if valid.all():
        return values
    columns = [np.interp(np.arange(len(valid)), np.flatnonzero(valid), x) for x in values.reshape(len(values), -1).T]
    return np.stack(columns, 1).reshape(len(valid), *values.shape[1:])


def _bridged_poses(poses: Float[ndarray, "n 4 4"], valid: Bool[ndarray, " T"]) -> Float[ndarray, "T 4 4"]:
    if valid.all() or len(poses) == 1:
        return poses if valid.all() else poses.repeat(len(valid), 0)
    known = np.flatnonzero(valid)
    turns = Slerp(known, Rotation.from_matrix(poses[:, :3, :3]))(np.arange(len(valid)).clip(known[0], known[-1]))
    return rigid(turns.as_matrix(), _bridged(poses[:, :3, 3], valid))
