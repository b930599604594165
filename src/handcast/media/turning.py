"""A video's field of view, from corners that are followed through some short stretches of it."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from handcast.geometry.cameras import Size, fov_from_focal, guess_intrinsics, resize_intrinsics
from handcast.geometry.focal import Trails, focal_from_trails
from handcast.media.images import Picture, fit_within
from handcast.media.video import Box, Video

_WORKING_SIDE = 480
# However long the video, this many stretches of this many pictures are looked at.
_STRETCHES, _PICTURES = 4, 60
_CORNERS, _FEWEST, _VIEWS, _LONGEST = 200, 40, 5, 30
# Pixels by which a corner may miss its start when it is followed back.
_RETURN = 0.5


def fov_from_turning(video: Video, crop: Box | None = None) -> float | None:
    """Of the whole picture of a video at 30 frames a second, if it can be told. Only the `crop` is looked at."""
    part, guess = video.cropped(crop) if crop else video, guess_intrinsics(video.size)
    guess[:2, 2] -= (crop or (0, 0))[:2]
    size = fit_within(part.size, _WORKING_SIDE)
    focal = focal_from_trails(_trails(part, size), resize_intrinsics(guess, part.size, size))
    return focal and fov_from_focal(focal * max(part.size) / max(size), video.size)


def _trails(video: Video, size: Size) -> Iterator[Trails]:
    """At 15 pictures a second. The stretches are spread evenly over a long video."""
    frames = np.arange(0, len(video), 2)
    for part in np.array_split(frames, min(_STRETCHES, -(-len(frames) // _PICTURES))):
        yield from _followed(video[part[:_PICTURES]].frames(size))


def _followed(pictures: Iterable[Picture]) -> Iterator[Trails]:
    """New corners are picked whenever half of the old ones are lost."""
    views: list[np.ndarray] = []
    before: np.ndarray = np.zeros(0, np.uint8)
    enough = 0
    for picture in pictures:
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        if views:
            moved, kept = _flow(before, grey, views[-1])
            if kept.sum() >= enough and len(views) < _LONGEST:
                views = [view[kept] for view in (*views, moved)]
            else:
                yield from _thinned(views)
                views = []
        if not views:
            corners = cv2.goodFeaturesToTrack(grey, _CORNERS, 0.005, max(grey.shape) / 32, blockSize=5)
            if corners is not None and len(corners) >= _FEWEST:
                views, enough = [corners.reshape(-1, 2)], max(_FEWEST, len(corners) // 2)
        before = grey
    yield from _thinned(views)


def _flow(before: np.ndarray, after: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the corners went, and which of them can be trusted."""
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy(), winSize=(13, 13))
    back, returned, _ = cv2.calcOpticalFlowPyrLK(after, before, moved, moved.copy(), winSize=(13, 13))
    inside = ((moved > 4) & (moved < np.array(after.shape[::-1]) - 5)).all(-1)
    close = np.linalg.norm(back - corners, axis=-1) < _RETURN
    return moved, np.logical_and(found, returned).ravel() & inside & close


def _thinned(views: list[np.ndarray]) -> Iterator[Trails]:
    """A few of the views, at even steps of the corners' travel."""
    if len(views) > 2:
        trails = np.stack(views).astype(float)
        steps = np.median(np.linalg.norm(np.diff(trails, axis=0), axis=-1), -1)
        travel = np.concatenate([[0], np.cumsum(steps)])
        yield trails[np.unique(np.abs(travel - np.linspace(0, travel[-1], _VIEWS)[:, None]).argmin(-1))]
