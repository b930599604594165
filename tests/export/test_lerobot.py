"""What a policy is given to learn from."""

import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from factories import frame_number, full_episode, moving_hands, numbered_frames, seeds, write_hand_urdf
from hypothesis import given
from numpy.testing import assert_allclose

import handcast
from handcast import Episode, HandcastError
from handcast.export.statistics import Statistics, safe_to_divide_by
from handcast.geometry import invert, transform_points
from handcast.media.video import VideoFile


def columns(folder, key):
    names = json.loads((folder / "meta/info.json").read_bytes())["features"][key]["names"]
    values = np.array(pq.read_table(folder / "data/chunk-000/file-000.parquet")[key].to_pylist())
    return dict(zip(names, values.T, strict=True))


def vectors(found, prefix):
    return np.stack([found[f"{prefix}.{axis}"] for axis in "xyz"], -1)


def test_no_row_lacks_a_hand_and_no_action_jumps(cli, tmp_path):
    valid = np.ones((30, 2), bool)
    valid[8:12], valid[20:, 0] = False, False
    data = handcast.Dataset.write(tmp_path / "data", [Episode(moving_hands(0, 30), valid, video=numbered_frames(30))])
    code, _, notes = cli("export", data.path, "--format", "lerobot", "--out", tmp_path / "set")
    assert code == 0 and "4 of 30 frames have no hand" in notes and "which makes 3" in notes
    state, action = (columns(tmp_path / "set", key) for key in ("observation.state", "action"))
    assert len(state) == 52 and state["right.valid"].tolist() == [1] * (7 + 7 + 9)
    assert max(np.abs(action[name] - state[name]).max() for name in state) < 0.05
    assert [frame_number(VideoFile.open(path)[0]) for path in sorted((tmp_path / "set").rglob("*.mp4"))] == [0, 12, 20]


@given(seeds)
def test_no_statistic_makes_a_value_explode(seed):
    rng, stream = np.random.default_rng(seed), Statistics()
    counted = rng.random((400, 1)) > rng.choice([0, 0.005, 0.5, 1])
    values = np.c_[counted, (0.4 + rng.normal(size=(400, 3)) * [0, 1e-7, 0.1]) * counted, rng.standard_cauchy(400)]
    stream.add(values, counted | [True, False, False, False, True])
    figures = safe_to_divide_by(stream.figures())
    assert np.abs((values - figures["mean"]) / figures["std"]).max() <= 10.01
    for low, high in (("q01", "q99"), ("q10", "q90"), ("min", "max")):
        assert np.abs(2 * (values - figures[low]) / (figures[high] - figures[low]) - 1).max() <= 10.01


def test_actions_in_a_frame_that_does_not_move_with_the_head(tmp_path):
    episode = replace(full_episode(0, 9), video=None)
    absolute, relative = (
        handcast.export_to(episode, tmp_path / kind, "lerobot", hand="left", joints="all", actions=kind)
        for kind in ("absolute", "relative")
    )
    state, then, change = (
        columns(absolute, "observation.state"),
        columns(absolute, "action"),
        columns(relative, "action"),
    )
    joints = transform_points(invert(episode.T_world_camera[0]), episode.joints[:, 0])
    assert len(state) == 9 + 60 + 2 and change["left.valid"].all()
    assert_allclose(vectors(then, "left.ring_2"), joints[1:, 14], atol=1e-6)
    assert_allclose(vectors(change, "left.ring_2"), np.diff(joints[:, 14], axis=0), atol=1e-6)
    x, y = (vectors(change, f"left.wrist.{axis}_axis") for axis in "xy")
    turned = np.stack([x, y, np.cross(x, y)], -1) @ vectors(state, "left.wrist.y_axis")[..., None]
    assert_allclose(turned[..., 0], vectors(then, "left.wrist.y_axis"), atol=1e-5)


def test_a_gripper_or_a_robot_hand_fits_in_32_values(tmp_path):
    episode, urdf = Episode(moving_hands(0, 9)), write_hand_urdf(tmp_path / "hand.urdf")
    both = columns(handcast.export_to(episode, tmp_path / "a", "lerobot", robot="gripper"), "action")
    hand = columns(handcast.export_to(episode, tmp_path / "b", "lerobot", robot=urdf), "action")
    assert (len(both), len(hand)) == (24, 26)
    assert_allclose(both["left.width"], handcast.retarget(episode, "gripper", "left").positions[1:, 0], atol=1e-6)
    motion = handcast.retarget(episode, urdf)
    assert_allclose(hand["right.f1_2"], motion.positions[1:, motion.joint_names.index("f1_2")], atol=1e-6)
    assert_allclose(vectors(hand, "right.base"), motion.T_world_base[1:, :3, 3], atol=1e-6)


def test_the_rate_and_the_size_are_chosen_and_what_changes_is_said(cli, dataset, tmp_path):
    options = "--index", 0, "--fps", 10, "--size", 32, 32, "--out", tmp_path / "set"
    notes = cli("export", dataset.path, "--format", "lerobot", *options)[2]
    assert "from 30 to 10 fps" in notes and "from 48×64 into 32×32" in notes
    video = VideoFile.open(next(tmp_path.rglob("*.mp4")))
    assert (len(video), video.size) == (16, (32, 32))


@pytest.mark.parametrize(
    "options",
    [{"fps": 0}, {"size": (33, 32)}, {"robot": "gripper", "joints": "all"}, {"robot": "a.urdf", "hand": "both"}],
)
def test_a_slip_is_named(dataset, tmp_path, options):
    with pytest.raises(HandcastError, match=r"give|leave|choose"):
        handcast.export_to(dataset, tmp_path / "set", "lerobot", **options)
