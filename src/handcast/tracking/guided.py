"""MediaPipe's landmarks, with our finder to start them, check them and tell their side, and our depths."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.special import expit, logit

from handcast.files import PathLike
from handcast.geometry.cameras import Intrinsics
from handcast.media.images import Picture
from handcast.tracking.association import separation
from handcast.tracking.crops import MIDDLE, Crop, around
from handcast.tracking.detector import Detection
from handcast.tracking.finder import Finder, Sightings, session
from handcast.tracking.mediapipe import MediaPipeDetector, framing
from handcast.tracking.relief import in_metres

# The finder's log-odds from which a place is worth a look, and the landmark network's score under which it saw nothing.
_WORTH_A_LOOK, _NOTHING = -1.0, 0.02
NEW_HAND_SCORE, KEPT_HAND_SCORE = 0.7, 0.3
# Metres on each side of a hand's middle that the landmark network is first shown.
_FIRST_RADIUS = 0.09
# The size at which that network draws a hand follows its crop, and may run away. So the crop stays within this factor
# of the finder's.
_LEEWAY = 1.4
# Looks at a new hand, each framed by the last. A photo has no later frames in which to settle, so it gets more.
_LOOKS, _THOROUGH = 2, 6
_PALM_TURNS = 4


class GuidedDetector:
    """The default `HandDetector`. `networks` is a folder that holds MediaPipe's files."""

    def __init__(self, networks: PathLike | None = None, threads: int = 1) -> None:
        self._landmarks, self._finder = MediaPipeDetector(networks, threads), Finder()
        self._relief = session("hand-relief")

    def search(self, picture: Picture, K: Intrinsics, known: Sequence[Detection], turn: int | None) -> list[Detection]:
        found, sightings = list(known), self._finder.look(picture, K)
        for crop in self._starts(picture, K, sightings, found, turn):
            hand = self._settled(picture, K, crop, sightings, _THOROUGH if turn is None else _LOOKS)
            if hand and hand.score >= NEW_HAND_SCORE:
                found.append(hand)
        return found[len(known) :]

    def follow(self, picture: Picture, K: Intrinsics, expected: Float[ndarray, "21 3"]) -> Detection | None:
        hand = self._look(picture, K, framing(expected), self._finder.look(picture, K))
        return hand if hand and hand.score >= KEPT_HAND_SCORE else None

    def _starts(
        self, picture: Picture, K: Intrinsics, sightings: Sightings, found: list[Detection], turn: int | None
    ) -> Iterator[Crop]:
        """Where a hand may be that is not among those found, which grow meanwhile."""
        for seen in sightings.likeliest(2 if turn is None else 1):
            same = (separation(seen.middle[None], h.joints) < 0.3 or abs(h.right - seen.side) < 0.1 for h in found)
            if seen.log_odds >= _WORTH_A_LOOK and not any(same):
                yield around(seen.middle, _FIRST_RADIUS, seen.pointing)
        # The finder knows few rooms and cameras, so MediaPipe's own search has a turn too.
        if len(found) < 2 and (turn or 0) % _PALM_TURNS == 0:
            for hand in self._landmarks.search(picture, K, found, turn and turn // _PALM_TURNS):
                yield framing(hand.joints)

    def _settled(
        self, picture: Picture, K: Intrinsics, crop: Crop, sightings: Sightings, count: int
    ) -> Detection | None:
        """The mean of the later half of so many looks."""
        looks = []
        for _ in range(count):
            if not (hand := self._look(picture, K, crop, sightings)):
                break
            looks.append(hand)
            if len(looks) == _LOOKS and max(look.score for look in looks) < KEPT_HAND_SCORE:
                return None
            crop = framing(hand.joints)
        if len(looks) < _LOOKS:
            return None
        looks = looks[len(looks) // 2 :]
        score, right, span = np.mean([(hand.score, hand.right, hand.span) for hand in looks], 0).tolist()
        return Detection(np.mean([hand.joints for hand in looks], 0), score, right, span, in_metres=True)

    def _look(self, picture: Picture, K: Intrinsics, crop: Crop, sightings: Sightings) -> Detection | None:
        if not crop.is_possible:
            return None
        seen = sightings.near(crop.R_camera_crop[:, 2])
        if seen.log_odds > 0:
            usual = _FIRST_RADIUS / np.linalg.norm(seen.middle)
            crop = crop._replace(reach=float(np.clip(crop.reach, usual / _LEEWAY, usual * _LEEWAY)))
        if not (hand := self._landmarks.measure(picture, K, crop, _NOTHING)):
            return None
        left, right = sightings.odds_near(MIDDLE @ hand.joints).max((1, 2)).tolist()
        side = right - left + 0.5 * logit(np.clip(hand.right, 0.05, 0.95))
        (joints,), (span,) = in_metres(self._depths, np.array([side > 0]), hand.joints[None])
        # Neither network is to be trusted alone: one misses hands that hold things, and each sees some that are not.
        odds = 0.5 * logit(np.clip(hand.score, 0.01, 0.95)) + 0.7 * min(max(left, right), 4) + 0.3
        return Detection(joints, float(expit(odds)), float(expit(side)), float(span), in_metres=True)

    def _depths(self, seen: ndarray) -> ndarray:
        return self._relief.run(None, {"seen": seen})[0]
