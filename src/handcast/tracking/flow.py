"""Carries a hand from one picture to another by optical flow, where the detector does not see it.

Points on the hand are followed there and back (Lucas-Kanade). The hand keeps its pose and its distance, and turns about
the camera as most of them do.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import project
from handcast.geometry.cameras import Intrinsics
from handcast.media.images import Picture
from handcast.tracking.corners import Pixels
from handcast.tracking.crops import MIDDLE, Crop, around, facing
from handcast.tracking.detector import Detection
from handcast.tracking.skin import ON_HAND, colours

# Metres that the flow sees on each side of a hand. Pixels: the side of that view, and of the patch that is followed.
_RADIUS, _SIZE, _PATCH = 0.2, 112, 13
# Pixels by which a point may miss its start on the way back, or the others' motion. And the fewest that must do both.
_SLACK, _FEWEST = 2.0, 7
# The share of the points that must be in view. With fewer, the flow follows the scene.
_IN_VIEW = 0.7
# The median change in the logarithm of the points' colours from which they have slipped off the hand.
_SLIPPED = 0.35
# The score of a carried hand, which sets its weight in the filters.
_SCORE = 0.5
# A dark hand has little texture without it.
_BRIGHTER = (255 * np.linspace(0, 1, 256) ** 0.5).astype(np.uint8)


class Carry(NamedTuple):
    """A hand in a picture, with the colours that its points had when it was last seen, and the steps since."""

    hand: Detection
    picture: Picture
    first_colours: Float[ndarray, "points 3"]
    steps: int = 0

    @classmethod
    def of(cls, hand: Detection, picture: Picture, K: Intrinsics) -> "Carry":
        hand = replace(hand, joints=hand.solved, in_metres=True, score=_SCORE, carried=True)
        return cls(hand, picture, colours(hand.joints, picture, K))

    def into(self, picture: Picture, K: Intrinsics) -> "Carry | None":
        """None if the flow fails, or the hand leaves the picture."""
        joints = self.hand.joints
        crop, inside = around(MIDDLE @ joints, _RADIUS), np.isfinite(colours(joints, self.picture, K)[:, 0])
        if not crop.is_possible or inside.mean() < _IN_VIEW:
            return None
        starts = project(crop.intrinsics(_SIZE), ON_HAND[inside] @ joints @ crop.R_camera_crop)
        if (motion := _motion(_view(crop, self.picture, K), _view(crop, picture, K), starts)) is None:
            return None
        direction = crop.R_camera_crop @ [*(motion[:, 2] * 2 * crop.reach / _SIZE), 1]
        up = crop.R_camera_crop @ [*-motion[:, 1], 0]
        joints = joints @ crop.R_camera_crop @ facing(direction, up).T
        changes = np.abs(colours(joints, picture, K) - self.first_colours).max(-1)
        changes = changes[np.isfinite(changes)]
        if len(changes) < _IN_VIEW * len(ON_HAND) or np.median(changes) > _SLIPPED:
            return None
        return Carry(replace(self.hand, joints=joints), picture, self.first_colours, self.steps + 1)


def _view(crop: Crop, picture: Picture, K: Intrinsics) -> ndarray:
    """Grey. A black border would hold the flow still, so the picture's edge is repeated."""
    H = K @ crop.R_camera_crop @ np.linalg.inv(crop.intrinsics(_SIZE))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    view = cv2.warpPerspective(picture, H, (_SIZE, _SIZE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.LUT(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), _BRIGHTER)


def _motion(before: ndarray, after: ndarray, starts: Pixels) -> Float[ndarray, "2 3"] | None:
    """The similarity, about the view's middle, that most of the points agree on."""
    ends, there = _flow(before, after, starts)
    returns, back = _flow(after, before, ends)
    good, middle = there & back & (np.linalg.norm(returns - starts, axis=-1) < _SLACK), (_SIZE - 1) / 2
    if good.sum() < _FEWEST:
        return None
    motion, agree = cv2.estimateAffinePartial2D(starts[good] - middle, ends[good] - middle, None, cv2.RANSAC, _SLACK)
    return motion if motion is not None and agree.sum() >= _FEWEST else None


def _flow(before: ndarray, after: ndarray, starts: Pixels) -> tuple[Pixels, Bool[ndarray, " n"]]:
    starts, enough = starts.astype(np.float32), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, starts, starts.copy(), None, None, (_PATCH, _PATCH), 2, enough, 0, 1e-6
    )
    return ends, found.ravel() > 0
