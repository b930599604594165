"""The tracker's geometry, with a detector that knows the truth and spoils it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from factories import frame_number, moving_hands, numbered_frames
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from handcast.evaluation.metrics import jerk, mpjpe
from handcast.geometry import intrinsics_from_fov
from handcast.hands.skeleton import bone_lengths, hand_length
from handcast.media.footage import Footage
from handcast.media.video import ArrayVideo
from handcast.tracking.association import separation
from handcast.tracking.detector import Detection
from handcast.tracking.tracker import track_footage

SIZE = (180, 240)
K = intrinsics_from_fov(80, SIZE)
TRUE = moving_hands(3, 60)
LENGTH = float(hand_length(TRUE[0, 0]))
SCENERY = cv2.resize(np.random.default_rng(0).integers(0, 255, (90, 120, 3), np.uint8), (720, 540))


class Oracle:
    """It reads the frame's number from the picture's corner."""

    def __init__(self, joints=TRUE, hidden=(), noise=0.0, wrong_side=0.0):
        rng = np.random.default_rng(0)
        self.joints = (joints + rng.normal(0, noise, joints.shape)) * rng.uniform(0.5, 2, (len(joints), 2, 1, 1))
        self.right = np.where((rng.random((len(joints), 2)) < wrong_side) ^ [False, True], 0.9, 0.1)
        self.hidden = set(hidden)

    def search(self, picture, K, known, turn):
        frame = frame_number(picture[:8, :8])
        sides = [side for side in (0, 1) if (frame, side) not in self.hidden]
        return [Detection(self.joints[frame, side], 0.95, self.right[frame, side]) for side in sides]

    def follow(self, picture, K, expected):
        near = [d for d in Oracle.search(self, picture, K, [], 0) if separation(d.joints, expected) < 0.5]
        return min(near, key=lambda d: separation(d.joints, expected), default=None)


def film(rotations):
    """A far-off scene through a turning camera, with each frame's number in its corner."""
    wide = np.array([[K[0, 0], 0, 359.5], [0, K[0, 0], 269.5], [0, 0, 1]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    views = [wide @ R @ np.linalg.inv(K) for R in rotations]
    frames = np.stack([cv2.warpPerspective(SCENERY, H, SIZE[::-1], flags=flags) for H in views])
    frames[:, :8, :8] = numbered_frames(len(frames), (8, 8))
    return frames


STILL = film([np.eye(3)] * 60)
TURNS = Rotation.from_rotvec(np.sin(np.arange(60) / 15)[:, None] * [0.1, 0.25, 0.05]).as_matrix()


def tracked(detector, frames=STILL, length=LENGTH, times=None):
    times = np.arange(len(frames)) / 30 if times is None else times
    return track_footage(Footage(ArrayVideo(frames), K, times), length, detector)


def test_clean_detections_give_the_true_hands_and_say_where_they_came_from():
    episode = tracked(Oracle())
    assert episode.valid.all() and episode.causal_valid.all()
    assert mpjpe(episode.joints, TRUE, episode.valid) < 0.002
    assert (episode.source, episode.camera_translation_known, episode.fps) == ("model-labelled", True, 30)


def test_noise_outliers_and_flickering_sides_are_smoothed_away():
    detector = Oracle(noise=0.0015, wrong_side=0.3)
    detector.joints[[20, 41], 1] = 0.7 * detector.joints[[20, 41], 1] + 0.3 * detector.joints[[20, 41], 1, :1]
    episode = tracked(detector)
    assert episode.valid.all() and jerk(episode.joints, episode.valid) < 0.003
    assert np.linalg.norm(episode.joints - TRUE, axis=-1).mean(-1).max() < 0.03
    assert np.ptp(bone_lengths(episode.joints), axis=0).max() < 1e-5


def test_the_hand_length_sets_the_scale():
    small, large = (tracked(Oracle(), length=length).joints for length in (0.16, 0.2))
    assert_allclose(hand_length(large), 0.2, atol=1e-5)
    assert_allclose(large, 1.25 * small, atol=1e-4)


def test_short_gaps_are_bridged_and_long_ones_masked():
    hidden = [*((frame, 0) for frame in range(10, 14)), *((frame, 1) for frame in range(30, 40))]
    episode = tracked(Oracle(hidden=hidden))
    assert episode.valid[:, 0].all() and np.flatnonzero(~episode.valid[:, 1]).tolist() == list(range(30, 40))
    assert mpjpe(episode.joints, TRUE, episode.valid) < 0.003
    assert not episode.causal_valid[13, 0]


def test_a_hand_that_is_found_late_is_followed_back_but_not_in_the_causal_joints():
    class Slow(Oracle):
        def search(self, picture, *rest):
            return super().search(picture, *rest) if frame_number(picture[:8, :8]) >= 12 else []

    episode = tracked(Slow())
    assert episode.valid.all() and not episode.causal_valid[:12].any()


@pytest.mark.parametrize("cut", [1, 7, 12, 33])
def test_changing_later_frames_leaves_the_causal_joints_unchanged(cut):
    hidden = [(frame, 0) for frame in (0, 1, 2, 10, 11, 12, 13)]
    frames = film(TURNS)
    whole = tracked(Oracle(TRUE @ TURNS[:, None], hidden, 0.003, 0.3), frames)
    other = Oracle(TRUE @ TURNS[:, None], hidden, 0.003, 0.3)
    other.joints[cut:] += 0.02
    other.right[cut:] = 1 - other.right[cut:]
    for changed in (tracked(other, np.concatenate([frames[:cut], STILL[cut:]])), tracked(other, frames[:cut])):
        for name in ("causal_joints", "causal_valid", "causal_T_world_camera"):
            np.testing.assert_array_equal(getattr(changed, name)[:cut], getattr(whole, name)[:cut])
        assert not np.array_equal(changed.joints[:cut], whole.joints[:cut])


def test_a_still_hand_under_a_turning_head_does_not_move_in_the_world():
    episode = tracked(Oracle(TRUE[0] @ TURNS[:, None]), film(TURNS))
    errors = Rotation.from_matrix(episode.T_world_camera[:, :3, :3].mT @ TURNS).magnitude()
    assert np.degrees(errors).max() < 0.4
    assert np.abs(episode.joints - TRUE[0]).max() < 0.005


def test_a_tripod_gives_the_identity_despite_noise_and_a_moving_object():
    frames = (STILL + np.random.default_rng(0).normal(0, 4, STILL.shape)).clip(0, 255).astype(np.uint8)
    for i, frame in enumerate(frames):
        frame[20:80, 20 + 2 * i : 80 + 2 * i] = SCENERY[:60, :60]
    assert (tracked(Oracle(), frames).T_world_camera == np.eye(4)).all()


@pytest.mark.parametrize("fps", [15, 24, 50])
def test_another_frame_rate_gives_the_same_motion_in_seconds(fps):
    def at(seconds):
        return TRUE[0] + seconds[:, None, None, None] * [0, -0.2, 0]

    ticks = np.arange(30) / 30
    shown = (ticks * fps).round().astype(int)
    episode = tracked(Oracle(at(np.arange(60) / fps)), STILL[shown], times=shown / fps)
    assert episode.valid.all() and mpjpe(episode.joints, at(ticks), episode.valid) < 0.002


def test_confidence_falls_with_the_detectors_score_in_gaps_and_for_brief_tracks():
    class Unsure(Oracle):
        def follow(self, picture, K, expected):
            hand = super().follow(picture, K, expected)
            return hand and replace(hand, score=0.5 if frame_number(picture[:8, :8]) >= 45 else 0.95)

    hidden = [*((frame, 0) for frame in range(20, 25)), *((frame, 1) for frame in range(6, 60))]
    plain = STILL.copy()
    plain[:, 8:] = 128  # An unsure hand must have the colour of the sure ones.
    episode = tracked(Unsure(hidden=hidden), plain)
    sure, bridged, unsure, brief = episode.confidence[[2, 22, 58, 2], [0, 0, 0, 1]]
    assert sure > 0.8 and max(bridged, unsure, brief) < sure - 0.15 and min(bridged, unsure, brief) > 0
    assert ((episode.confidence > 0) == episode.valid).all()


def test_slow_hands_are_looked_at_in_turn_and_fast_ones_in_every_picture():
    class Counting(Oracle):
        looks = 0

        def follow(self, *arguments):
            self.looks += 1
            return super().follow(*arguments)

    swing = 0.15 * np.abs(np.arange(60) % 10 - 5)[:, None, None, None] / 5 * [0, 1, 0]
    slow, fast = Counting(), Counting(TRUE + swing)
    assert tracked(slow).valid.all() and tracked(fast).valid.all()
    assert slow.looks < 70 and fast.looks == 2 * 59


def test_a_track_does_not_slip_to_the_other_hand():
    """The left hand goes out of sight, just as the right one comes into sight in its place."""
    hidden = [*((frame, 0) for frame in range(30, 60)), *((frame, 1) for frame in range(30))]
    detector = Oracle(TRUE[:, :1].repeat(2, 1), hidden)
    detector.right = detector.right.round()
    episode = tracked(detector)
    assert episode.valid.T.tolist() == [[True] * 30 + [False] * 30, [False] * 30 + [True] * 30]


def test_a_hand_that_no_person_could_make_is_trusted_less():
    bent = TRUE.copy()
    bent[:, 1, 6:9] += 2 * (bent[:, 1, 5:6] - bent[:, 1, 6:9])
    detector = Oracle(bent)
    assert (np.diff(tracked(detector).confidence) < -0.05).all()


def test_a_hand_has_one_shape_however_often_it_is_lost():
    episode = tracked(Oracle(hidden=[(frame, 0) for frame in range(20, 35)], noise=0.004))
    assert (
        not episode.valid[25, 0] and np.ptp(bone_lengths(episode.joints[episode.valid[:, 0], 0]), axis=0).max() < 1e-5
    )
