from dataclasses import replace

import numpy as np
import pytest
from factories import frame_number, full_episode, moving_hands, numbered_frames, random_transform, seeds
from hypothesis import given
from numpy.testing import assert_allclose

from handcast import Episode, HandcastError
from handcast.geometry import invert, transform_points

JOINTS = moving_hands()


def test_defaults():
    episode = Episode(JOINTS)
    assert episode.valid.all() and (episode.T_world_camera == np.eye(4)).all()
    assert (episode.text, episode.fps, episode.intrinsics, len(episode)) == ("", 30, None, 50)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"joints": JOINTS * 1000}, "millimetres"),
        ({"joints": JOINTS * 100}, "centimetres"),
        ({"joints": JOINTS / 1000}, "metres"),
        ({"joints": np.where(np.arange(50)[:, None, None, None] == 7, np.nan, JOINTS)}, "NaN.*frame 7"),
        ({"joints": JOINTS * [[[0]], [[1]]]}, "left hand.*one point"),
        ({"joints": JOINTS[:, 0]}, "T×2×21×3"),
        ({"joints": JOINTS[:0]}, "no frames"),
        ({"valid": np.ones((49, 2))}, "50×2"),
        ({"T_world_camera": np.zeros((50, 4, 4))}, "rotation"),
        ({"intrinsics": np.zeros((3, 3))}, "fx"),
        ({"video": numbered_frames(49)}, "49 frames and the poses 50"),
        ({"contacts": np.zeros((50, 2, 778))}, "hand_model"),
        ({"fps": 0}, "fps"),
        ({"source": "guessed"}, "model-labelled"),
    ],
)
def test_faults_are_named(fields, message):
    with pytest.raises(HandcastError, match=message):
        Episode(**{"joints": JOINTS} | fields)


def test_a_lost_hand_may_be_nan():
    joints, valid = JOINTS.copy(), np.ones((50, 2), bool)
    joints[10:20, 0], valid[10:20, 0] = np.nan, False
    assert np.isfinite(Episode(joints, valid).joints).all()
    assert np.isnan(joints).any()


def test_slices_keep_every_field_in_step():
    episode = replace(full_episode(), video=numbered_frames(50), spans=[(0, 0.5, "reach"), (0.5, 2, "lift")])
    part = episode[20:40:2]
    assert (len(part), part.fps, len(part.contacts), frame_number(part.video[1])) == (10, 15, 10, 22)
    assert (episode.text_at(3), part.text_at(0), len(part.spans)) == ("reach", "lift", 1)
    assert episode[20:].point_frame == 29


def test_the_end_and_the_destination_follow_the_clock_and_the_world():
    episode = replace(full_episode(), destination=[0.1, 0.2, 0.3], end_frame=np.int64(40))
    assert (episode[20::2].end_frame, episode[:5].end_frame, episode.around(10, range(1, 4), 15).end_frame) == (
        10,
        40,
        14,
    )
    moved = np.eye(4)
    moved[:3, 3] = 1
    np.testing.assert_allclose(episode.transformed(moved).destination, [1.1, 1.2, 1.3], atol=1e-6)


def test_until_includes_its_moment():
    episode = Episode(JOINTS)
    assert [len(episode.until(seconds)) for seconds in (0, 1.0, 50 / 30)] == [1, 31, 50]
    for seconds in (-0.1, 1.7, float("nan")):
        with pytest.raises(HandcastError, match=r"from 0 to 1\.63 s"):
            episode.until(seconds)


@pytest.mark.parametrize("fps", [15, 24, 29.97, 50, 60])
def test_resampling_gives_the_same_motion_in_seconds(fps):
    def at(seconds):
        return JOINTS[0] + 0.1 * seconds[:, None, None, None]

    window = Episode(at(np.arange(120) / fps), fps=fps).around(20, range(-5, 6), 30)
    assert window.fps == pytest.approx(30) and window.valid.all()
    assert_allclose(window.joints, at(20 / fps + np.arange(-5, 6) / 30), atol=1e-6)


def test_resampling_never_blends_in_a_missing_frame():
    valid = np.arange(50)[:, None].repeat(2, 1) != 3
    window = Episode(JOINTS, valid, fps=24).around(0, range(-2, 9), 30)
    assert window.valid[:, 0].tolist() == [False, False, True, True, True, True, False, True, True, True, True]
    assert window.joints[window.valid][..., 2].min() > 0.3


@given(seeds)
def test_changing_the_world_leaves_the_cameras_view(seed):
    def view(episode):
        return transform_points(invert(episode.T_world_camera)[:, None], episode.joints)

    episode = full_episode(0, 5)
    moved = episode.transformed(random_transform(np.random.default_rng(seed)))
    assert_allclose(view(moved), view(episode), atol=1e-5)
    assert_allclose(moved.point, moved.joints[-1, 1, 4::4].mean(0), atol=1e-5)
