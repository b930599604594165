import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode, moving_hands, seeds
from hypothesis import given
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import handcast
from handcast.evaluation.metrics import jerk
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import LIMITS
from handcast.models.decoders import DECODERS
from handcast.models.inputs.observation import Example
from handcast.models.inputs.pointer import colour_histograms
from handcast.models.motion_base.trajectory import pack
from handcast.models.refine.limits import steady_wrists
from handcast.models.refine.reaching import reaching
from handcast.training import augmentation
from handcast.training.presets import RECIPES

HAND = hand_model()


@given(seeds)
def test_limited_fingers_are_rotations_within_the_limits_and_stay_put(seed):
    wild = torch.tensor(Rotation.random(15, rng=seed).as_matrix(), dtype=torch.float32)
    limited = HAND.limited(wild)
    angles = np.degrees(HAND.angles(limited).numpy())
    assert (LIMITS[..., 0] - 0.01 < angles).all() and (angles < LIMITS[..., 1] + 0.01).all()
    assert_close(limited @ limited.mT, torch.eye(3).expand(15, 3, 3), atol=1e-5, rtol=0)
    assert_close(HAND.limited(limited), limited, atol=1e-5, rtol=0)


def test_a_possible_pose_is_not_changed():
    fingers = HAND.fit(torch.tensor(moving_hands()), torch.ones(50, 2, dtype=torch.bool)).pose.fingers
    assert_close(HAND.limited(fingers), fingers, atol=1e-5, rtol=0)


@given(seeds)
def test_one_active_hand_is_taken_smoothly_through_a_point_in_reach(seed):
    joints, offset = torch.tensor(moving_hands(seed, 30))[None], Rotation.random(rng=seed).apply([0.1, 0, 0])
    near = torch.tensor([[*(joints[0, 25, 0, 4::4].mean(0).numpy() + offset), 1]], dtype=torch.float32)
    left = torch.tensor([[True, False]])
    shift = reaching(joints, left, near, 30) - joints
    assert ((joints + shift)[0, :, 0, 4::4].mean(1) - near[:, :3]).norm(dim=-1).min() < 0.026
    assert not shift[:, :, 1].any() and shift[0, 0, 0, 0].norm() < 0.005
    assert torch.equal(reaching(joints, left, near * torch.tensor([1, 1, 1, 0]), 30), joints)


@pytest.mark.parametrize(("metres", "arrives"), [(0.1, True), (0.45, True), (0.8, True), (1.4, False)])
def test_a_resting_hand_sets_off_for_any_point_at_a_human_pace(metres, arrives):
    resting, left = torch.tensor(moving_hands(0, 1)).expand(1, 30, 2, 21, 3), torch.tensor([[True, False]])
    point = resting[0, 0, 0, 4::4].mean(0) + metres * torch.tensor([0.6, 0, 0.8])
    tips = reaching(resting, left, torch.cat([point, torch.ones(1)])[None], 30)[0, :, 0, 4::4].mean(1)
    gaps, speeds = (tips - point).norm(dim=-1), 30 * tips.diff(dim=0).norm(dim=-1)
    assert (gaps[-1] < 0.01) == arrives and gaps[-1] < 0.1 * metres
    assert speeds.max() < 2.1 and speeds[0] < 0.1 and (gaps.diff() <= 1e-6).all()


def test_a_guess_helps_a_reach_along_and_leaves_a_resting_hand_alone():
    resting, left = torch.tensor(moving_hands(0, 1)).expand(1, 30, 2, 21, 3), torch.tensor([[True, False]])
    tips, ahead = resting[0, 0, 0, 4::4].mean(0), torch.tensor([0, 0, 1.0])
    moving = resting + torch.linspace(0, 0.2, 30)[:, None, None, None] * ahead
    for joints, distance, expected in ((moving, 0.25, 0.05), (resting, 0.05, 0)):
        guess = torch.cat([tips + distance * ahead, torch.tensor([-0.8])])[None]
        assert_close((reaching(joints, left, guess, 30) - joints)[0, -1, 0, 0], expected * ahead, atol=1e-4, rtol=0)


def test_steady_wrists_keep_true_rotations_and_do_not_flip_through_zero():
    _, pose = HAND.fit(torch.tensor(moving_hands()), torch.ones(50, 2, dtype=torch.bool))
    state = pack(pose, torch.eye(4).expand(50, 4, 4))[None]
    assert_close(steady_wrists(state)[0], pose.rotation, atol=1e-5, rtol=0)
    fading = steady_wrists(state * torch.linspace(1, -0.3, 50)[:, None])
    assert fading.diff(dim=1).abs().max() < 0.1


def test_each_patch_has_its_own_colours():
    picture = np.zeros((40, 60, 3), np.uint8)
    picture[:20, 30:, 0] = 255
    shares = colour_histograms(picture, 2).astype(float) ** 2
    np.testing.assert_allclose(shares[:, 48], [0.25, 0, 1, 0, 0], atol=1e-3)


def test_a_calmed_hand_goes_its_share_of_the_way():
    episode, config = full_episode(), RECIPES["motion-tiny"].model
    plain = Example.of(episode, 12, 30, config)
    calm = augmentation.calmed(plain, np.array([0.0, 0.5]))
    np.testing.assert_allclose(calm.future.joints[-1, 0], episode.joints[12, 0], atol=1e-6)
    np.testing.assert_allclose(calm.future.joints[-1, 1], episode.joints[[12, 42], 1].mean(0), atol=1e-6)
    assert calm.point is None and calm.contacts is None


@pytest.mark.parametrize("decoder", DECODERS)
def test_each_refinement_does_its_job_after_any_decoder(request, decoder):
    run = request.getfixturevalue({"planner": "tiny_run", "actor": "actor_run"}.get(decoder, "published_run"))
    model, past = handcast.load(run, "cpu", decoder), replace(full_episode()[:13], video=None)
    if decoder == "actor":  # It would get to the point by itself.
        model.network["actor"].coefficients.register_forward_hook(lambda module, inputs, output: 0.3 * output)
    point = model.predict(past, refine=False).joints[0, -1, 1, 4::4].mean(0) + np.array([0.1, 0, 0])
    raw, smooth, limits, reach = (
        model.predict(past, point=point, hand="right", refine=refine)
        for refine in (False, "smooth", ["limits"], ["reach"])
    )
    assert jerk(smooth.joints, raw.valid[0]) < jerk(raw.joints, raw.valid[0])
    fingers = HAND.fit(torch.tensor(limits.joints), torch.tensor(limits.valid)).pose.fingers
    assert_close(HAND.limited(fingers), fingers, atol=1e-3, rtol=0)
    misses = [np.linalg.norm(p.joints[0, :, 1, 4::4].mean(1) - point, axis=-1).min() for p in (raw, reach)]
    assert misses[1] < 0.026 < misses[0]
    own, every = (model.predict(past, point=point, hand="right", refine=refine).joints for refine in (None, True))
    unsmoothed = model.predict(past, point=point, hand="right", refine=["limits", "reach", "clear"]).joints
    np.testing.assert_array_equal(own, {"planner": every, "actor": unsmoothed}.get(decoder, raw.joints))


def test_a_hand_is_not_steered_to_a_guess_that_nothing_trained(dataset, tmp_path):
    """As with DexYCB beside tracked footage: one has points and the other pictures."""
    mixed = [
        replace(e, video=None) if n % 2 else replace(e, point=None, point_frame=None) for n, e in enumerate(dataset)
    ]
    model = handcast.load(handcast.train("motion-tiny", mixed, tmp_path / "run", steps=3))
    assert model.takes("point") and model.takes("image")
    # Its guess is put where the hand is heading, which is when a guess counts.
    past, encode = dataset[0][:13], model.sampler.encode
    tips = model.predict(past, hand="both", refine=False).joints[0, -1, 1, 4::4].mean(0) + 0.02
    guess = torch.tensor([[*(np.linalg.inv(past.T_world_camera[-1]) @ [*tips, 1])]]).float()
    model.sampler.encode = lambda observation: {"indexer": encode(observation)["indexer"]._replace(guessed_point=guess)}

    def steered():
        return not np.array_equal(
            *(model.predict(past, hand="both", refine=refine).joints for refine in ("reach", False))
        )

    assert not steered()
    model.sampler.config = replace(model.config, data=replace(model.config.data, pictured_points=True))
    assert steered()


def test_the_commands_turn_refinement_off_and_the_report_says_so(cli, dataset, tiny_run, tiny_model, tmp_path):
    options = tiny_run, "--data", dataset.path, "--protocol", "photo", "--include-trained"
    refined, raw = (json.loads(cli("evaluate", *options, "--json", *more)[1])["rows"] for more in ([], ["--no-refine"]))
    assert [(rows[0]["decoder"], rows[0]["refine"]) for rows in (refined, raw)] == [
        ("planner", ["smooth", "limits", "reach", "clear"]),
        ("planner", []),
    ]
    assert raw[0]["jerk_mm"] > refined[0]["jerk_mm"] and raw[1]["refine"] is None
    assert "refined by" in cli("evaluate", *options)[1]
    assert cli("predict", dataset.path, "--model", tiny_run, "--no-refine", "--out", tmp_path / "out")[0] == 0
    expected = tiny_model.predict(dataset[0], refine=False).joints
    np.testing.assert_allclose(np.load(tmp_path / "out" / "motion.npz")["joints"], expected, atol=1e-6)
