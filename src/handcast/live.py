"""Forecasts as the frames arrive."""

from collections import deque
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray
from numpy.typing import ArrayLike

from handcast.data import Episode, Prediction
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import intrinsics_from_fov, resize_intrinsics, rigid
from handcast.geometry.cameras import Size, check_intrinsics
from handcast.media.images import Picture, as_picture, fit_within, resize
from handcast.models.loading import load_motion
from handcast.models.motion.batches import View
from handcast.models.motion.model import MotionModel
from handcast.models.requests import last_observed
from handcast.parallel import torch_threads
from handcast.tracking.causal import LiveTracker
from handcast.tracking.tracker import WORKING_SIDE, checked_hand_length

if TYPE_CHECKING:
    from handcast.tracking.detector import HandDetector


class Live:
    """Takes one frame at a time, evenly spaced at `fps`, and returns a fresh forecast for each.

    A forecast's `observed` holds that frame's hands. `text` and `point` may be changed between frames.

    Args:
        model: A name or file, which runs in int8 on a CPU; or a loaded model, which runs as it is.
        fov: The pictures' horizontal field of view, in degrees; or give their 3×3 `intrinsics`.
        look_every: Seconds between the pictures that the model reads, which is slow beside the rest.
        options: `hand`, `horizon`, `samples`, `steps` and `seed`, as for `predict`.
    """

    def __init__(
        self,
        model: MotionModel | PathLike = "motion-small",
        text: str = "",
        *,
        point: ArrayLike | None = None,
        fps: float = 30.0,
        fov: float | None = None,
        intrinsics: ArrayLike | None = None,
        hand_length: float | None = None,
        detector: "HandDetector | None" = None,
        look_every: float = 0.5,
        **options: Any,
    ) -> None:
        if not 1 <= fps <= 1000:
            raise HandcastError(f"fps is {fps:g}; give the frames that arrive each second, from 1 to 1000")
        # Over a stream, even a narrow model repays the wait for its graph.
        dtype = None if torch.cuda.is_available() else torch.int8
        self.model = model if isinstance(model, MotionModel) else load_motion(model, dtype=dtype)
        self.text, self.point = text, point
        self._fps, self._fov, self._look_every, self._options = fps, fov, look_every * fps, options
        self._K = None if intrinsics is None else check_intrinsics(np.asarray(intrinsics, float))
        self._length, self._detector = checked_hand_length(hand_length), detector
        config = self.model.config
        self._recent: deque[tuple[ndarray, ...]] = deque(maxlen=ceil((config.history - 1) * fps / config.fps) + 1)
        self._size: Size | None = None
        self._tracker: LiveTracker | None = None
        # The last picture that was read, that camera's rotation, and the frames since.
        self._look: tuple[View, ndarray] | None = None
        self._age = 0

    def push_picture(self, picture: Picture) -> Prediction:
        """Track the hands in an RGB picture, and forecast. The world is the first picture's camera."""
        picture = as_picture(picture)
        K, size = self._camera_of(picture), fit_within(picture.shape[:2], WORKING_SIDE)
        if self._tracker is None:
            from handcast.tracking.mediapipe import MediaPipeDetector

            detector = self._detector or MediaPipeDetector(threads=2)
            self._tracker = LiveTracker(detector, resize_intrinsics(K, picture.shape[:2], size), size, self._length)
        (joints, valid), rotation = self._tracker.step(resize(picture, size))
        facts: dict[str, Any] = {"source": "model-labelled", "camera_translation_known": False}
        return self._forecast(Episode(joints[None], valid[None], rigid(rotation, np.zeros(3))[None], **facts), picture)

    def push_joints(
        self,
        joints: ArrayLike,
        valid: ArrayLike | None = None,
        T_world_camera: ArrayLike | None = None,
        picture: Picture | None = None,
    ) -> Prediction:
        """Forecast from a headset's own 2×21×3 joints, in metres in its world."""
        fields: list[Any] = [None if x is None else np.array(x)[None] for x in (joints, valid, T_world_camera)]
        return self._forecast(Episode(*fields), None if picture is None else as_picture(picture))

    def _camera_of(self, picture: Picture) -> ndarray:
        self._size = self._size or picture.shape[:2]
        if picture.shape[:2] != self._size:
            raise HandcastError(f"the picture is {picture.shape[:2]}, and the first was {self._size}; start a new Live")
        if self._K is None:
            if self._fov is None:
                raise HandcastError("pictures need their camera; give Live a fov or intrinsics")
            self._K = intrinsics_from_fov(self._fov, self._size)
        return self._K

    def _forecast(self, now: Episode, picture: Picture | None) -> Prediction:
        model, rotation = self.model, now.T_world_camera[0, :3, :3]
        self._age += 1
        if picture is not None and model.config.seen.image_width and (not self._look or self._age >= self._look_every):
            self._look, self._age = (model.view(picture, self._camera_of(picture)), rotation), 0
        self._recent.append((now.joints[0], now.valid[0], now.T_world_camera[0]))
        joints, valid, cameras = map(np.array, zip(*self._recent, strict=True))
        past = replace(
            now, joints=joints, valid=valid, T_world_camera=cameras, fps=self._fps, intrinsics=self._K, _checked=True
        )
        query = model.query(past, self.text, self.point)
        # A picture that is no longer being renewed says nothing of the present.
        if self._look and self._age <= 2 * self._look_every:
            view, then = self._look
            # Its patches are placed where the camera of this moment would see them.
            query = replace(query, image=view._replace(intrinsics=view.intrinsics @ then.T @ rotation))
        # One forecast is too little work to share, and idle threads would spin against the tracker's.
        with torch_threads(1):
            return model.answer([query], [last_observed(past, self.text)], **self._options)[0]
