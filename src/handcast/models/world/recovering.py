"""The motion that a video shows, for a model that cannot tell: the tracker's hands, joined to the observed ones."""

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import invert, transform_points
from handcast.geometry.cameras import Intrinsics
from handcast.media.footage import FPS, Footage
from handcast.media.video import Video
from handcast.models.batching import Track
from handcast.tracking.detector import HandDetector
from handcast.tracking.tracker import track_footage

# The last observed frames in which the tracker's hands are set against the given ones.
_COMPARED = 5


def tracked_future(
    video: Video, K: Intrinsics, history: Track, detector: HandDetector | None
) -> tuple[Track, Bool[ndarray, "T 2"]]:
    """For a video that starts with the history's frames. Also says where each hand was found, and not just assumed."""
    tracked, now = track_footage(Footage(video, K, np.arange(len(video)) / FPS), None, detector), len(history.valid)
    camera = history.camera[-1] @ invert(tracked.T_world_camera[now - 1].astype(float)) @ tracked.T_world_camera
    given, seen = (
        transform_points(invert(track.camera)[:, None], track.joints) for track in (history, Track.of(tracked))
    )
    joints, frames = np.zeros((len(video) - now, *given.shape[1:])), np.arange(len(video))
    valid = np.zeros(joints.shape[:2], bool)
    for side in (0, 1):
        both = np.flatnonzero(history.valid[:, side] & tracked.valid[:now, side])[-_COMPARED:]
        found = transform_points(camera, _corrected(seen[:, side], both, given[both, side]))
        known = np.concatenate([history.valid[:, side], tracked.valid[now:, side]])
        if known.any():
            # A hand goes straight through a gap, and stays where it was last seen.
            points = np.concatenate([history.joints[:, side], found[now:]])[known].reshape(known.sum(), -1)
            columns = [np.interp(frames[now:], frames[known], column) for column in points.T]
            joints[:, side], valid[:, side] = np.stack(columns, -1).reshape(-1, 21, 3), frames[now:] >= known.argmax()
    return Track(joints, valid, camera[now:]), tracked.valid[now:]


def _corrected(seen: Float[ndarray, "T 21 3"], compared: ndarray, given: Float[ndarray, "n 21 3"]) -> ndarray:
    """In the camera. One picture does not tell a hand's size, so most of the tracker's error is one of scale."""
    if not len(compared):
        return seen
    seen = seen * np.linalg.norm(given.mean((0, 1))) / np.linalg.norm(seen[compared].mean((0, 1)))
    return seen + (given - seen[compared]).mean((0, 1))
