"""Forecasts as the frames arrive."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from math import inf, isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray
from numpy.typing import ArrayLike

from handcast.data import Episode, Prediction
from handcast.data.clock import resampled
from handcast.data.viewpoint import viewpoint_caveats
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import intrinsics_from_fov, resize_intrinsics, rigid
from handcast.geometry.cameras import Size, check_intrinsics
from handcast.geometry.transforms import fit_rotation
from handcast.grounding.following import Follower
from handcast.hands.skeleton import SIDES
from handcast.media.images import Picture, as_picture, fit_within, resize
from handcast.models.inputs.pictures import picture_inputs
from handcast.models.loading import load_motion
from handcast.models.lost_hands import REMEMBERED
from handcast.models.motion.aiming import not_found
from handcast.models.motion.model import MotionModel
from handcast.models.requests import last_observed
from handcast.parallel import torch_threads
from handcast.robots import Retargeter, RobotMotion
from handcast.tracking.causal import LiveTracker
from handcast.tracking.choice import detector_for
from handcast.tracking.tracker import WORKING_SIDE, checked_hand_length

if TYPE_CHECKING:
    from handcast.tracking.detector import HandDetector

# Seconds between two frames, up to which a hand is taken to have moved straight.
_LONGEST_BRIDGE = 0.21
# Seconds that the reading of a picture is given.
_READING = 0.2


class _Looks:
    """Reads a picture now and then, beside the stream. Each counts from a fixed time later, so runs agree."""

    def __init__(self, read: Callable[[Picture], ndarray], every: float, fps: float) -> None:
        self._read, self._every, self._frame, self._worker = read, every, 1 / fps, ThreadPoolExecutor(1)
        # The features of the last picture or two, each with its camera's rotation and its time.
        self._looks: deque[tuple[Future[ndarray], ndarray, float]] = deque(maxlen=2)

    def step(self, picture: Picture | None, rotation: ndarray, time: float) -> tuple[ndarray, ndarray] | None:
        """The features to go by, and their camera's rotation."""
        # Half a frame's grace keeps a rounded time from putting anything off to the next frame.
        now, looks = time + self._frame / 2, self._looks
        if picture is not None and (not looks or now - looks[-1][2] >= self._every):
            looks.append((self._worker.submit(self._features, picture.copy()), rotation, time))
        # A picture that is no longer being renewed says nothing of the present.
        recent = [look for look in looks if now - look[2] <= 2 * self._every + self._frame]
        if not recent:
            return None
        features, then, _ = recent[-1 if now - recent[-1][2] >= min(_READING, self._every / 2) else 0]
        return features.result(), then

    def _features(self, picture: Picture) -> ndarray:
        with torch_threads(1):
            return self._read(picture)


class Live:
    """Takes one frame at a time, and returns a fresh forecast for each.

    Give each frame's `time` of capture, in seconds on any clock. Without it, frames are 1 / `fps` apart.
    A forecast's `observed` holds that frame's hands. `text`, `point` and `destination` may be changed between frames.
    Without a point, the sentence's thing is looked for in its first picture, and is then kept.

    Args:
        model: A name or file, which runs in int8 on a CPU; or a loaded model, which runs as it is.
        fov: The pictures' horizontal field of view, in degrees; or give their 3×3 `intrinsics`.
        look_every: Seconds between the pictures that the model reads, which is slow beside the rest.
        robot: A URDF file, "gripper" or a `Retargeter`. After each frame, `robot_motion` is that robot's for it.
        options: `hand`, `horizon`, `samples`, `steps`, `seed` and `refine`, as for `predict`.
    """

    def __init__(
        self,
        model: MotionModel | PathLike = "motion-small",
        text: str = "",
        *,
        point: ArrayLike | None = None,
        destination: ArrayLike | None = None,
        fps: float = 30.0,
        fov: float | None = None,
        intrinsics: ArrayLike | None = None,
        hand_length: float | None = None,
        detector: "HandDetector | None" = None,
        look_every: float = 0.5,
        robot: Retargeter | PathLike | None = None,
        **options: Any,
    ) -> None:
        if not 1 <= fps <= 1000:
            raise HandcastError(f"fps is {fps:g}; give the frames that arrive each second, from 1 to 1000")
        # Over a stream, even a narrow model repays the wait for its graph.
        dtype = None if torch.cuda.is_available() else torch.int8
        self.model = model if isinstance(model, MotionModel) else load_motion(model, dtype=dtype)
        self.text, self.point, self.destination = text, point, destination
        self._follower = Follower(self.model.ground)
        self._fps, self._fov, self._options = fps, fov, options
        self._K = None if intrinsics is None else check_intrinsics(np.asarray(intrinsics, float))
        self._length, self._detector = checked_hand_length(hand_length), detector
        # Each frame's time and hands, back to just before the history; and the last pose of each hand, with its time.
        self._recent: deque[tuple[float, ndarray, ndarray, ndarray]] = deque()
        self._last_seen: dict[int, tuple[float, ndarray]] = {}
        self._size: Size | None = None
        self._tracker: LiveTracker | None = None
        self._looks = _Looks(self.model.observer.features, look_every, fps)
        self._stalls = 0
        hand = options.get("hand") if options.get("hand") in SIDES else None
        self.robot = robot if robot is None or isinstance(robot, Retargeter) else Retargeter(robot, hand)
        self.robot_motion: RobotMotion | None = None

    def push_picture(self, picture: Picture, time: float | None = None) -> Prediction:
        """Track the hands in an RGB picture, and forecast. The world is the first picture's camera."""
        picture, (time, elapsed) = as_picture(picture), self._timed(time)
        K, size = self._camera_of(picture), fit_within(picture.shape[:2], WORKING_SIDE)
        if self._tracker is None:
            detector, K = self._detector or detector_for(threads=2), resize_intrinsics(K, picture.shape[:2], size)
            self._tracker = LiveTracker(detector, K, size, self._length, self._fps)
        (joints, valid), camera, known = self._tracker.step(resize(picture, size), elapsed * self._fps)
        joints, tracked = joints[None], dict[str, Any](source="model-labelled", camera_translation_known=known)
        now = Episode(joints, valid[None], camera[None], **tracked, _vetted=joints)
        return self._forecast(now, picture, time)

    def push_joints(
        self,
        joints: ArrayLike,
        valid: ArrayLike | None = None,
        T_world_camera: ArrayLike | None = None,
        picture: Picture | None = None,
        time: float | None = None,
    ) -> Prediction:
        """Forecast from a headset's own 2×21×3 joints, in metres in its world."""
        fields: list[Any] = [None if x is None else np.array(x)[None] for x in (joints, valid, T_world_camera)]
        # Only the first hands are judged: a stream is not to end at one odd frame.
        now = Episode(fields[0], fields[1], fields[2], _vetted=fields[0] if self._last_seen else None)
        return self._forecast(now, None if picture is None else as_picture(picture), self._timed(time)[0])

    def _timed(self, time: float | None) -> tuple[float, float]:
        """A frame's time, and the seconds since the last."""
        before = self._recent[-1][0] if self._recent else None
        time = float(time) if time is not None else 0.0 if before is None else before + 1 / self._fps
        if not isfinite(time) or (before is not None and time <= before):
            raise HandcastError(f"time is {time}, and was {before} before; give seconds on a clock that runs forward")
        elapsed = 1 / self._fps if before is None else time - before
        self._stalls = self._stalls + 1 if elapsed > max(1, 2 / self._fps) else 0
        if self._stalls == 3:
            self.model.notes("frames come over a second apart, so no motion is seen; check that time is in seconds")
        return time, elapsed

    def _camera_of(self, picture: Picture) -> ndarray:
        size = self._size or picture.shape[:2]
        if picture.shape[:2] != size:
            raise HandcastError(f"the picture is {picture.shape[:2]}, and the first was {size}; start a new Live")
        if self._K is None:
            if self._fov is None:
                raise HandcastError("pictures need their camera; give Live a fov or intrinsics")
            self._K = intrinsics_from_fov(self._fov, size)
        if self._size is None:
            self._K, self._size = check_intrinsics(self._K, size), size
        return self._K

    def _forecast(self, now: Episode, picture: Picture | None, time: float) -> Prediction:
        model, rotation = self.model, now.T_world_camera[0, :3, :3]
        if self.robot is not None:
            self.robot_motion = self.robot.step(now, time - self._recent[-1][0] if self._recent else 1 / self._fps)
        if picture is not None and (model.takes("image") or model.detector):
            self._camera_of(picture)
        past = self._past(now, time)
        observation = model.observe(past, self.text, point=self.point)
        grounding = model.ground(past, self.text, self.point, self.destination)
        if self.point is None:
            found = self._follower.step(past, self.text, picture, time)
            grounding = found._replace(destination=grounding.destination or found.destination)
        model.notes(*map(not_found, grounding.missing), *model.unread(self.text), *viewpoint_caveats(past))
        if not now.valid.any():
            model.notes("a frame has no hands; until they return, forecasts start from their last pose or make them up")
        # An action that is aimed goes by its geometry alone.
        is_aimed = model.takes("schedule") and (grounding.target or grounding.destination)
        if model.takes("image") and not is_aimed and (look := self._looks.step(picture, rotation, time)):
            features, then = look
            assert self._size is not None
            # Its patches are placed where the camera of this moment would see them.
            K = self._K @ then.T @ rotation
            observation.inputs.update(picture_inputs("image", features, K, self._size, model.config))
        # One forecast is too little work to share, and idle threads would spin against the tracker's.
        with torch_threads(1):
            last = last_observed(past, self.text)
            return model.forecast([observation], [last], groundings=[grounding], **self._options)[0]

    def _past(self, now: Episode, time: float) -> Episode:
        """The history on the model's clock."""
        config, recent = self.model.config, self._recent
        recent.append((time, now.joints[0], now.valid[0], now.T_world_camera[0]))
        while len(recent) > 1 and recent[1][0] <= time - self.model.observer.span + 1e-6:
            recent.popleft()
        self._last_seen |= {int(side): (time, now.joints[0, side]) for side in np.flatnonzero(now.valid[0])}
        times, joints, valid, cameras = map(np.array, zip(*recent, strict=True))
        times, clock = times - time, np.arange(1 - config.history, 1) / config.fps
        if times.shape != clock.shape or np.abs(times - clock).max() > 1e-4:
            joints, valid, cameras = self._resampled(times, joints, valid, cameras, clock)
        for side, (then, pose) in () if valid.any() else self._last_seen.items():
            if time - then <= REMEMBERED:
                joints[0, side], valid[0, side] = pose, True
        return replace(
            now, joints=joints, valid=valid, T_world_camera=cameras, fps=config.fps, intrinsics=self._K, _checked=True
        )

    def _resampled(
        self, times: ndarray, joints: ndarray, valid: ndarray, cameras: ndarray, clock: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]:
        """A stall leaves a gap in the hands, and the camera glides across it."""
        near, gap = 0.25 / max(self._fps, self.model.config.fps), max(_LONGEST_BRIDGE, 1.5 / self._fps)
        sides = [resampled(times, joints[:, side], valid[:, side], clock, near, gap) for side in (0, 1)]
        joints, valid = (np.stack(values, 1) for values in zip(*sides, strict=True))
        blends = resampled(times, cameras, np.ones(len(times), bool), clock, inf, inf)[0]
        cameras = rigid(fit_rotation(np.eye(3), blends[:, :3, :3].mT), blends[:, :3, 3])
        return (joints * valid[..., None, None]).astype(np.float32), valid, cameras.astype(np.float32)
