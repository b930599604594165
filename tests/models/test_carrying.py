from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import random_transform, scripted_lift
from numpy.testing import assert_allclose

import handcast
from handcast.data.target import Target
from handcast.geometry import invert, is_rigid, transform_points, unit
from handcast.hands.registry import hand_model
from handcast.models.motion.carrying import with_thing
from handcast.simulation.episodes import Simulator

LIFT = scripted_lift()
POINT = LIFT.target.point


def path(prediction, target=LIFT.target):
    """How far the thing has gone in each frame of sample 0."""
    return with_thing(prediction, target, None).T_world_object[0, :, :3, 3] - target.point


def touching(*spans):
    """The lift, with other contacts: each span is a side, a first frame and an end."""
    contacts = np.zeros_like(LIFT.contacts)
    for side, start, stop in spans:
        contacts[:, start:stop, side, :9] = 0.9
    return replace(LIFT, contacts=contacts)


@pytest.mark.parametrize("action", ["move next to", "hand over", "unscrew"])
def test_true_hands_give_the_simulators_own_motion_of_the_thing(action):
    episode = Simulator(5, (16, 16), [action]).episode(0)
    future, surface = episode[1:], episode.object_at(0)
    rotations = hand_model().fit(torch.tensor(future.joints), torch.tensor(future.valid)).pose.rotation.numpy()
    arrays = future.joints, future.valid, future.contacts, future.T_world_camera, rotations
    found = with_thing(handcast.Prediction(*(array[None] for array in arrays), 30, episode[:1]), None, surface)[0]
    assert np.abs(found.object_at(-1) - surface).max() > 0.05
    assert max(np.abs(found.object_at(t) - future.object_at(t)).max() for t in range(len(future))) < 0.015


def test_it_stands_upright_rests_goes_with_the_hand_and_stays_where_it_is_let_go():
    poses = LIFT.T_world_object[0]
    assert is_rigid(poses, 1e-5).all()
    assert_allclose(poses[:5, :3, 2], [[0, -1, 0]] * 5, atol=1e-6)
    assert_allclose(path(LIFT)[:, 1], -0.02 * (np.arange(12) - 5).clip(0), atol=1e-6)
    assert_allclose(path(touching((1, 4, 9)))[:, 1], -0.02 * (np.arange(12) - 5).clip(0, 3), atol=1e-6)
    assert_allclose(path(touching((1, 4, 7), (1, 8, 12))), path(LIFT))  # A flicker.


@pytest.mark.parametrize(("opening", "contacts", "lifted"), [(0.03, 2, 0.06), (0.03, 9, 0.12), (0, 2, 0.12)])
def test_a_hand_that_opens_and_only_brushes_it_has_let_go(opening, contacts, lifted):
    prediction, joints = touching((1, 4, 12)), LIFT.joints.copy()
    prediction.contacts[:, 9:, 1, contacts:] = 0
    joints[0, 9:, 1, 4] += opening * unit(joints[0, 9, 1, 4] - joints[0, 9, 1, 8::4].mean(0))
    assert path(replace(prediction, joints=joints))[-1, 1] == pytest.approx(-lifted, abs=1e-6)


def test_it_is_not_taken_without_contact_from_afar_or_if_it_is_furniture():
    assert not path(touching()).round(6).any()
    assert not path(LIFT, Target(POINT + np.array([0, 0, 0.3]))).round(6).any()
    assert not path(LIFT, replace(LIFT.target, size=[1.2, 0.7])).round(6).any()
    assert with_thing(bare := replace(LIFT, T_world_object=None), None, None) is bare


def test_a_hand_that_touches_on_its_way_takes_hold_only_on_arrival():
    assert np.abs(path(touching((1, 0, 12))) - path(LIFT)).max() < 0.03


def test_a_thing_in_a_hand_moves_from_the_first_frame():
    wrists = np.r_[LIFT.observed.joints[:, 1, 0], LIFT.joints[0, :, 1, 0]]
    for prediction in (LIFT, touching()):
        assert_allclose(path(prediction, Target(POINT, held_by="right")), wrists[1:] - wrists[0], atol=1e-6)


@pytest.mark.parametrize(("first_touch", "moves_on"), [(7, True), (0, False)])
def test_it_passes_to_a_hand_that_takes_it_and_not_to_one_that_steadies_it(first_touch, moves_on):
    prediction = touching((1, 4, 9), (0, first_touch, 12))
    joints = prediction.joints.copy()
    joints[:, :, 0] += POINT + np.array([-0.07, 0, 0]) - joints[0, 0, 0, 4::4].mean(0)
    joints[:, 10:, 0, :, 0] -= 0.02
    assert_allclose(path(replace(prediction, joints=joints))[-1], [-0.02 * moves_on, -0.06, 0], atol=1e-6)


def test_each_sample_has_its_own_and_the_world_may_be_any():
    names = "joints", "valid", "contacts", "T_world_camera", "wrist_rotations"
    both = replace(LIFT, **{name: np.r_[getattr(touching(), name), getattr(LIFT, name)] for name in names})
    assert_allclose(with_thing(both, LIFT.target, None).T_world_object[1], LIFT.T_world_object[0])
    T = random_transform(np.random.default_rng(0))
    hands = {"joints": transform_points(T, LIFT.joints), "wrist_rotations": T[:3, :3] @ LIFT.wrist_rotations}
    target = replace(LIFT.target, point=transform_points(T, POINT[None])[0])
    moved = with_thing(replace(LIFT, observed=LIFT.observed.transformed(T), **hands), target, None)
    assert_allclose(invert(T) @ moved.T_world_object, LIFT.T_world_object, atol=1e-5)


def test_a_model_gives_the_thing_of_a_point_or_a_surface(tiny_model, dataset):
    past, surface = dataset[0][:13], dataset[0].object_points
    assert tiny_model.predict(past, horizon=2).T_world_object is None
    assert tiny_model.predict(past, point=POINT, samples=2, horizon=3).T_world_object.shape == (2, 3, 4, 4)
    placed = tiny_model.predict(past, object_points=surface, horizon=1)[0].object_at(0)
    assert np.linalg.norm(placed[:, None] - surface, axis=-1).min(1).max() < 1e-5


def test_the_file_keeps_the_ends_and_the_thing(tmp_path):
    LIFT.save(tmp_path / "motion.npz")
    loaded = handcast.Prediction.load(tmp_path / "motion.npz")
    assert loaded.ends.tolist() == [12]
    assert_allclose(loaded[0].object_at(11), LIFT[0].object_at(11))
    for name, spoiled in (("ends", np.zeros(3, int)), ("T_world_object", LIFT.T_world_object[:, 1:])):
        replace(LIFT, **{name: spoiled}).save(tmp_path / "motion.npz", overwrite=True)
        with pytest.raises(handcast.HandcastError, match=name):
            handcast.Prediction.load(tmp_path / "motion.npz")
