import numpy as np
import pytest
import torch
from factories import full_episode, moving_hands, random_transform, seeds
from hypothesis import given
from scipy.spatial import procrustes
from scipy.spatial.distance import dice, pdist
from scipy.stats import entropy

import handcast
from handcast import Dataset, Episode
from handcast.evaluation import metrics
from handcast.evaluation.protocols import PROTOCOLS
from handcast.geometry import transform_points
from handcast.models.coherenthand.quantiser import perplexity

TRUE, VALID = moving_hands(0, 10).astype(float), np.ones((10, 2), bool)
DRIFT = np.arange(10.0)[:, None, None, None] * [0.003, 0.004, 0]
ERRORS = [metrics.mpjpe, metrics.mpjpe_pa, metrics.mpjpe_fa, metrics.average_distance, metrics.final_distance]


def test_distances_of_a_steady_drift():
    assert metrics.mpjpe(TRUE + DRIFT, TRUE, VALID) == pytest.approx(0.005 * 4.5)
    assert metrics.final_distance(TRUE + DRIFT, TRUE, VALID) == pytest.approx(0.005 * 9)


def test_average_distance_takes_the_wrist_and_fingertips_alone():
    predicted = TRUE.copy()
    predicted[:, :, [1, 2, 3, 5, 19], 0] += 1
    predicted[:, :, [0, 20], 0] += 0.03
    assert metrics.average_distance(predicted, TRUE, VALID) == pytest.approx(0.01)


@given(seeds)
def test_alignment_removes_one_similarity_and_no_more(seed):
    T = random_transform(np.random.default_rng(seed)) @ np.diag([1.3, 1.3, 1.3, 1])
    assert metrics.mpjpe_pa(transform_points(T, TRUE), TRUE, VALID) == pytest.approx(0, abs=1e-9)
    drifting = transform_points(T, TRUE + DRIFT)
    assert metrics.mpjpe_fa(drifting, TRUE, VALID) == pytest.approx(0.005 * 4.5)
    a, b, _ = procrustes(TRUE.reshape(-1, 3), drifting.reshape(-1, 3))
    scale = np.linalg.norm(TRUE - TRUE.mean((0, 1, 2)))
    assert metrics.mpjpe_pa(drifting, TRUE, VALID) == pytest.approx(scale * np.linalg.norm(a - b, axis=1).mean())


@pytest.mark.parametrize("metric", ERRORS)
def test_only_true_hands_are_scored(metric):
    valid, spoiled = VALID.copy(), TRUE + DRIFT
    valid[:, 0] = valid[:2] = False
    spoiled[~valid] = 99
    assert metric(spoiled, TRUE, valid) == pytest.approx(metric(TRUE + DRIFT, TRUE, valid))
    assert np.isnan(metric(spoiled, TRUE, ~VALID))


def test_the_jerk_of_a_cubic_with_a_gap():
    cubic, valid = TRUE[0] + np.arange(10.0)[:, None, None, None] ** 3 * [0.001, 0, 0], VALID.copy()
    cubic[4], valid[4] = 0, False
    assert metrics.jerk(cubic, valid) == pytest.approx(0.006)


def test_diversity_matches_scipy():
    offsets = np.random.default_rng(0).normal(size=(5, 3))
    assert metrics.diversity(TRUE + offsets[:, None, None, None], VALID) == pytest.approx(pdist(offsets).mean())


@given(seeds)
def test_contact_f1_matches_scipys_dice_on_frames_with_contact(seed):
    predicted, true = np.random.default_rng(seed).random((2, 10, 2, 30))
    true[:3] = 0
    valid = np.tile([False, True], (10, 1))
    expected = 1 - dice(predicted[3:, 1].ravel() > 0.5, true[3:, 1].ravel() > 0.5)
    assert metrics.contact_counts(predicted, true, valid).f1 == pytest.approx(expected)


def test_perplexity_matches_scipy():
    codes = np.stack([np.arange(800) % 8, np.random.default_rng(0).geometric(0.3, 800)], 1)
    expected = [8, np.exp(entropy(np.bincount(codes[:, 1])))]
    assert perplexity(torch.tensor(codes)).tolist() == pytest.approx(expected, rel=1e-5)


def test_a_protocol_shows_only_its_inputs(dataset):
    first, second = PROTOCOLS["history"].windows(dataset[:1])
    assert (first.past.text, first.past.video, first.point, first.goal) == ("", None, None, None)
    assert (second.past.joints == dataset[0].joints[4:17]).all()
    assert (second.future.joints == dataset[0].joints[17:47]).all()
    (window,) = PROTOCOLS["interpolation"].windows(dataset[:1])
    assert len(window.past.video) == 1 and window.past.text and window.point is not None
    assert (window.goal == dataset[0].video[30]).all()


def test_the_baselines_on_straight_motion(tmp_path):
    episode = Episode(TRUE[0] + np.arange(43.0)[:, None, None, None] * [0.002, 0, 0])
    still, constant = handcast.evaluate([], Dataset.write(tmp_path / "d", [episode])).rows
    assert (still.average_mm, still.final_mm) == pytest.approx((31, 60), abs=0.01)
    assert constant.average_mm == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("protocol", ["history", "context", "photo", "forecasting", "interpolation", "handworld"])
def test_every_protocol_scores_a_model(tiny_model, dataset, protocol):
    row = handcast.evaluate(tiny_model, dataset, protocol, samples=3, include_trained=True).rows[0]
    assert 0 < row.best_average_mm <= row.average_mm and row.diversity_mm > 0
    assert 0 <= row.contact_f1 <= 1 and len(row.perplexity) == 2


def test_short_episodes_get_a_message(tiny_model, dataset, tmp_path):
    with pytest.raises(handcast.HandcastError, match="43 frames"):
        handcast.evaluate(tiny_model, Dataset.write(tmp_path / "d", [full_episode(99, 42)]))


def test_dexycb_baselines_and_the_bundled_model(dexycb_val):
    report = handcast.evaluate("motion-small", dexycb_val, samples=1)
    model, still, constant = report.rows
    assert (report.windows, report.split, report.true_jerk_mm) == (933, "val", pytest.approx(5.6, abs=0.05))
    assert (still.average_mm, still.final_mm) == pytest.approx((113.4, 184.5), abs=0.05)
    assert (constant.average_mm, constant.final_mm) == pytest.approx((200.5, 404.7), abs=0.05)
    assert model.average_mm < 100
