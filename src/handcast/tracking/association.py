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

    def add(self, frame: int, hand: Detection) -> None:
        if self.live:
            self.speed = separation(hand.joints, self.last.joints) / (frame - self.last_frame)
        self.live[frame] = hand
        self.sightings, self.rights = self.sightings + 1, self.rights + hand.right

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
        return self.live.get(frame) or self.hindsight.get(frame)


def separation(a: Float[ndarray, "n 3"], b: Float[ndarray, "21 3"]) -> float:
    """How far apart two sets of points look from the camera, in widths of the second."""
    a, b = unit(a), unit(b)
    apart = np.linalg.norm(a - b, axis=-1).mean() if len(a) == len(b) else np.linalg.norm(a.mean(0) - b.mean(0))
    return float(apart / (np.linalg.norm(np.ptp(b, axis=0)) + 1e-9))


class Associator:
    """Takes pictures in order. It follows up to two hands, and searches only while one is missing.

    `rate` is the pictures a second. If `live`, it never looks back, and keeps only each open track's last detection.
    """

    def __init__(self, detector: HandDetector, K: Intrinsics, rate: float = 0.0, live: bool = False) -> None:
        self._live, self._slow = live, _SLOW / rate if rate >= _OFTEN else 0.0
        self.tracks: list[HandTrack] = []
        self._detector, self._K = detector, K
        self._open: list[HandTrack] = []
        self._recent: deque[tuple[int, Picture]] = deque(maxlen=0 if live else _MEMORY)
        self._turn = 0
        self._rested: list[HandTrack] = []

    def step(self, frame: int, picture: Picture) -> list[Detection]:
        """The hands in this frame."""
        self._open = [track for track in self._open if frame - track.last_frame <= LONGEST_GAP]
        if self._live:
            self.tracks = list(self._open)
            for track in self.tracks:
                track.live = {track.last_frame: track.last}
        found: list[Detection] = []
        rested, self._rested = self._rested, []
        # Tracks seen last and longest go first, and so win a hand that two of them claim.
        for track in sorted(self._open, key=lambda t: (-t.last_frame, -t.sightings)):
            if len(found) == 2 or frame - track.last_frame > _RETRIES:
                continue
            # Two hands rest in turn, which keeps a live stream's pace even.
            if track.last_frame == frame - 1 and track.speed < self._slow and track.sightings >= 4 and not self._rested:
                self._rested.append(track)
                found.append(track.last)
                continue
            hand = self._detector.follow(picture, self._K, track.last.joints)
            if hand and track.may_be(hand) and _is_another_hand(hand, found):
                track.add(frame, hand)
                found.append(hand)
        self.catch_up([track for track in rested if track.last_frame < frame])
        if not self._turn or (len(found) < 2 and frame % (1 + 2 * len(found)) == 0):
            self._turn += 1
            hands = self._detector.search(picture, self._K, found, self._turn if self._turn > 1 else None)
            for hand in sorted(hands, key=lambda hand: -hand.score):
                if len(found) < 2 and _is_another_hand(hand, found):
                    self._take_up(frame, hand)
                    found.append(hand)
        self._recent.append((frame, picture))
        return found

    def catch_up(self, tracks: list[HandTrack] | None = None) -> None:
        """Look at hands that rested in the last picture, because they are lost in this one or there is no more."""
        for track in self._rested if tracks is None else tracks:
            for frame, picture in list(self._recent)[-1:]:
                if (hand := self._detector.follow(picture, self._K, track.last.joints)) and track.may_be(hand):
                    track.hindsight[frame] = hand

    def _take_up(self, frame: int, hand: Detection) -> None:
        """Give a newly found hand to the lost track that it continues, or to a new one."""
        lost = [t for t in self._open if t.last_frame < frame and t not in self._rested and t.may_be(hand)]
        lost = [track for track in lost if separation(hand.joints, track.last.joints) < 1]
        track = min(lost, key=lambda t: separation(hand.joints, t.last.joints), default=HandTrack())
        if not track.live:
            self.tracks.append(track)
            self._open.append(track)
        track.add(frame, hand)
        for earlier, picture in reversed(self._recent):
            others = [other for t in self.tracks[-8:] if (other := t.at(earlier))]
            before = (
                None if track.at(earlier) or len(others) > 1 else self._detector.follow(picture, self._K, hand.joints)
            )
            if not (before and track.may_be(before) and _is_another_hand(before, others)):
                return
            track.hindsight[earlier] = hand = before


def _is_another_hand(hand: Detection, others: list[Detection]) -> bool:
    if hand.score < _SURE:
        distance = hand.span * np.linalg.norm(hand.solved.mean(0))
        if distance > _ARMS_REACH:
            return False
    return all(separation(hand.joints, other.joints) > _SAME_HAND for other in others)
