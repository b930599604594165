"""Carrying by optical flow and the check of colour, on a painted hand that a detector sees only at times."""

import cv2
import numpy as np
import pytest
from factories import frame_number, moving_hands, numbered_frames
from scipy.spatial.transform import Rotation

from handcast.geometry import intrinsics_from_fov, project
from handcast.tracking.association import Associator, separation
from handcast.tracking.detector import Detection
from handcast.tracking.lifting import AVERAGE_HAND_LENGTH, Clock, lift

SIZE, FRAMES, RATE = (180, 240), 40, 10
K = intrinsics_from_fov(80, SIZE)
TURNS = Rotation.from_rotvec(np.arange(FRAMES)[:, None] * [0.002, -0.01, 0.004]).as_matrix()
LEFT, RIGHT = moving_hands(3, 1)[0].astype(float)
TRUE = RIGHT @ TURNS.mT
BROWN, YELLOW = (70, 45, 35), (220, 200, 60)


def film(colour=BROWN, gone=()):
    """The right hand, mottled, moves over a still blue scene."""
    mottle = cv2.resize(np.random.default_rng(0).uniform(0.7, 1.1, (2, 45, 60)).transpose(1, 2, 0), SIZE[::-1])
    scene, skin = ((mottle[..., i, None] * tint).astype(np.uint8) for i, tint in enumerate([(60, 90, 150), colour]))
    outline = cv2.convexHull(project(K, RIGHT).astype(np.int32))
    mask = cv2.dilate(cv2.fillConvexPoly(np.zeros(SIZE, np.uint8), outline, 1), np.ones((13, 13)))
    frames = np.stack([scene] * FRAMES)
    for i in set(range(FRAMES)) - set(gone):
        shown, moved = (cv2.warpPerspective(p, K @ TURNS[i] @ np.linalg.inv(K), SIZE[::-1]) for p in (mask, skin))
        frames[i][shown > 0] = moved[shown > 0]
    frames[:, :8, :8] = numbered_frames(FRAMES, (8, 8))
    return frames


class Fitful:
    """It misses the hand in `blind` frames. From frame 10 it gives the score `false` to a left hand on the scene."""

    def __init__(self, blind=(), score=0.9, false=0.0):
        self.blind, self.score, self.false = blind, score, false

    def search(self, picture, K, known, turn):
        frame = frame_number(picture[:8, :8])
        hands = [] if frame in self.blind else [Detection(TRUE[frame], self.score, 0.9, in_metres=True)]
        return hands + [Detection(LEFT, self.false, 0.1, in_metres=True)] * (self.false > 0 and frame >= 10)

    def follow(self, picture, K, expected):
        return next((h for h in self.search(picture, K, [], 0) if separation(h.joints, expected) < 0.3), None)


def associated(detector, frames, rate=RATE, live=False):
    """The hands of each frame as it came, and the tracks. One buffer holds every live picture, as a camera's does."""
    associator, buffer = Associator(detector, K, rate, live), frames[0].copy()
    found = []
    for i, frame in enumerate(frames):
        buffer[:] = frame
        found.append(associator.step(i, buffer if live else frame))
    return found, associator.tracks


@pytest.mark.parametrize("live", [False, True])
def test_a_missed_hand_is_carried_on_the_hand_and_seen_again_where_it_went(live):
    found, tracks = associated(Fitful(range(8, 26)), film(), live=live)
    assert separation(TRUE[7], TRUE[26]) > 0.3 and len(tracks) == 1
    assert [hand.carried for (hand,) in found[:26]] == [False] * 8 + [True] * 18 and not found[28][0].carried
    assert max(separation(hand.joints, true) for (hand,), true in zip(found, TRUE, strict=True)) < 0.05


@pytest.mark.parametrize(("gone", "rate", "end"), [((), RATE, 8 + 2 * RATE), (range(15, FRAMES), RATE, 15), ((), 0, 8)])
def test_carrying_ends_after_two_seconds_or_when_the_hand_goes_and_needs_a_rate(gone, rate, end):
    found, _ = associated(Fitful(range(8, FRAMES)), film(gone=gone), rate)
    assert [len(hands) for hands in found] == [1] * end + [0] * (FRAMES - end)


def test_a_hand_is_carried_backward_only_in_hindsight_and_is_trusted_less():
    found, tracks = associated(Fitful([*range(4, 12), *range(13, 20)]), film(gone=[4, 5]))
    assert not any(found[4:12]) and all(tracks[-1].hindsight[frame].carried for frame in range(6, 12))
    hands, confidence = lift(tracks, Clock(np.stack([np.eye(3)] * FRAMES), np.zeros(FRAMES)), AVERAGE_HAND_LENGTH)
    assert hands.valid[6:, 1].all() and 0 < confidence[[*range(6, 12), 16], 1].max() < confidence[30, 1] / 2


@pytest.mark.parametrize("colour", [BROWN, YELLOW])
def test_a_doubtful_hand_of_another_colour_than_the_sure_ones_is_refused(colour):
    def count(**scores):
        return len(associated(Fitful(**scores), frames)[0][-1])

    frames = film(colour)[:15]
    assert count(false=0.8) == 1
    assert count(false=0.97) == 2  # A certain one may be a glove.
    assert count(false=0.8, score=0.8) == 2  # There is nothing sure to go by.
