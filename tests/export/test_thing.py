from dataclasses import replace

import numpy as np
import pytest
import trimesh
from factories import full_episode, scripted_lift
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import handcast
from handcast.export.overlay import comparison_frames, forecast_frames
from handcast.geometry import intrinsics_from_fov, project, rigid, transform_points
from handcast.geometry.hulls import hull_triangles
from handcast.media.cutout import Cutout, facing_affine

LIFT = scripted_lift()
UNSEEN = replace(LIFT, valid=LIFT.valid & False)


def green(picture):
    """The pixels of the thing's colour, as x and y."""
    return np.argwhere(picture[..., 1] > picture[..., ::2].max(-1) + 60.0)[:, ::-1]


def last_frame(prediction, recording=LIFT.observed):
    return list(forecast_frames(prediction, recording, 0))[-1]


def test_the_things_own_pixels_go_with_it_and_its_place_is_filled_in():
    first, *_, last = forecast_frames(UNSEEN, LIFT.observed, 0)
    scale = len(last) / LIFT.observed.size[0]
    assert len(green(last)) == pytest.approx(len(green(first)), rel=0.2)
    expected = (project(LIFT.observed.intrinsics, LIFT.T_world_object[0, -1, :3, 3]) + 0.5) * scale
    assert_allclose(green(last).mean(0), expected, atol=3)
    assert_allclose(last[*green(first).mean(0).astype(int)[::-1]], 90, atol=10)
    assert 0.1 < len(green(last_frame(LIFT))) / len(green(last)) < 0.95  # Fingers cover some of it.


def test_a_recording_that_plays_on_is_left_as_it_is():
    recording = LIFT.observed.around(0, range(2), 30)
    assert len(green(last_frame(UNSEEN, recording))) > 1.7 * len(green(last_frame(UNSEEN)))


def test_a_thing_without_a_box_is_a_solid():
    picture = last_frame(replace(UNSEEN, target=replace(LIFT.target, box=None)))
    x, y = project(LIFT.observed.intrinsics, LIFT.T_world_object[0, -1, :3, 3]) * len(picture) / 48
    assert picture[int(y), int(x), 0] > 2.0 * picture[int(y), int(x), 2]


def test_a_cutout_turns_and_grows_as_a_card_that_faces_the_camera():
    K, card = intrinsics_from_fov(80, (480, 640)), np.array([[0.02, 0, 0], [0, 0.03, 0], [0, 0, 0]])
    start = rigid(np.eye(3), np.array([0, 0, 0.6]))
    pose = rigid(Rotation.from_euler("z", 1.2).as_matrix(), np.array([0, 0, 0.3]))
    before, after = (project(K, transform_points(T, card)) for T in (start, pose))
    assert_allclose(np.c_[before, np.ones(3)] @ facing_affine(K, start, pose).T, after, atol=1e-3)


@pytest.mark.parametrize("box", [[0, 0, 64, 48], [5, 5, 5, 5], [-30, -9, 10, 10], [90, 90, 99, 99], [9, 9, 30, 30]])
def test_any_box_can_be_cut_from_a_blank_picture(box):
    blank = np.full((48, 64, 3), 90, np.uint8)
    cutout = Cutout(blank, np.array(box, float))
    assert cutout.background().shape == cutout.warped(np.eye(2, 3), (48, 64))[0].shape == blank.shape


@pytest.mark.parametrize("frames", [3, 15])
def test_the_shorter_of_forecast_and_truth_holds_its_last_picture(frames):
    *_, before, last = pictures = list(comparison_frames(UNSEEN, full_episode(0, frames)))
    held = np.s_[:, 640:] if frames < 13 else np.s_[:, :640]
    assert len(pictures) == max(frames, 13) and (before[held] == last[held]).all() and (before != last).any()


def test_a_glb_has_a_box_of_the_things_size(tmp_path):
    scene = trimesh.load_scene(handcast.export_to(LIFT, tmp_path / "hands.glb"))
    assert scene.geometry["thing"].volume == pytest.approx(0.08**3, rel=1e-3)


@pytest.mark.parametrize("points", [np.zeros((1, 3)), np.eye(3), np.ones((9, 3))])
def test_a_flat_thing_has_a_hull_too(points):
    assert trimesh.Trimesh(**trimesh.triangles.to_kwargs(hull_triangles(points))).volume > 0
