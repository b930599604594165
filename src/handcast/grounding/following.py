"""Keeps a sentence's target through a stream of frames, without the detector having to see them all."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Episode
from handcast.data.target import Target
from handcast.geometry import invert, project, transform_points
from handcast.grounding.targets import Grounding
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.media.images import Picture

# Seconds between searches for a thing that was not found. They double from the first to the second, since each takes
# a core from the stream.
_SOONEST, _LATEST = 3.0, 24.0
# Metres within which fingertips have got to a point.
_ARRIVED = 0.06


class Follower:
    """A new sentence waits for its search. One that found nothing is searched for again, beside the stream."""

    def __init__(self, ground: Callable[..., Grounding]) -> None:
        self._ground, self._worker = ground, ThreadPoolExecutor(1)
        self._text: str | None = None
        self._due, self._pause = 0.0, _SOONEST
        self._search: tuple[Future[Grounding], Episode] | None = None
        # What was found, and the camera that it was found in.
        self._found, self._camera = Grounding(), np.eye(4)

    def step(self, past: Episode, text: str, picture: Picture | None, time: float) -> Grounding:
        """The sentence's meaning, with its boxes where this frame's camera sees them."""
        is_new = text != self._text
        if is_new:
            self._text, self._search, self._found = None, None, Grounding()
            if picture is None:
                return self._ground(past, text)
        due = self._found.missing and not self._search and time >= self._due
        if picture is not None and (is_new or due):
            self._search = self._worker.submit(self._ground, past, text, picture=picture.copy()), past
        if self._search and (is_new or self._search[0].done()):
            (future, then), self._search = self._search, None
            self._found, self._camera, self._text = future.result(), then.T_world_camera[-1], text
            self._pause = _SOONEST if is_new else min(2 * self._pause, _LATEST)
            self._due = time + self._pause
        self._found = _progressed(self._found, past)
        target, destination = (self._in_view(own, past) for own in (self._found.target, self._found.destination))
        return self._found._replace(target=target, destination=destination)

    def _in_view(self, target: Target | None, past: Episode) -> Target | None:
        if target is None or target.box is None or past.intrinsics is None:
            return target
        corners = transform_points(invert(past.T_world_camera[-1]), target.corners(past.intrinsics, self._camera))
        if corners[:, 2].min() < 0.05:
            return replace(target, box=None)
        pixels = project(past.intrinsics, corners)
        return replace(target, box=np.concatenate([pixels.min(0), pixels.max(0)]))


def _progressed(found: Grounding, past: Episode) -> Grounding:
    """A hand that has got to the thing is taken to hold it from then on. Once at the destination, nothing is left."""
    if (target := found.target) is None:
        return found
    tips = {SIDES[side]: past.joints[-1, side, FINGERTIPS].mean(0) for side in np.flatnonzero(past.valid[-1])}

    def has_arrived(side: str, point: Float[ndarray, "3"]) -> bool:
        return bool(np.linalg.norm(tips[side] - point) < _ARRIVED)

    holder = target.held_by or next((side for side in tips if has_arrived(side, target.point)), None)
    if holder not in tips:
        return found
    done = found.destination is not None and has_arrived(holder, found.destination.point)
    held = replace(target, point=tips[holder], box=None, held_by=holder)
    return found._replace(target=held, destination=None if done else found.destination)
