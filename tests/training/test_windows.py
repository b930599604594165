"""Windows for a training loop of the user's own."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import frame_number, full_episode, moving_hands, numbered_frames
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader

import handcast
from handcast import Episode, HandcastError, Windows
from handcast.geometry import invert, transform_points


def test_an_item_is_a_window_of_its_episode_in_the_world_or_the_camera(dataset):
    episode, windows = dataset[1], Windows(dataset)
    item, seen = windows[8 + 3], Windows(dataset, frame="camera")[8 + 3]
    assert len(windows) == 8 * 8 and (item["episode"], item["frame"], item["text"]) == (1, 15, episode.text)
    assert_allclose(torch.cat([item["past"], item["future"]]), episode.joints[3:46], atol=1e-6)
    assert_allclose(
        seen["future"], transform_points(invert(episode.T_world_camera[15]), episode.joints[16:46]), atol=1e-6
    )
    assert_allclose(seen["past_camera"][-1], np.eye(4), atol=1e-6)


def test_the_past_is_causal_masks_travel_and_windows_without_a_hand_are_left_out():
    joints, valid = moving_hands(0, 12), np.ones((12, 2), bool)
    valid[:4], valid[:, 0] = False, False
    lost = np.arange(12) == 6
    episode = Episode(joints, valid, causal_joints=joints + 0.01, camera_lost=lost, spans=[(0.15, 1, "lift")])
    windows = Windows([episode], 2, 3, frame="camera")
    assert [(item["frame"], item["text"]) for item in windows] == [(4, ""), *((n, "lift") for n in range(5, 9))]
    assert windows[0]["past_valid"].tolist() == [[False, False], [False, True]] and not windows[0]["past"][0].any()
    assert_allclose(windows[0]["past"][1, 1], joints[4, 1] + 0.01, atol=1e-6)
    assert windows[0]["camera_known"][:, 0].tolist() == [True, False, False]


def test_workers_collate_episodes_of_any_rate_and_with_any_pictures(tmp_path):
    filmed = Episode(moving_hands(0, 44), video=numbered_frames(44))
    data = handcast.Dataset.write(
        tmp_path / "data", [filmed, Episode(moving_hands(1, 86), fps=60), full_episode(0, 43)]
    )
    (batch,) = DataLoader(Windows(data.path, pictures=(24, 32)), batch_size=8, num_workers=1)
    assert batch["picture"].shape == (4, 3, 24, 32) and batch["picture_valid"].tolist() == [True, True, False, True]
    assert [frame_number(picture.numpy()) for picture in batch["picture"][:2]] == [12, 13]
    assert_allclose(batch["future"][2], data[1].joints[26::2], atol=1e-6)


@pytest.mark.parametrize("options", [{"history": 0}, {"horizon": 60}, {"frame": "head"}, {"pictures": (0, 4)}])
def test_a_slip_is_named(dataset, options):
    with pytest.raises(HandcastError, match=r"give|choose"):
        Windows(dataset, **options)


def test_a_model_that_holds_still_scores_as_the_baseline_does(dataset):
    still = Windows(dataset, frame="camera").forecaster(lambda batch: batch["past"][:, -1:].expand(-1, 30, -1, -1, -1))
    mine, baseline = handcast.evaluate(still, dataset, samples=1).rows[:2]
    assert mine.average_mm == pytest.approx(baseline.average_mm, abs=0.01)


def test_the_example_learns_to_beat_holding_still(tmp_path, capsys):
    data = handcast.Dataset.write(tmp_path / "data", [replace(full_episode(n, 46), video=None) for n in range(3)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/own_model.py"))["main"](data.path, data.path, 40)
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("average distance"))
    mine, still = map(float, line.split()[2:4])
    assert mine < still / 2
