"""The camera's path in metres, from the background and the hands. The world is the first camera."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from handcast.geometry import resize_intrinsics, rigid
from handcast.geometry.cameras import Intrinsics, Size
from handcast.media.images import Picture, fit_within, resize
from handcast.tracking.corners import background
from handcast.tracking.detector import Detection
from handcast.tracking.lifting import AVERAGE_HAND_LENGTH
from handcast.tracking.odometry import Odometry, Pose, Step
from handcast.tracking.scale import Scale, smoothed_units
from handcast.tracking.smoothing import Noise, Series, filtered, smoothed

# Pictures are shrunk to as many pixels as a square of this side has, so every shape costs the same.
_WORKING_SIDE = 320
# Of the camera's position, in metres. Its jitter would otherwise go straight into the hands.
POSITION_NOISE = Noise(0.002, 0.001)


class CameraPath(NamedTuple):
    """`T_world_camera` from all pictures, and from no later one; and where the step to a frame is a guess."""

    smoothed: Float[ndarray, "T 4 4"]
    causal: Float[ndarray, "T 4 4"]
    lost: Bool[ndarray, " T"]

    def on_clock(self, shown: Int[ndarray, " frames"], delays: Float[ndarray, " frames"]) -> "CameraPath":
        """For frames that show these pictures. As with the hands, positions are those at the ticks of the clock."""

        def steadied(cameras: ndarray, causal: bool) -> ndarray:
            series = Series(cameras[:, :3, 3], np.ones(len(shown)), delays)
            return rigid(cameras[:, :3, :3], (filtered if causal else smoothed)(series, POSITION_NOISE))

        hindsight = steadied(self.smoothed[shown], causal=False)
        hindsight[:, :3, 3] -= hindsight[0, :3, 3].copy()
        return CameraPath(hindsight, steadied(self.causal[shown], causal=True), self.lost[shown])


class CameraTracker:
    """Takes pictures in order. If `live`, it keeps nothing for `path`."""

    def __init__(self, K: Intrinsics, size: Size, hand_length: float, live: bool = False) -> None:
        self._size = fit_within(size, round(_WORKING_SIDE * (max(size) / min(size)) ** 0.5))
        self._K, self._live = resize_intrinsics(K, size, self._size), live
        self._stature = hand_length / AVERAGE_HAND_LENGTH
        self._odometry, self._scale = Odometry(self._K, None if live else self._revise), Scale()
        self._T_world_camera, self._has_scale = np.eye(4), False
        # For each picture: its step, the belief in that step's unit, and the causal pose. And steps made better since.
        self._history: list[tuple[Step, Scale, Pose]] = []
        self._revised: dict[int, Pose] = {}

    @property
    def is_metric(self) -> bool:
        """Whether a hand has given the path its scale, or the path needs none."""
        return self._has_scale or not self._T_world_camera[:3, 3].any()

    def step(self, picture: Picture, hands: Sequence[Detection]) -> tuple[Pose, bool]:
        """`T_world_camera` from no later picture, and whether the camera is lost, in which case it holds still."""
        grey = resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), self._size)
        step = self._odometry.step(grey, background(hands, self._K, self._size))
        self._T_world_camera = self._T_world_camera @ self._in_metres(step.T_before_camera, np.exp(self._scale.mean))
        if not self._live:
            self._history.append((step, self._scale, self._T_world_camera))
        centres = np.array([hand.span * hand.solved.mean(0) for hand in hands]).reshape(-1, 3)
        behind = self._odometry.distances(centres) if hands else None
        self._scale = self._scale.after(step).seeing(np.linalg.norm(centres, axis=-1), behind)
        self._has_scale |= behind is not None
        return self._T_world_camera, step.lost

    def path(self) -> CameraPath:
        """Of all the pictures, once the last has been taken."""
        self._odometry.finish()
        steps, scales, causal = map(list, zip(*self._history, strict=True))
        best = (self._revised.get(number, step.T_before_camera) for number, step in enumerate(steps))
        cameras = accumulate(map(self._in_metres, best, smoothed_units(scales, steps)), np.matmul)
        return CameraPath(np.array(list(cameras)), np.array(causal), np.array([step.lost for step in steps]))

    def _revise(self, number: int, T_before_camera: Pose) -> None:
        self._revised[number] = T_before_camera

    def _in_metres(self, T: Pose, unit: float) -> Pose:
        return rigid(T[:3, :3], T[:3, 3] * unit * self._stature)
