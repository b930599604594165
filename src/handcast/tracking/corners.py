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
_APART, _PATCH = 14, 19
# The least texture that is followed, a hundredth of OpenCV's default, with which a bare table leaves only arms.
_FAINTEST = 1e-6
# The correlation under which a patch is not the same one, being hidden or only noise; and the offsets that sample it.
_ALIKE = 0.5
_SAMPLES = (np.mgrid[-9:10:3, -9:10:3].reshape(2, -1).T).astype(np.float32)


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
    # A good guess needs fewer levels and steps than OpenCV's defaults.
    patch, enough = (_PATCH, _PATCH), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, starts, guesses, None, None, patch, 2, enough, cv2.OPTFLOW_USE_INITIAL_FLOW, _FAINTEST
    )
    usable = found.ravel().astype(bool) & ((moved >= 2) & (moved < np.array(mask.shape[::-1]) - 3)).all(-1)
    x, y = moved[usable].round().astype(int).T
    usable[usable] = mask[y, x] > 0
    moved = np.where(usable[:, None], moved, expected)
    return moved, usable & ((_patches(before, corners) * _patches(after, moved)).sum(-1) > _ALIKE)


def _patches(grey: ndarray, centres: Pixels) -> Float[ndarray, "n samples"]:
    """Each with a mean of 0 and a length of 1, unless it is blank."""
    places = centres.astype(np.float32)[:, None] + _SAMPLES
    values = cv2.remap(grey, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    centred = values - values.mean(-1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=-1, keepdims=True).clip(1e-6)
