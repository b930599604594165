"""The colour of the wearer's hands, learnt from the video itself, as a check on detections that are in doubt.

It assumes no colour of skin, so gloves and grey footage pass. Until a hand has been seen surely, everything does.
"""

from collections import deque

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import project
from handcast.geometry.cameras import Intrinsics
from handcast.hands.skeleton import JOINTS, WRIST
from handcast.media.images import Picture
from handcast.tracking.detector import Detection

_JOINT = np.eye(JOINTS)
# Points on a hand, as weights of its joints. Most lie between the wrist and the knuckles, since fingers move, and hide
# behind what they hold.
ON_HAND = np.concatenate(
    [
        _JOINT[[WRIST, 3, 6, 10, 14, 18]],
        *(share * _JOINT[[2, 5, 9, 13, 17]] + (1 - share) * _JOINT[WRIST] for share in (0.35, 0.6, 0.8, 1)),
    ]
)
# From the logarithms of red, green and blue to brightness and two hues, each in units of how much a hand's varies.
_TONE = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0, 1, -1]]) / np.array([[0.6], [0.1], [0.1]])
# The score of a hand that is learnt from. How many of them are kept for each side, and how many are needed.
_SURE, _KEPT, _FEWEST = 0.85, 60, 3
# The score of a hand that may have any colour, so that a change of light is learnt.
_CERTAIN = 0.95
# The differences from which a detection is refused, and under which a place is taken for skin.
_UNLIKE, _ALIKE = 2.2, 1.2


def colours(joints: Float[ndarray, "21 3"], picture: Picture, K: Intrinsics) -> Float[ndarray, "points 3"]:
    """Their logarithms at the points `ON_HAND`, and NaN outside the picture."""
    points = ON_HAND @ joints
    pixels = project(K, points).round()
    inside = (points[:, 2] > 0) & ((pixels >= 0) & (pixels < picture.shape[1::-1])).all(-1)
    x, y = pixels[inside].astype(int).T
    found = np.full((len(points), 3), np.nan)
    found[inside] = np.log(picture[y, x] + 10.0)
    return found


def _median(rows: Float[ndarray, "n 3"]) -> Float[ndarray, "3"]:
    """NumPy's is slow on so few."""
    rows = np.sort(rows, 0)
    return (rows[(len(rows) - 1) // 2] + rows[len(rows) // 2]) / 2


class Skin:
    """The tone of each side's latest sure hands. One may be in shadow or in a glove, so a hand may match either."""

    def __init__(self, K: Intrinsics) -> None:
        self._K = K
        self._tones: list[deque[ndarray]] = [deque(maxlen=_KEPT), deque(maxlen=_KEPT)]

    def learn(self, hand: Detection, picture: Picture) -> None:
        if hand.score >= _SURE and (tone := self._tone(hand, picture)) is not None:
            self._tones[int(hand.right > 0.5)].append(tone)

    def difference(self, hand: Detection, picture: Picture) -> float:
        """From the nearer side's usual tone. NaN if there is none yet, or the hand is out of view."""
        usual = [_median(np.array(tones)) for tones in self._tones if len(tones) >= _FEWEST]
        if not usual or (tone := self._tone(hand, picture)) is None:
            return np.nan
        return float(np.linalg.norm(tone - usual, axis=-1).min())

    def refuses(self, hand: Detection, picture: Picture) -> bool:
        return hand.score < _CERTAIN and self.difference(hand, picture) > _UNLIKE

    def covers(self, hand: Detection, picture: Picture) -> bool:
        return self.difference(hand, picture) < _ALIKE

    def _tone(self, hand: Detection, picture: Picture) -> Float[ndarray, "3"] | None:
        found = colours(hand.joints, picture, self._K)
        found = found[np.isfinite(found[:, 0])]
        return _TONE @ _median(found) if len(found) else None
