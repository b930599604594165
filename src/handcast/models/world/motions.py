"""What is taken from a motion that a video is to follow."""

from dataclasses import replace

import numpy as np

from handcast.data import Episode, Prediction
from handcast.data.viewpoint import require_viewpoint
from handcast.errors import HandcastError, naming
from handcast.geometry import invert, transform_points
from handcast.geometry.cameras import Intrinsics, Size, known_or_guessed
from handcast.models.requests import checked_counts
from handcast.models.world_base.clips import Handled


def following(last: Episode, motion: Episode | Prediction, fps: float, horizon: int | None) -> Episode:
    """The frames of a motion after its start, at the model's rate, and in the world of the picture."""
    if not isinstance(motion, Episode | Prediction):
        raise HandcastError("the motion is an episode or a prediction; open a file with handcast.read")
    if isinstance(motion, Episode):
        with naming("the motion"):
            require_viewpoint(motion)
    start, future = (motion.observed, motion[0]) if isinstance(motion, Prediction) else (motion, motion)
    now = -1 if isinstance(motion, Prediction) else 0
    frames = int((len(future) - 1 - now) * fps / future.fps + 1e-6)
    if frames < 1:
        raise HandcastError("the motion has no frame after its first; give a longer one")
    frames, _, _, _ = checked_counts(frames if horizon is None else min(frames, horizon), 1, 1, 0)
    T_world_motion = last.T_world_camera[0].astype(float) @ invert(start.T_world_camera[0].astype(float))
    return replace(future, video=None).around(now, range(1, frames + 1), fps).transformed(T_world_motion)


def handled(last: Episode, motion: Episode | Prediction, future: Episode, K: Intrinsics, size: Size) -> Handled | None:
    """The motion's thing, in a video that has this camera. A motion from another picture has none in this one."""
    seen = motion.observed if isinstance(motion, Prediction) else motion[:1]
    if future.T_world_object is None or future.object_points is None or not _same_picture(seen, last):
        return None
    target = motion.target if isinstance(motion, Prediction) else None
    assert motion.T_world_object is not None
    rest = motion.T_world_object.reshape(-1, 4, 4)[0] if target is None else target.pose(seen)
    T_camera_motion, camera = invert(seen.T_world_camera[-1].astype(float)), last.T_world_camera[0]
    poses = np.concatenate([(camera @ T_camera_motion @ rest)[None], future.T_world_object])
    outline = transform_points(rest, future.object_points)
    if target is not None and target.box is not None:
        outline = target.corners(known_or_guessed(seen.intrinsics, seen.size), seen.T_world_camera[-1])
    thing = Handled.around(transform_points(T_camera_motion, outline), poses, future.object_points, K, size)
    # The guessed box around a bare point would tear a piece out of the picture.
    return thing if thing and (thing.has_surface or target is None or target.box is not None) else None


def _same_picture(first: Episode, second: Episode) -> bool:
    """As far as their last frames tell, however each was compressed."""
    if first.video is None or second.video is None:
        return first.video is None
    small = [next(episode.video[-1:].frames((16, 16))).astype(float) for episode in (first, second) if episode.video]
    return bool(np.abs(small[0] - small[1]).mean() < 4)


def with_end_and_thing(followed: Prediction, motion: Prediction, future: Episode) -> Prediction:
    """`future` is the motion's first sample, at the rate and in the world of what followed it."""
    ends, poses = motion.ends, future.T_world_object
    if ends is not None:
        ends = np.where(ends < 0, -1, np.ceil(ends * followed.fps / motion.fps))[:1].astype(int)
    poses = None if poses is None else poses[None]
    return replace(followed, ends=ends, T_world_object=poses, object_points=future.object_points)


def text_of(motion: Episode | Prediction) -> str:
    return motion.observed.text if isinstance(motion, Prediction) else getattr(motion, "text", "")
