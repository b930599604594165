"""The torch hand model is the oracle for the tracker's own."""

import numpy as np
import torch
from factories import moving_hands, seeds
from hypothesis import given
from numpy.testing import assert_allclose

from handcast.hands.registry import hand_model
from handcast.hands.skeleton import FINGERTIPS, LIMITS, bone_lengths, hand_length
from handcast.tracking.anatomy import possible_hands, shape_of


def fitted(joints, length):
    sides = [possible_hands(joints[:, side], shape_of(joints[:, side]).sum(0), side, length) for side in (0, 1)]
    return np.stack(sides, 1)


@given(seeds)
def test_a_possible_hand_is_left_as_it_is(seed):
    true = moving_hands(seed, 8)
    assert_allclose(fitted(true, hand_length(true[0, 0])), true, atol=1e-5)


@given(seeds)
def test_any_joints_become_a_hand_of_one_shape_within_its_limits(seed):
    rng = np.random.default_rng(seed)
    free = moving_hands(seed, 8) + rng.normal(0, rng.uniform(0.002, 0.02), (8, 2, 21, 3))
    joints, hand = fitted(free, 0.17), hand_model()
    shape, pose = hand.fit(torch.tensor(joints), torch.ones(8, 2, dtype=torch.bool))
    angles = np.degrees(hand.angles(pose.fingers).numpy())
    assert (LIMITS[..., 0] < angles).all() and (angles < LIMITS[..., 1]).all()
    assert_allclose(hand.joints(shape, pose), joints, atol=1e-5)
    assert_allclose(hand_length(joints), 0.17)
    assert_allclose(joints.mean(2), free.mean(2), atol=1e-9)
    assert np.ptp(bone_lengths(joints), axis=0).max() < 1e-9


def test_the_fit_brings_noisy_joints_nearer_to_the_truth():
    true = moving_hands(0, 200)
    free = true + np.random.default_rng(0).normal(0, 0.003, true.shape)
    before, after = (np.linalg.norm(j - true, axis=-1) for j in (free, fitted(free, hand_length(true[0, 0]))))
    assert after.mean() < 0.95 * before.mean() and after[..., FINGERTIPS].mean() < 1.1 * before[..., FINGERTIPS].mean()
