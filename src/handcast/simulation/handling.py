"""What one hand of a forecast does to a thing, as far as its joints and contacts tell."""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from handcast.data import Episode
from handcast.hands.builtin import palm_axes
from handcast.hands.skeleton import FINGERTIPS

# Contacts may drop out for fewer frames than this.
_FLICKER = 5


def touching(future: Episode, side: int) -> Bool[ndarray, " T"]:
    if future.contacts is None:
        return np.zeros(len(future), bool)
    flags = (future.contacts[:, side] > 0.5).any(-1) & future.valid[:, side]
    return minimum_filter1d(maximum_filter1d(flags, _FLICKER), _FLICKER)


class Handling:
    """The frames from the one in which a hand has a thing to the last in which it touches anything.

    The thing is taken to move with the hand.
    """

    def __init__(self, future: Episode, side: int, first: int) -> None:
        self.future, self.side, self.first = future, side, first
        touches = touching(future, side)
        self.last = int(np.flatnonzero(touches)[-1])
        self.unbroken = bool(touches[first : self.last + 1].all())
        self.lets_go = not touches[-1]
        self.keeps = self.unbroken and not self.lets_go
        known = future.valid[first : self.last + 1, side]
        self.joints = future.joints[first : self.last + 1, side][known].astype(float)
        self.tips = self.joints[:, FINGERTIPS].mean(1)
        self.moves = self.tips - self.tips[0]

    @property
    def closing(self) -> float:
        """By how much thumb and index finger come together around the first frame."""
        joints, known = self.future.joints[:, self.side], self.future.valid[:, self.side]
        aperture = np.where(known, np.linalg.norm(joints[:, 4] - joints[:, 8], axis=-1), np.nan)
        before, after = aperture[max(0, self.first - 20) : self.first + 1], aperture[self.first : self.first + 8]
        return float(np.nanmax(before) - np.nanmin(after))

    @cached_property
    def rotations(self) -> Float[ndarray, "n 3 3"]:
        """Of the palm, since the first frame."""
        axes = palm_axes(torch.tensor(self.joints - self.joints[:, :1])).numpy()
        return axes @ axes[0].T

    @property
    def tilts(self) -> Float[ndarray, " n"]:
        """Degrees by which what was upright leans."""
        return np.degrees(np.arccos(self.rotations[:, 2, 2].clip(-1, 1)))

    @property
    def yaws(self) -> Float[ndarray, " n"]:
        """Degrees anticlockwise, from above."""
        R = self.rotations
        return np.degrees(np.unwrap(np.arctan2(R[:, 1, 0] - R[:, 0, 1], R[:, 0, 0] + R[:, 1, 1])))

    @property
    def is_direct(self) -> bool:
        """Whether the way is at most half as long again as a straight one, and 5 cm. Tremor does not count."""
        length, mark = 0.0, self.tips[0]
        for tip in self.tips:
            if (step := float(np.linalg.norm(tip - mark))) > 0.015:
                length, mark = length + step, tip
        return bool(length < 1.5 * np.linalg.norm(self.moves[-1]) + 0.05)

    def carried(self, points: Float[ndarray, "m 3"]) -> Float[ndarray, "n m 3"]:
        """Where points of the thing get to."""
        return (points - self.tips[0]) @ self.rotations.mT + self.tips[:, None]

    def reversals(self, direction: ndarray, stroke: float) -> list[int]:
        """The frames at which the fingertips turn back along a direction, between strokes at least this long."""
        along, found, sense, furthest = (self.moves @ direction).tolist(), [], 0.0, 0
        for frame, value in enumerate(along):
            step = value - along[furthest]
            if step * sense > 0:
                furthest = frame
            elif abs(step) > stroke:
                found += [furthest] if sense else []
                sense, furthest = step, frame
        return found

    def level_reversals(self, stroke: float) -> list[list[int]]:
        """Along each of twelve level directions."""
        return [self.reversals(np.array([np.cos(a), np.sin(a), 0]), stroke) for a in np.arange(12) * np.pi / 12]
