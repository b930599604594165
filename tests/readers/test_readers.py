import h5py
import numpy as np
import pytest
from factories import frame_number, full_episode, moving_hands, seeds, write_egodex
from hypothesis import given
from numpy.testing import assert_array_equal

import handcast
from handcast import HandcastError, Prediction
from handcast.geometry import invert, project, transform_points


@given(seeds)
def test_egodex_joints_and_masks_come_back(tmp_path_factory, seed):
    joints = moving_hands(seed, 1 + seed % 9)
    confidence = np.random.default_rng(seed).choice([0, 0.3, 1], (len(joints), 2))
    episode = handcast.read(write_egodex(tmp_path_factory.mktemp("task") / "0.HDF5", joints, confidence=confidence))
    assert_array_equal(episode.valid, confidence > 0)
    assert_array_equal(episode.joints[episode.valid], joints[confidence > 0])


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        *[({"which_llm_description": which}, "close") for which in ("2", b"2", np.bytes_("2"), 2)],
        *[({"which_llm_description": which}, "open") for which in ("1", 1, "None")],
        ({}, "open"),
        ({"llm_description": "None", "description": "older"}, "older"),
        ({"llm_description": "None"}, ""),
    ],
)
def test_egodex_captions(tmp_path, attributes, text):
    attributes = {"llm_description": "open", "llm_description2": "close"} | attributes
    assert handcast.read(write_egodex(tmp_path / "0.hdf5", **attributes)).text == text


def test_egodex_video_must_match_its_poses(tmp_path):
    assert frame_number(handcast.read(write_egodex(tmp_path / "0.hdf5", video_frames=50)).video[17]) == 17
    with pytest.raises(HandcastError, match=r"1\.hdf5.*40 frames and the poses 50"):
        handcast.read(write_egodex(tmp_path / "1.hdf5", video_frames=40))


def test_other_hdf5_and_npz_files_are_told_apart(tmp_path):
    h5py.File(tmp_path / "a.h5", "w").close()
    np.savez(tmp_path / "a.npz", joints=np.zeros(3))
    np.savez(tmp_path / "pickle.npz", joints=np.array([{}]))
    for name, message in [("a.h5", "EgoDex"), ("a.npz", "T×2×J×3"), ("pickle.npz", "allow_pickle")]:
        with pytest.raises(HandcastError, match=message):
            handcast.read(tmp_path / name)


@given(seeds)
def test_a_cut_file_gets_a_message(tmp_path_factory, tiny_model, seed):
    folder = tmp_path_factory.mktemp("cut")
    tiny_model.predict(horizon=2).save(folder / "motion.npz")
    for path in (folder / "motion.npz", write_egodex(folder / "0.hdf5", moving_hands(0, 2))):
        path.write_bytes(path.read_bytes()[: 1 + seed % (path.stat().st_size - 1)])
        with pytest.raises(HandcastError, match="cut short"):
            handcast.read(path)


def test_a_prediction_comes_back_whole(tmp_path, tiny_model):
    past = full_episode()[:13]
    prediction = tiny_model.predict(past, samples=3)
    prediction.save(tmp_path / "motion.npz")
    loaded = Prediction.load(tmp_path / "motion.npz")
    for name in ("joints", "valid", "contacts", "T_world_camera", "wrist_rotations"):
        assert_array_equal(getattr(loaded, name), getattr(prediction, name))
    assert_array_equal(loaded.observed.video[0], past.video[-1])
    assert_array_equal(loaded.observed.joints, past.joints[-1:])
    first = handcast.read(tmp_path / "motion.npz")
    assert (first.source, first.text, len(first)) == ("predicted", past.text, 30)
    assert_array_equal(first.intrinsics, past.intrinsics)
    with pytest.raises(HandcastError, match="already exists"):
        prediction.save(tmp_path / "motion.npz")


def test_real_egodex_hands_are_in_view_and_on_their_own_sides(real_data):
    episode = handcast.read(real_data / "egodex/basic_pick_and_place/0.hdf5")
    assert (len(episode), episode.size) == (126, (1080, 1920)) and "stapler" in episode.text
    left, right = project(
        episode.intrinsics, transform_points(invert(episode.T_world_camera[60]), episode.joints[60, :, 0])
    )
    assert 0 < left[0] < right[0] < 1920 and 0 < left[1] < 1080
