"""Geometry that disagrees with itself is corrected or refused."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from factories import (
    full_episode,
    moving_hands,
    numbered_frames,
    random_transform,
    seeds,
    write_egodex,
    write_latentact,
)
from hypothesis import given
from numpy.testing import assert_allclose

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.geometry import intrinsics_from_fov, invert, rigid, transform_points
from handcast.media.footage import open_footage
from handcast.media.video import write_video
from handcast.readers.latentact import corrected
from handcast.training.sources import mixable

EPISODE = full_episode(0, 20)
K = EPISODE.intrinsics


@pytest.mark.parametrize(
    "wrong",
    [
        intrinsics_from_fov(80, (1080, 1440)),
        intrinsics_from_fov(80, (32, 43)),
        intrinsics_from_fov(80, (64, 48)),
        np.array([[0.6, 0, 0.5], [0, 0.8, 0.5], [0, 0, 1]]),
    ],
    ids=["larger", "smaller", "turned", "normalised"],
)
def test_intrinsics_of_another_picture_are_refused(wrong, tiny_model, tmp_path):
    write_video(tmp_path / "a.mp4", EPISODE.video, 30)
    for attempt in (
        lambda: replace(EPISODE, intrinsics=wrong),
        lambda: open_footage(tmp_path / "a.mp4", intrinsics=wrong),
        lambda: handcast.Live(tiny_model, intrinsics=wrong).push_joints(EPISODE.joints[0], picture=EPISODE.video[0]),
    ):
        with pytest.raises(HandcastError, match="not this 64×48"):
            attempt()


def test_a_crop_may_have_its_axis_anywhere(tiny_model, tmp_path):
    cropped = replace(EPISODE, video=EPISODE.video.cropped((0, 0, 24, 18)))
    tiny_model.predict(Dataset.write(tmp_path / "data", [cropped])[0]).save(tmp_path / "motion.npz")
    assert_allclose(replace(handcast.Prediction.load(tmp_path / "motion.npz").observed).intrinsics, K)
    assert replace(EPISODE, intrinsics=K + np.array([[0, 0, 9], [0, 0, -2], [0, 0, 0]])).size == (48, 64)


@pytest.mark.parametrize(("poses", "frames"), [(6, 5), (5, 6)])
@pytest.mark.parametrize("intrinsics", [np.zeros((0, 3)), np.zeros((3, 3)), intrinsics_from_fov(105, (1080, 1920))])
def test_egodex_survives_empty_intrinsics_a_resized_video_and_a_frame_too_many(tmp_path, intrinsics, poses, frames):
    path = write_egodex(tmp_path / "0.hdf5", moving_hands(0, poses), confidence=np.ones((poses + 1, 2)))
    write_video(tmp_path / "0.mp4", numbered_frames(frames, (54, 96)), 30)
    with h5py.File(path, "a") as file:
        del file["camera/intrinsic"]
        file["camera/intrinsic"] = intrinsics
    episode = handcast.read(path)
    assert_allclose(episode.joints, moving_hands(0, poses)[:5])
    assert_allclose(episode.intrinsics, intrinsics_from_fov(105, (54, 96)), atol=0.05)
    write_video(tmp_path / "0.mp4", numbered_frames(20, (54, 96)), 30)
    with pytest.raises(HandcastError, match="20 frames"):
        handcast.read(path)


@pytest.mark.parametrize("metres", [5e3, 5e6, 1e9])
def test_coordinates_that_float32_would_round_are_refused(metres):
    far = rigid(np.eye(3), np.array([metres, 0, 0]))
    for attempt in (lambda: EPISODE.transformed(far), lambda: Episode(EPISODE.joints.astype(float) + metres)):
        with pytest.raises(HandcastError, match="float32"):
            attempt()


@pytest.mark.parametrize("shift", [[2, 0, 0], [0, 1.2, -0.3], [0, 0, -1], [3, 2, 1]])
def test_a_rooms_joints_need_a_camera_to_predict_train_or_score(shift, tiny_model, tmp_path):
    bare = Episode(moving_hands() + np.float32(shift))
    data = Dataset.write(tmp_path / "data", [bare])
    for attempt in (
        lambda: tiny_model.predict(bare),
        lambda: handcast.Live(tiny_model).push_joints(bare.joints[0]),
        lambda: handcast.train("motion-tiny", data, tmp_path / "run"),
        lambda: handcast.evaluate(tiny_model, data),
    ):
        with pytest.raises(HandcastError, match="with_head"):
            attempt()


def test_a_frame_that_might_be_a_cameras_is_announced_and_opengls_axes_are_refused(tiny_model):
    assert any("no T_world_camera" in caveat for caveat in tiny_model.caveats(Episode(EPISODE.joints)))
    assert not any("T_world_camera" in caveat for caveat in tiny_model.caveats(EPISODE))
    with pytest.raises(HandcastError, match="with_head"):
        tiny_model.predict(Episode(EPISODE.joints, up=[0, 1, 0]))
    with pytest.raises(HandcastError, match="z forward"):
        tiny_model.predict(replace(EPISODE, T_world_camera=EPISODE.T_world_camera @ np.diag([1, -1, -1, 1])))


@given(seeds)
def test_a_placed_head_sees_the_hands_alike_in_any_world(seed):
    T = random_transform(np.random.default_rng(seed))
    here = Episode(EPISODE.joints).with_head([0, -1, 0])
    there = Episode(transform_points(T, EPISODE.joints)).with_head(T[:3, :3] @ [0, -1, 0])
    assert_allclose(there.T_world_camera, T @ here.T_world_camera, atol=1e-4)
    assert (transform_points(invert(here.T_world_camera[0]), here.joints[0])[..., 2] > 0.2).all()


def test_latentacts_holoassist_stays_as_published_alone_and_is_corrected_in_a_mixture(cli, dataset, tmp_path):
    true = write_latentact(tmp_path / "in", files=1, clips=2, hololens=True)
    assert cli("import", tmp_path / "in", "--out", tmp_path / "data", "--workers", 1)[0] == 0
    with pytest.raises(HandcastError, match="17 to 30"):
        handcast.train("motion-tiny", [tmp_path / "data", dataset], tmp_path / "run", steps=1)

    rates = [{"video_name": f"R{i}-Cam", "events": [], "videoMetadata": {"video": {"fps": 20 + i}}} for i in range(2)]
    (tmp_path / "notes.json").write_text(json.dumps(rates))
    options = "--annotations", tmp_path / "notes.json", "--workers", 1
    assert cli("import", tmp_path / "in", "--out", tmp_path / "data", *options)[0] == 0
    published = Dataset(tmp_path / "data")
    assert mixable([published], [])[0] == [published] and published[1].fps == 30
    assert np.abs(published[1].joints[:, 1] - true[1].joints[:, 1]).max() > 0.02
    clip = mixable([published, dataset], [])[0][0][1]
    assert clip.fps == corrected(published[1]).fps == 21
    assert_allclose(clip.joints[:, 1], true[1].joints[:, 1], atol=1e-5)
    assert_allclose(clip.T_world_camera, true[1].T_world_camera, atol=1e-5)
    assert_allclose(clip.point_after(9), true[1].joints[9, 1, 4::4].mean(0), atol=1e-5)
    assert handcast.train("motion-tiny", [published, dataset], tmp_path / "run", steps=1).exists()
