"""Metric hands one frame at a time, from that frame and earlier ones alone."""

from collections.abc import Hashable, Mapping

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import rigid
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.skeleton import JOINTS
from handcast.media.images import Picture
from handcast.tracking.association import Associator, HandTrack
from handcast.tracking.camera import POSITION_NOISE, CameraTracker
from handcast.tracking.detector import Detection, HandDetector
from handcast.tracking.lifting import NOISES, Clock, Hands, assembled, is_in_doubt, measured
from handcast.tracking.smoothing import Filter

# A hand that was lost coasts for this many frames.
_COAST = 2
# After this many frames without a picture, a filter goes by the next one alone.
_FORGOTTEN = 60

Frame = tuple[Float[ndarray, "2 21 3"], Bool[ndarray, "2"]]


class _Hand:
    """One track's filters, and its running totals."""

    def __init__(self, length: float) -> None:
        self.length, self.filters = length, [Filter(noise, gated=True) for noise in NOISES]
        self.shape, self.right, self.weight, self.missed = np.zeros(()), 0.0, 0.0, 0

    def step(self, found: Detection | None, R_world_camera: ndarray, delay: float) -> None:
        self.missed = 0 if found else self.missed + 1
        if found is None:
            for own in self.filters:
                own.step(None)
            return
        seen = measured([found], R_world_camera[None], self.length)
        self.shape, self.right = self.shape + seen.shapes[0], self.right + float(seen.right[0])
        self.weight += float(seen.weights[0])
        for own, values in zip(self.filters, seen.parts, strict=True):
            own.step(values[0], float(seen.weights[0]), delay)

    def joints(self, side: int) -> Float[ndarray, "21 3"]:
        return assembled([own.state[:1] for own in self.filters], self.shape, side, self.length)[0]


class CausalLifter:
    def __init__(self, length: float) -> None:
        self._length = length
        self._hands: dict[Hashable, _Hand] = {}
        self._owners: dict[int, Hashable] = {}

    def skip(self, frames: int) -> None:
        """Frames that never came. The filters run on, so that the way a hand has gone is not taken for speed."""
        for hand in self._hands.values():
            for _ in range(min(frames, _FORGOTTEN)):
                hand.step(None, np.eye(3), 0.0)

    def step(self, tracks: Mapping[Hashable, Detection | None], R_world_camera: ndarray, delay: float = 0.0) -> Frame:
        """`tracks` has each open track's detection in this frame, if any. One that is left out is forgotten."""
        self._hands = {key: self._hands.get(key) or _Hand(self._length) for key in tracks}
        for key, found in tracks.items():
            self._hands[key].step(found, R_world_camera, delay)
        joints, valid = np.zeros((2, JOINTS, 3), np.float32), np.zeros(2, bool)
        before, self._owners = self._owners, {}
        for key, hand in sorted(self._hands.items(), key=lambda item: (item[1].missed > 1, -abs(item[1].right))):
            side = int(hand.right > 0)
            if side in self._owners and hand.missed <= 1 and is_in_doubt(hand.right, hand.weight):
                side = 1 - side
            # A side that changes hands is left empty for a frame, or the step would read as motion.
            if hand.missed <= _COAST and self._owners.setdefault(side, key) == key == before.get(side, key):
                joints[side], valid[side] = hand.joints(side), True
        return joints, valid


def lift_causally(tracks: list[HandTrack], clock: Clock, length: float) -> Hands:
    """A whole recording as a live system would have had it."""
    open_tracks: list[dict[Hashable, Detection | None]] = [{} for _ in clock.delays]
    for number, track in enumerate(tracks):
        for frame in range(min(track.live), min(track.last_frame + 1 + _COAST, len(open_tracks))):
            open_tracks[frame][number] = track.live.get(frame)
    frames = map(CausalLifter(length).step, open_tracks, clock.R_world_camera, clock.delays)
    return Hands(*map(np.array, zip(*frames, strict=True)))


class LiveTracker:
    """Pictures in, hands and the camera out, in constant memory."""

    def __init__(self, detector: HandDetector, K: Intrinsics, size: Size, length: float, rate: float = 30.0) -> None:
        self._hands, self._camera = Associator(detector, K, rate, True), CameraTracker(K, size, length, live=True)
        self._lifter, self._frame, self._late = CausalLifter(length), -1, 0.0
        self._position = Filter(POSITION_NOISE, gated=False)

    def step(self, picture: Picture, frames: float = 1.0) -> tuple[Frame, Float[ndarray, "4 4"], bool]:
        """The hands in the world, `T_world_camera`, and whether its translation is known.

        `frames` is the time since the last picture, in the stream's usual steps.
        """
        ticks = max(1, round(frames + self._late))
        self._frame, self._late = self._frame + 1, float(np.clip(frames + self._late - ticks, -0.5, 0.5))
        self._lifter.skip(ticks - 1)
        camera, lost = self._camera.step(picture, self._hands.step(self._frame, picture))
        for _ in range(min(ticks - 1, _FORGOTTEN) if self._frame else 0):
            self._position.step(None)
        self._position.step(camera[:3, 3], 1.0, self._late)
        camera = rigid(camera[:3, :3], self._position.state[0])
        found: dict[Hashable, Detection | None] = {track: track.live.get(self._frame) for track in self._hands.tracks}
        joints, valid = self._lifter.step(found, camera[:3, :3], self._late)
        return (joints + camera[:3, 3], valid), camera, self._camera.is_metric and not lost
