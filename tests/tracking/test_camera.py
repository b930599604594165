"""The camera's path, in a rendered room where it is known."""

from functools import cache

import cv2
import numpy as np
import pytest
from factories import frame_number, moving_hands, numbered_frames, random_transform
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from handcast.geometry import intrinsics_from_fov, invert, look_at, rigid, transform_points
from handcast.hands.skeleton import hand_length
from handcast.media.footage import Footage
from handcast.media.raster import Light, Mesh, render
from handcast.media.video import ArrayVideo
from handcast.tracking.association import separation
from handcast.tracking.camera import CameraTracker
from handcast.tracking.causal import LiveTracker
from handcast.tracking.detector import Detection
from handcast.tracking.tracker import track_footage
from handcast.tracking.trajectories import read_trajectory

SIZE, FRAMES = (180, 240), 48
K = intrinsics_from_fov(85, SIZE)
HANDS = moving_hands(3, 1)[0]
LENGTH = float(hand_length(HANDS[0]))
# The head leans 15 cm and looks about, over a table with a wall behind it. The room's z is up.
_PHASE = np.linspace(0, 1, FRAMES)[:, None]
_EYES = [0, 0, 0.6] + (1 - np.cos(np.pi * _PHASE)) / 2 * [0.13, 0.06, -0.04]
IN_ROOM = look_at(_EYES, [0, 0.6, 0] + np.sin(_PHASE * [7, 4, 0]) * 0.12, np.array([0, 0, 1.0]))
CAMERAS = invert(IN_ROOM[0]) @ IN_ROOM


class Oracle:
    """Hands that rest in the world, as the camera of the frame whose number is in the picture's corner sees them."""

    def search(self, picture, K, known, turn):
        seen = transform_points(invert(CAMERAS[frame_number(picture[:8, :8])]), HANDS)
        return [Detection(joints, 0.95, right) for joints, right in zip(seen, (0.1, 0.9), strict=True)]

    def follow(self, picture, K, expected):
        return min(self.search(picture, K, [], 0), key=lambda hand: separation(hand.joints, expected))


@cache
def film():
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (100, 100, 3), np.uint8), (800, 800))
    uv, faces = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]]), np.array([[0, 1, 2], [0, 2, 3]])
    table, wall = np.c_[3 * uv - [1.5, 2.1], np.zeros(4)], np.insert(3 * uv - [1.5, 0], 1, 0.9, axis=1)
    room = [Mesh(corners, faces, np.ones(3), uv=uv, texture=texture) for corners in (table, wall)]
    frames = np.stack([render(room, K, SIZE, view, Light(1, np.zeros((0, 3)))).colour for view in invert(IN_ROOM)])
    frames[:, :8, :8] = numbered_frames(FRAMES, (8, 8))
    return frames


def tracked(frames, length=LENGTH, detector=None, trajectory=None, times=None):
    footage = Footage(ArrayVideo(frames), K, np.arange(len(frames)) / 30 if times is None else times)
    return track_footage(footage, length, detector or Oracle(), trajectory)


@pytest.fixture(scope="module")
def episode():
    return tracked(film())


def furthest(a, b):
    return np.linalg.norm(a - b, axis=-1).max()


def test_the_path_is_found_in_metres_and_resting_hands_rest(episode):
    assert episode.camera_translation_known and not episode.camera_lost.any()
    assert_array_equal(episode.T_world_camera[0], np.eye(4))
    for cameras, joints in (
        (episode.T_world_camera, episode.joints),
        (episode.causal_T_world_camera, episode.causal_joints),
    ):
        assert furthest(cameras[:, :3, 3], CAMERAS[:, :3, 3]) < 0.03
        assert np.degrees(Rotation.from_matrix((invert(cameras) @ CAMERAS)[:, :3, :3]).magnitude()).max() < 1.5
        assert furthest(joints, HANDS) < 0.03


def test_up_is_nearer_the_truth_than_the_first_cameras(episode):
    true = IN_ROOM[0, 2, :3]
    assert np.degrees(np.arccos(episode.up @ true)) < 15 < 40 < np.degrees(np.arccos(-true[1]))
    assert episode.labels["up"] == "model-labelled" and tracked(film()[:1]).up is None


def test_the_hand_length_scales_the_path_too(episode):
    larger = tracked(film(), 1.2 * LENGTH)
    assert_allclose(larger.T_world_camera[:, :3, 3], 1.2 * episode.T_world_camera[:, :3, 3], atol=1e-3)


def test_later_frames_change_nothing_that_a_model_observes(episode):
    early = tracked(film()[:25])
    for name in ("causal_T_world_camera", "causal_joints", "camera_lost"):
        assert_array_equal(getattr(early, name), getattr(episode, name)[:25])
    assert furthest(early.T_world_camera[:, :3, 3], episode.T_world_camera[:25, :3, 3]) > 1e-4
    first, second = (e.as_observed().transformed(invert(e.T_world_camera[-1])) for e in (early, episode[:25]))
    assert_allclose(first.joints, second.joints, atol=1e-5)
    assert_allclose(first.T_world_camera, second.T_world_camera, atol=1e-5)


def test_a_stream_gives_the_causal_path_and_keeps_no_history(episode):
    live = LiveTracker(Oracle(), K, SIZE, LENGTH)
    hands, cameras, known = zip(*map(live.step, film()), strict=True)
    assert all(known) and not live._camera._history and len(live._camera._odometry._keys) <= 7
    assert_allclose(cameras, episode.causal_T_world_camera, atol=1e-5)
    assert_allclose([joints for joints, _ in hands], episode.causal_joints, atol=1e-4)


def test_half_the_frame_rate_gives_a_path_without_stairs():
    shown = np.arange(FRAMES) // 2 * 2
    positions = tracked(film()[shown], times=shown / 30).T_world_camera[:, :3, 3]
    assert furthest(positions, CAMERAS[:, :3, 3]) < 0.03 and furthest(np.diff(positions, 2, axis=0), 0) < 0.001


@pytest.mark.parametrize("noise", [0, 8])
def test_a_stretch_with_nothing_to_follow_is_marked_and_the_rest_is_solved(noise):
    frames = film().copy()
    frames[20:26] = np.random.default_rng(0).normal(60, noise, (6, *SIZE, 1))
    frames[:, :8, :8] = film()[:, :8, :8]
    episode = tracked(frames)
    assert np.flatnonzero(episode.camera_lost).tolist() == list(range(20, 27)) and episode.camera_translation_known
    found, true = ((invert(cameras[28]) @ cameras[-1])[:3, 3] for cameras in (episode.T_world_camera, CAMERAS))
    assert furthest(found, true) < 0.4 * np.linalg.norm(true)
    assert not tracked(frames[20:26]).camera_translation_known


def test_a_path_has_no_scale_without_hands_and_a_tripod_needs_none():
    class Blind(Oracle):
        def search(self, *_):
            return []

    assert not tracked(film()[:12], detector=Blind()).camera_translation_known
    assert not tracked(film()[:1]).camera_translation_known
    dim = 60 + 0.15 * film()[0] + np.random.default_rng(0).normal(0, 3, (20, *SIZE, 1))
    still = tracked(dim.astype(np.uint8), detector=Blind())
    assert still.camera_translation_known and not still.camera_lost.any()
    assert (still.T_world_camera == np.eye(4)).all() and (still.causal_T_world_camera == np.eye(4)).all()


def test_a_camera_that_only_turns_stays_where_it_is():
    turns = Rotation.from_rotvec(np.linspace(0, 1, 20)[:, None] * [0.03, 0.1, 0.02]).as_matrix()
    frames = np.stack([cv2.warpPerspective(film()[0], K @ R.T @ np.linalg.inv(K), SIZE[::-1]) for R in turns])
    camera = CameraTracker(K, SIZE, LENGTH)
    for picture in frames:
        camera.step(picture, [])
    assert_allclose(camera.path().smoothed, rigid(turns, np.zeros(3)), atol=0.003)


def given(tmp_path, cameras, times):
    rows = np.c_[times, cameras[:, :3, 3], Rotation.from_matrix(cameras[:, :3, :3]).as_quat()]
    np.savetxt(tmp_path / "poses.txt", rows, "%.6f", header="timestamp tx ty tz qx qy qz qw")
    return read_trajectory(tmp_path / "poses.txt")


def test_given_poses_at_another_rate_are_the_episodes_world_and_their_gaps_are_marked(tmp_path, capsys):
    rows, world = np.r_[0:20:3, 32:FRAMES:3], random_transform(np.random.default_rng(0))
    episode = tracked(film(), trajectory=given(tmp_path, world @ CAMERAS[rows], rows / 30))
    assert np.flatnonzero(episode.camera_lost).tolist() == list(range(20, 32))
    known = np.r_[:19, 32:FRAMES]
    assert_allclose(episode.T_world_camera[known], world @ CAMERAS[known], atol=0.005)
    assert furthest(episode.joints[:12], transform_points(world, HANDS)) < 0.01
    assert episode.up @ world[:3, :3] @ IN_ROOM[0, 2, :3] > 0.95
    assert capsys.readouterr().err.count("\n") == 1


def test_another_clock_is_aligned_by_the_cameras_turning(tmp_path, capsys):
    """As from a SLAM system that took some frames to start."""
    rows = np.arange(7, FRAMES)
    episode = tracked(film(), trajectory=given(tmp_path, CAMERAS[rows], 1.7e9 + rows / 30))
    assert_allclose(episode.T_world_camera[8:], CAMERAS[8:], atol=0.01)
    assert episode.camera_lost[:6].all() and not episode.camera_lost[8:].any()
    assert "by the camera's turning, the video starts at 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cameras", "words"),
    [
        (invert(CAMERAS), "maps the camera to the world"),
        (CAMERAS @ np.diag([1, -1, -1, 1]), "y down and z forward"),
        (CAMERAS * np.where(np.arange(4) == 3, 100, 1), "check that it is in metres"),
        (CAMERAS + np.outer([5e5, 0, 0, 0], [0, 0, 0, 1]), "given from the first camera's"),
    ],
)
def test_poses_in_another_convention_are_named(tmp_path, capsys, cameras, words):
    episode = tracked(film()[:24], trajectory=given(tmp_path, cameras, np.arange(FRAMES) / 30))
    assert words in capsys.readouterr().err and episode.camera_translation_known
