"""What must hold for any weights, checked on a tiny model and on the bundled one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode, moving_hands, random_transform
from numpy.testing import assert_allclose, assert_array_equal

import handcast
from handcast import Episode, HandcastError
from handcast.geometry import is_rigid, transform_points
from handcast.hands.skeleton import bone_lengths
from handcast.models.decoders import DECODERS

PAST = full_episode(1)[:20]
HANDS_ONLY = replace(PAST, video=None, text="")


@pytest.fixture(scope="module", params=[*DECODERS, "bundled"])
def model(request):
    if request.param == "bundled":
        return handcast.load("motion-small", device="cpu")
    run = request.getfixturevalue({"planner": "tiny_run", "actor": "actor_run"}.get(request.param, "published_run"))
    return handcast.load(run, device="cpu", decoder=request.param)


def test_shapes(model):
    future = model.predict(HANDS_ONLY, samples=3)
    assert future.joints.shape == (3, 30, 2, 21, 3) and future.contacts.shape == (3, 30, 2, 714)
    assert future.valid.dtype == bool and future.valid.any(-1).all()
    assert is_rigid(future.T_world_camera, 1e-4).all()
    assert [len(sample) for sample in future] == [30, 30, 30] and future[1].source == "predicted"


def test_bones_keep_their_length_and_nothing_jumps_across_a_rollout(model):
    future = model.predict(HANDS_ONLY, samples=6, horizon=75)
    changes = bone_lengths(future.joints) - bone_lengths(PAST.joints[-1])
    assert_allclose(changes[future.valid], 0, atol=1e-5)
    joined = np.concatenate([np.broadcast_to(PAST.joints[-1], (6, 1, 2, 21, 3)), future.joints], 1)
    steps = np.linalg.norm(np.diff(joined, axis=1), axis=-1).mean(-1) * future.valid
    assert steps[:, 0].max() < 0.01 and steps[:, [30, 60]].max() < 0.03
    assert_allclose(future.joints[:, :30], model.predict(HANDS_ONLY, samples=6).joints, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_prediction_moves_with_the_world(model, seed):
    T = random_transform(np.random.default_rng(seed))
    moved = HANDS_ONLY.transformed(T)
    here = model.predict(HANDS_ONLY, point=PAST.point, samples=3)
    there = model.predict(moved, point=moved.point, samples=3)
    assert_allclose(there.joints, transform_points(T, here.joints), atol=1e-4)
    assert_allclose(there.T_world_camera, T @ here.T_world_camera, atol=1e-4)
    assert_allclose(there.wrist_rotations, T[:3, :3] @ here.wrist_rotations, atol=1e-3)


def test_a_seed_gives_the_same_samples_alone_in_a_batch_and_among_more(model):
    alone = model.predict(HANDS_ONLY, samples=3, seed=7, horizon=40).joints
    others = [Episode(moving_hands(5, 2)), Episode.without_hands()]
    batch = model.predict([*others, HANDS_ONLY], samples=8, seed=7, horizon=40, point=[[0, 0, 1], None, None])
    assert_allclose(batch[2].joints[:3], alone, atol=1e-4)
    reseeded = model.predict(HANDS_ONLY, samples=3, seed=8, horizon=40).joints
    assert_array_equal(reseeded[0], alone[0])
    assert not np.allclose(reseeded[1:], alone[1:]) and not np.allclose(alone[1], alone[2])


def test_hand_sets_who_takes_part(model):
    for hand, expected in [("left", [True, False]), ("right", [False, True]), ("both", [True, True])]:
        assert (model.predict(hand=hand, samples=2, horizon=35).valid == expected).all()


def test_each_input_is_optional_and_reaches_the_model(tiny_model):
    other = full_episode(2)
    variants = [
        tiny_model.predict(PAST),
        tiny_model.predict(PAST, text="stir the tea"),
        tiny_model.predict(PAST, text=""),
        tiny_model.predict(PAST, point=PAST.point),
        tiny_model.predict(PAST, goal=other.video[0]),
        tiny_model.predict(replace(PAST, video=other.video[:20])),
        tiny_model.predict(replace(PAST, video=None)),
        tiny_model.predict(PAST[-1:]),
        tiny_model.predict(replace(PAST, valid=np.zeros((20, 2)))),
    ]
    assert all(np.isfinite(v.joints).all() for v in variants)
    assert len({v.joints.tobytes() for v in variants}) == len(variants)


def test_patches_reach_the_model_and_not_only_their_mean(tiny_model):
    frames = np.zeros((2, 20, 48, 64, 3), np.uint8)
    frames[0, :, :12, :16] = frames[1, :, -12:, -16:] = 255
    first, second = tiny_model.predict([replace(PAST, video=video) for video in frames])
    assert np.abs(first.joints - second.joints).max() > 1e-5


def test_labels_and_smoothed_joints_do_not_leak_into_a_forecast(tiny_model):
    plain = tiny_model.predict(replace(PAST, point=None, contacts=None)).joints
    tracked = replace(PAST, joints=PAST.joints + 0.05, causal_joints=PAST.joints, contacts=~PAST.contacts)
    assert_array_equal(tiny_model.predict(tracked).joints, plain)


def test_the_frame_rate_does_not_matter(tiny_model):
    fast = Episode(moving_hands(0, 61), fps=60)
    assert_allclose(tiny_model.predict(fast).joints, tiny_model.predict(fast[::2]).joints, atol=1e-5)


def test_loading_and_predicting_leave_the_global_generator_alone(tiny_run):
    before = torch.get_rng_state()
    handcast.load(tiny_run).predict(PAST, samples=2)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "samples"),
        ({"horizon": 10**7}, "horizon"),
        ({"steps": 1.5}, "whole number"),
        ({"seed": -1}, "seed"),
        ({"hand": "third"}, "left, right, both"),
        ({"refine": ["smoothe"]}, "smooth, limits, reach, clear"),
        ({"point": 3}, "x, y and z"),
        ({"point": [1, 2]}, "x, y and z"),
        ({"point": [0, 0, float("nan")]}, "x, y and z"),
        ({"point": [100, 50, 600]}, "metres"),
        ({"text": ["a", "b"]}, "one each"),
        ({"goal": np.zeros((4, 4))}, "uint8 RGB"),
    ],
)
def test_bad_options_are_named(tiny_model, options, message):
    with pytest.raises(HandcastError, match=message):
        tiny_model.predict(PAST, **options)
