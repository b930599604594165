"""Scores that do not flatter."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from factories import full_episode, moving_hands, seeds
from hypothesis import given, settings
from scipy.stats import ttest_rel

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.data.provenance import FACT
from handcast.data.splits import split_by
from handcast.evaluation.intervals import paired
from handcast.models.baselines import hold_still
from handcast.models.checkpoint import Checkpoint


def test_guessing_an_unseen_hand_does_not_win_the_headline(tmp_path):
    joints, valid = np.repeat(moving_hands(0, 1), 43, 0), np.ones((43, 2), bool)
    valid[:13, 0] = False
    data = Dataset.write(tmp_path / "data", [Episode(joints, valid)])
    report = handcast.evaluate(lambda past: joints[13:] + np.array([[[0, 0, 0]], [[0.01, 0, 0]]]), data, samples=1)
    own, still, _ = report.rows
    assert (own.average_mm, still.average_mm, own.unseen_average_mm) == pytest.approx((10, 0, 0), abs=1e-3)
    assert still.unseen_average_mm > 50 and own.differences["hold still"]["average_mm"].mean == pytest.approx(
        10, abs=1e-3
    )
    assert (report.windows_with_observed_hands, report.windows_with_unseen_hands) == (1, 1)
    assert "| +10.0 |" in report.tables()[0].markdown()


def test_a_paired_interval_matches_the_t_tests():
    rng = np.random.default_rng(0)
    other = rng.normal(100, 40, 200)
    own = other + rng.normal(-1, 2, 200)
    gap = paired({"x": own.tolist()}, {"x": other.tolist()}, range(200))["x"]
    assert gap[1:] == pytest.approx(ttest_rel(own, other).confidence_interval(), abs=0.05) and gap.high < 0


def test_later_models_are_paired_with_the_first(dataset):
    first, second = handcast.evaluate([lambda past: hold_still(past, 30)] * 2, dataset, samples=1).rows[:2]
    assert set(first.differences) == {"hold still"} and second.differences["the first model"]["mpjpe_mm"] == (0, 0, 0)


@given(seeds)
@settings(max_examples=5)
def test_a_recording_keeps_its_part_as_the_data_set_grows(tmp_path_factory, seed):
    names, joints = np.random.default_rng(seed).integers(10**9, size=120), moving_hands(0, 1)
    data = Dataset.write(tmp_path_factory.mktemp("grow"), (Episode(joints, name=name) for name in names))
    sizes = 2, 3, 5, 8, 40, 60, 120
    splits = [split_by(data.subset(range(size)), "recording")[:3] for size in sizes]
    parts = [{episode.name: number for number, part in enumerate(split) for episode in part} for split in splits]
    assert parts[4].items() <= parts[5].items() <= parts[6].items()
    for before, after in pairwise(parts):
        # Among a handful one may stand in for the test part; but nothing that was trained on is ever tested.
        assert 2 in before.values() and all(after[name] == part for name, part in before.items() if part != 2)


def test_what_a_run_and_its_starting_model_trained_on_is_left_out_under_any_name(tiny_run, dataset, tmp_path):
    labelled = [replace(full_episode(seed), labels={"recording": f"R{seed}"}) for seed in (20, 21, 22)]
    run = handcast.train("motion-tiny", labelled, tmp_path / "run", init=tiny_run, validation=dataset[:1], steps=1)
    seen = [
        replace(labelled[0], name="renamed", labels={}),
        replace(full_episode(30), labels={"recording": "R21"}),
        replace(dataset[1][2:], name="a slice of the same video"),
    ]
    data = Dataset.write(tmp_path / "data", [*seen, full_episode(40)])
    older, checkpoint = tmp_path / "older.safetensors", Checkpoint.read(run, "motion model")
    Checkpoint(checkpoint.tensors, {key: value for key, value in checkpoint.facts.items() if key != FACT}).write(older)
    report = handcast.evaluate([run, older, "motion-sim"], data, samples=1)
    assert (report.episodes, report.overlap.left_out, report.overlap.unknown) == (1, 3, (str(older),))
    assert "3 episodes that a model was trained on are left out" in report.tables()[0].caption
    with pytest.raises(HandcastError, match="--include-trained"):
        handcast.evaluate(run, data.subset([0, 1]))
    assert handcast.evaluate(run, data, samples=1, include_trained=True).overlap.trained_on == 3


def test_a_split_is_scored_whole_and_a_copy_of_a_test_clip_is_not_trained_on(cli, tmp_path):
    episodes = [Episode(moving_hands(seed), name=f"clip {seed}") for seed in range(12)]
    tested = split_by(Dataset.write(tmp_path / "first", episodes), "recording").test
    data = Dataset.write(tmp_path / "data", [*episodes, *(replace(tested[0], name=f"copy {i}") for i in range(5))])
    notes = cli(
        "train", "motion-tiny", "--data", data.path, "--split", "recording", "--steps", 1, "--out", tmp_path / "run"
    )[2]
    report = handcast.evaluate(tmp_path / "run", data, split="recording", samples=1)
    assert "go unused" in notes and report.episodes == len(split_by(data, "recording").test)
    assert not report.overlap.sentences()
