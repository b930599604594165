"""Links detections over time into tracks, each of one hand."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import unit
from handcast.geometry.cameras import Intrinsics
from handcast.media.images import Picture
from handcast.tracking.detector import Detection, HandDetector
from handcast.tracking.flow import Carry
from handcast.tracking.skin import Skin

# Frames for which a lost hand is looked for where it was, and for which its track may still be taken up.
_RETRIES, LONGEST_GAP = 3, 7
# Frames that are kept, to follow a newly found hand back in time.
_MEMORY = 30
# Hands nearer than this, in their own widths, are one hand found twice.
_SAME_HAND = 0.25
# A print or a small object can pass for a far hand, so past this many metres only a sure detection counts.
_ARMS_REACH, _SURE = 0.85, 0.9
# Pictures a second from which a slow hand is looked at only in every other one, and the widths a second that are slow.
_OFTEN, _SLOW = 25, 3.6
# Seconds for which a lost hand is carried by optical flow, and between the later looks at where that has taken it.
# From `_OFTEN` pictures a second there is no time for those looks, and no hand is carried.
_CARRIED, _BETWEEN_LOOKS = 2.0, 0.2
# The widths that the flow must move a missed hand for a second look, and the score from which a later look counts.
_MOVED, _SEEN_AGAIN = 0.15, 0.5

# What the detector saw, and where the flow would put the hand.
_Followed = tuple[Detection | None, Carry | None]


@dataclass(eq=False)
class HandTrack:
    # Detections by frame, each from that frame and earlier ones alone.
    live: dict[int, Detection] = field(default_factory=dict)
    # Those found later, by following the hand backward.
    hindsight: dict[int, Detection] = field(default_factory=dict)
    sightings: int = 0
    # The sum of its detections' `right`, and its widths a picture between the last two.
    rights: float = 0.0
    speed: float = np.inf
    # The last frame in which it was not just carried, and where the flow has taken it since.
    last_seen: int = 0
    carry: Carry | None = None

    def add(self, frame: int, hand: Detection) -> None:
        if self.live:
            self.speed = separation(hand.joints, self.last.joints) / (frame - self.last_frame)
        self.live[frame] = hand
        if not hand.carried:
            self.sightings, self.rights = self.sightings + 1, self.rights + hand.right
            self.last_seen, self.carry = frame, None

    def may_be(self, hand: Detection) -> bool:
        """Where two hands meet, a track may slip from one to the other."""
        return self.sightings < 4 or abs(self.rights / self.sightings - hand.right) < 0.85

    @property
    def last_frame(self) -> int:
        return next(reversed(self.live))

    @property
    def last(self) -> Detection:
        return self.live[self.last_frame]

    def at(self, frame: int) -> Detection | None:
        return self.hindsight.get(frame) or self.live.get(frame)


def separation(a: Float[ndarray, "n 3"], b: Float[ndarray, "21 3"]) -> float:
    """How far apart two sets of points look from the camera, in widths of the second."""
    a, b = unit(a), unit(b)
    apart = np.linalg.norm(a - b, axis=-1).mean() if len(a) == len(b) else np.linalg.norm(a.mean(0) - b.mean(0))
    return float(apart / (np.linalg.norm(np.ptp(b, axis=0)) + 1e-9))


class Associator:
    """Takes pictures in order. It follows up to two hands, and searches only while one is missing.

    `rate` is the pictures a second. Without it the detector alone decides: no hand rests, is carried or is refused for
    its colour. If `live`, it never looks back, and keeps only each open track's last detection.
    """

    def __init__(self, detector: HandDetector, K: Intrinsics, rate: float = 0.0, live: bool = False) -> None:
        self._live, self._slow = live, _SLOW / rate if rate >= _OFTEN else 0.0
        self._longest_carry = round(_CARRIED * rate) if rate < _OFTEN else 0
        self._between_looks = max(1, round(_BETWEEN_LOOKS * rate))
        self._rate = rate
        self.tracks: list[HandTrack] = []
        self._detector, self._K, self._skin = detector, K, Skin(K)
        self._open: list[HandTrack] = []
        self._recent: deque[tuple[int, Picture]] = deque(maxlen=2 if live else _MEMORY)
        self._turn = 0
        self._rested: list[HandTrack] = []

    def step(self, frame: int, picture: Picture) -> list[Detection]:
        """The hands in this frame."""
        self._open = [track for track in self._open if frame - track.last_frame <= LONGEST_GAP]
        if self._live:
            picture = picture.copy()  # A camera may write its next picture over this one.
            self.tracks = list(self._open)
            for track in self.tracks:
                track.live = {track.last_frame: track.last}
        rested, self._rested = self._rested, []
        # Tracks seen last and longest go first, and so win a hand that two of them claim.
        tracks = sorted(self._open, key=lambda t: (-t.last_seen, -t.sightings))
        found = self._follow_all(tracks, frame, picture)
        self.catch_up([track for track in rested if track.last_frame < frame])
        if not self._turn or (len(found) < 2 and frame % (1 + 2 * len(found)) == 0):
            self._turn += 1
            hands = self._detector.search(picture, self._K, found, self._turn if self._turn > 1 else None)
            for hand in sorted(hands, key=lambda hand: -hand.score):
                if len(found) < 2 and _is_another_hand(hand, found) and not self._skin.refuses(hand, picture):
                    self._follow_back(self._take_up(frame, hand), picture)
                    found.append(hand)
        self._carry_all(tracks, frame, found)
        for track in self._open:
            if track.last_seen == frame and self._rate:
                self._skin.learn(track.last, picture)
        self._recent.append((frame, picture))
        return found

    def catch_up(self, tracks: list[HandTrack] | None = None) -> None:
        """Look at hands that rested in the last picture, because they are lost in this one or there is no more."""
        for track in self._rested if tracks is None else tracks:
            for frame, picture in [] if self._live else list(self._recent)[-1:]:
                if (hand := self._look(picture, track.last.joints)) and track.may_be(hand):
                    track.hindsight[frame] = hand

    def _follow_all(self, tracks: list[HandTrack], frame: int, picture: Picture) -> list[Detection]:
        found: list[Detection] = []
        for track in tracks:
            if len(found) == 2:
                break
            # Two hands rest in turn, which keeps a live stream's pace even.
            if track.last_seen == frame - 1 and track.speed < self._slow and track.sightings >= 4 and not self._rested:
                self._rested.append(track)
                found.append(track.last)
                continue
            if track.carry:
                hand, track.carry = self._follow_carried(track.carry, picture)
            elif frame - track.last_seen <= _RETRIES:
                before = dict(self._recent).get(track.last_frame) if frame - track.last_frame <= 2 else None
                hand, track.carry = self._follow(track.last, before, picture)
            else:
                continue
            if hand and track.may_be(hand) and _is_another_hand(hand, found):
                track.add(frame, hand)
                found.append(hand)
        return found

    def _carry_all(self, tracks: list[HandTrack], frame: int, found: list[Detection]) -> None:
        """Add to `found`. A hand that is only carried gives way to any that is seen."""
        for track in tracks:
            if track.carry and self._may_carry(track.carry, found):
                track.add(frame, track.carry.hand)
                found.append(track.last)
            else:
                track.carry = None

    def _look(self, picture: Picture, expected: Float[ndarray, "21 3"]) -> Detection | None:
        hand = self._detector.follow(picture, self._K, expected)
        return None if hand is None or self._skin.refuses(hand, picture) else hand

    def _follow(self, last: Detection, before: Picture | None, picture: Picture) -> _Followed:
        """A hand that was in the picture `before`. The flow is worked out only if it is missed."""
        hand = self._look(picture, last.joints)
        if hand or last.carried or before is None or not self._longest_carry:
            return hand, None
        carry = Carry.of(last, before, self._K).into(picture, self._K)
        if carry and separation(carry.hand.joints, last.joints) > _MOVED:
            hand = self._look(picture, carry.hand.joints)
        return hand, carry

    def _follow_carried(self, last: Carry, picture: Picture) -> _Followed:
        carry = last.into(picture, self._K) if last.steps < self._longest_carry else None
        expected = (carry or last).hand.joints
        if last.steps < _RETRIES:
            return self._look(picture, expected), carry
        if not carry or carry.steps % self._between_looks:
            return None, carry
        hand = self._look(picture, expected)
        return hand if hand and hand.score >= _SEEN_AGAIN else None, carry

    def _take_up(self, frame: int, hand: Detection) -> HandTrack:
        """Give a newly found hand to the lost track that it continues, or to a new one."""
        lost = [t for t in self._open if t.last_frame < frame and t not in self._rested and t.may_be(hand)]
        lost = [track for track in lost if separation(hand.joints, track.last.joints) < 1]
        track = min(lost, key=lambda t: separation(hand.joints, t.last.joints), default=HandTrack())
        if not track.live:
            self.tracks.append(track)
            self._open.append(track)
        track.add(frame, hand)
        return track

    def _follow_back(self, track: HandTrack, later: Picture) -> None:
        last, carry = track.last, None
        for frame, picture in [] if self._live else reversed(self._recent):
            own, others = track.at(frame), [o for t in self.tracks[-8:] if t is not track and (o := t.at(frame))]
            if (own and not own.carried) or len(others) > 1:
                return
            hand, carry = self._follow_carried(carry, picture) if carry else self._follow(last, later, picture)
            if hand and track.may_be(hand) and _is_another_hand(hand, others):
                last, carry = hand, None
            elif carry and not own and self._may_carry(carry, others):
                last = carry.hand
            else:
                return
            track.hindsight[frame], later = last, picture

    def _may_carry(self, carry: Carry, others: list[Detection]) -> bool:
        """The last look before a miss is often beside the hand, and the flow would hold on to the scene there."""
        hand = carry.hand
        if len(others) > 1 or any(abs(other.right - hand.right) < 0.2 for other in others):
            return False
        return _is_another_hand(hand, others) and self._skin.covers(hand, carry.picture)


def _is_another_hand(hand: Detection, others: list[Detection]) -> bool:
    if hand.score < _SURE:
        distance = hand.span * np.linalg.norm(hand.solved.mean(0))
        if distance > _ARMS_REACH:
            return False
    return all(separation(hand.joints, other.joints) > _SAME_HAND for other in others)
