"""Corners of the background: finding them, and following them into another picture."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import project
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.tracking.detector import Detection

Pixels = Float[ndarray, "n 2"]
# Pixels: the least between two corners, and the side of the patch that is followed.
_APART, _PATCH = 14, 9


def background(hands: Sequence[Detection], K: Intrinsics, size: Size) -> ndarray:
    """A mask without the hands, what they may hold, and the forearms."""
    mask = np.full(size, 255, np.uint8)
    for hand in hands:
        pixels = project(K, hand.joints).clip(-2000, 2000)
        width = float(np.ptp(pixels, axis=0).max())
        elbow = pixels[WRIST] + 6 * (pixels[WRIST] - pixels[MIDDLE_KNUCKLE])
        centre, wrist, elbow = (p.round().astype(int).tolist() for p in (pixels.mean(0), pixels[WRIST], elbow))
        cv2.circle(mask, centre, round(0.8 * width), 0, -1)
        cv2.line(mask, wrist, elbow, 0, max(1, round(0.9 * width)))
    return mask


def new_corners(grey: ndarray, mask: ndarray, known: Pixels, count: int) -> Pixels:
    """Up to `count` of them, away from those that are known."""
    free = mask.copy()
    for centre in known.round().astype(int).tolist():
        cv2.circle(free, centre, _APART, 0, -1)
    corners = cv2.goodFeaturesToTrack(grey, count, 0.005, _APART, mask=free, blockSize=5)
    return np.zeros((0, 2)) if corners is None else corners.reshape(-1, 2).astype(float)


def followed(
    before: ndarray, after: ndarray, corners: Pixels, expected: Pixels, mask: ndarray
) -> tuple[Pixels, Bool[ndarray, " n"]]:
    """Where the corners went, and which of them were found on the background."""
    starts, guesses = corners.astype(np.float32), expected.astype(np.float32)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, starts, guesses, winSize=(_PATCH, _PATCH), flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    usable = found.ravel().astype(bool) & ((moved >= 2) & (moved < np.array(mask.shape[::-1]) - 3)).all(-1)
    x, y = moved[usable].round().astype(int).T
    usable[usable] = mask[y, x] > 0
    return np.where(usable[:, None], moved, expected), usable
