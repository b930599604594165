"""Whole actions: what holds for any weights of the actor."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import seeds, tiny_actor, whole_action
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import handcast
from handcast import HandcastError
from handcast.data.target import Target
from handcast.grounding.targets import Grounding
from handcast.models.actor.curves import VERB, curves
from handcast.models.batching import collate
from handcast.models.inputs.observation import Example
from handcast.models.inputs.progress import Schedule, true_schedule
from handcast.models.motion.sampler import Sampler
from handcast.models.requests import last_observed
from handcast.training import augmentation
from handcast.training.motion import MotionTask

WHOLE = whole_action(1)
PAST = replace(WHOLE[:13], video=None)


@pytest.fixture(scope="module")
def actor(actor_run):
    return handcast.load(actor_run, device="cpu")


@given(seeds)
def test_curves_start_at_zero_and_stop_at_the_end(seed):
    rng, ones = np.random.default_rng(seed), torch.ones(1, 2)
    hold, end = rng.uniform(-60, 15), rng.uniform(24, 28)
    values = curves(Schedule(ones, ones, ones, ones, hold * ones, end * ones), ones > 0, 30)[0, 0]
    steps = values.diff(dim=0, prepend=0 * values[:1]).abs()
    assert steps[:, : VERB.start].max() < 0.4 and steps[:20].max() > 0.1 and steps[28:].max() == 0


def test_the_true_schedule_follows_the_clock_and_the_mirror():
    schedule = Schedule.of(true_schedule(WHOLE, 5, 15))
    assert_array_equal([schedule.leads, schedule.hold, schedule.end], [[0, 1], [15, 15], [27.5, 27.5]])
    example = Example.of(WHOLE, 5, 30, tiny_actor().model)
    example.observation.inputs["touching"] = np.array([[0.0], [1.0]])
    mirrored = augmentation.mirrored(example)
    assert_array_equal(
        [Schedule.of(mirrored.schedule).leads, mirrored.observation.inputs["touching"][:, 0]], [[1, 0]] * 2
    )


def test_a_restarted_reach_starts_as_another_and_still_arrives():
    config = tiny_actor().model
    own, other = (Example.of(episode, 12, 30, config).in_camera() for episode in (WHOLE, whole_action(2)))
    changed = augmentation.restarted(own, other.observation.past, np.random.default_rng(0))
    got, wanted = (example.observation.past.joints[-1, 1] for example in (changed, other))
    assert_allclose(got - got[0], wanted - wanted[0], atol=1e-6)
    assert_allclose(changed.future.joints[22:, 1], own.future.joints[22:, 1], atol=1e-6)


def test_auto_runs_until_the_last_sample_is_done_and_then_the_hands_hold_still(actor):
    auto = actor.predict(PAST, point=WHOLE.point, samples=4, horizon="auto")
    assert auto.joints.shape[1] == auto.ends.max() > 30 and len(set(auto.ends)) > 1
    longer = actor.predict(PAST, point=WHOLE.point, samples=4, horizon=150)
    assert_array_equal(longer.joints[:, : auto.ends.max()], auto.joints)
    for sample, end in zip(longer, longer.ends, strict=True):
        assert not np.ptp(sample.joints[end - 1 :], axis=0).any() and np.ptp(sample.joints[:end], axis=0).any()


def test_auto_takes_at_most_six_seconds(actor, monkeypatch):
    network, guessed = actor.network["actor"], actor.network["actor"].guessed
    monkeypatch.setattr(network, "guessed", lambda context: guessed(context)._replace(verb=torch.full((1, 2), 900.0)))
    assert actor.predict(PAST, point=WHOLE.point, horizon="auto").joints.shape[1] == 180


def test_auto_keeps_within_the_limit_on_frames(actor, monkeypatch):
    monkeypatch.setattr("handcast.models.motion.model.MOST_FRAMES", 70)
    assert actor.predict(PAST, point=WHOLE.point, samples=2, horizon="auto").joints.shape[:2] == (2, 35)


def test_without_an_end_in_sight_auto_is_the_usual_horizon(actor, tiny_model):
    aimless, aimed = actor.predict([PAST, PAST], point=[None, WHOLE.point], horizon="auto")
    assert (aimless.joints.shape[1], aimless.ends.tolist()) == (30, [-1]) and aimed.joints.shape[1] > 30
    other = tiny_model.predict(PAST, point=WHOLE.point, horizon="auto")
    assert other.joints.shape[1] == 30 and other.ends is None


def test_a_rollout_keeps_the_point_and_hands_on_its_schedule_and_contacts(actor, monkeypatch):
    seen, encode = [], Sampler.encode
    monkeypatch.setattr(Sampler, "encode", lambda sampler, row: seen.append(row.inputs) or encode(sampler, row))
    future = actor.predict(PAST, point=PAST.joints[-1, 1, 8], destination=WHOLE.destination, horizon=60)
    assert seen[1].keys() - seen[0].keys() == {"schedule", "touching"} and {"point", "destination"} < seen[1].keys()
    assert Schedule.of(seen[1]["schedule"]).end[0, 0].ceil() + 30 == future.ends[0]
    assert_array_equal(seen[1]["touching"][0, :, 0], (future.contacts[0, 29] > 0.5).any(-1))


def test_each_piece_of_geometry_reaches_the_network(actor):
    def held(side):
        grounding = Grounding(Target(WHOLE.point, held_by=side))
        return actor.forecast([actor.observe(PAST, "")], [last_observed(PAST, "")], "both", groundings=[grounding])[0]

    options = [{}, {"size": [0.05, 0.2]}, {"destination": WHOLE.destination}, {"up": [0, -1, -1]}]
    futures = [actor.predict(PAST, point=WHOLE.point, refine=False, **option) for option in options]
    futures += [actor.predict(PAST, object_points=WHOLE.object_points, refine=False), held("left"), held("right")]
    assert len({future.joints.tobytes() for future in futures}) == len(futures)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": [80, 120]}, "metres"), ({"up": [0, 0, 0]}, "direction"), ({"horizon": "all"}, "whole")],
)
def test_bad_geometry_is_named(actor, options, message):
    with pytest.raises(HandcastError, match=message):
        actor.predict(PAST, **options)


def test_a_still_camera_is_forecast_to_stay_still(actor):
    future = actor.predict(PAST[-1:], point=WHOLE.point, samples=3, horizon=45)
    assert_allclose(future.T_world_camera, np.broadcast_to(PAST.T_world_camera[-1], (3, 45, 4, 4)), atol=1e-5)


def test_a_batch_without_any_label_trains(actor):
    bare = handcast.Episode(WHOLE.joints)
    losses = actor.network.losses("actor", collate([Example.of(bare, 12, 30, actor.config)]), torch.Generator())
    assert all(loss.isfinite() for loss in losses.values()) and losses["best guess"] > 0


def test_fine_tuning_rehearses_actions_and_fits_any_recipe(actor_run, tiny_run, tmp_path, monkeypatch):
    sources, prepare = [], MotionTask.prepare
    monkeypatch.setattr(
        MotionTask,
        "prepare",
        lambda task, parts, held: sources.append([data[0].source for data, _ in parts]) or prepare(task, parts, held),
    )
    mine = [handcast.Episode(WHOLE.joints, name="mine")]
    for name, start in {"actor": actor_run, "planner": tiny_run}.items():
        tuned = handcast.load(handcast.train(tiny_actor(rehearsed=1), mine, tmp_path / name, init=start, steps=2))
        assert tuned.decoder == name
        assert not np.array_equal(tuned.predict(PAST).joints, handcast.load(start).predict(PAST).joints)
    assert sources == [["measured", "simulated"], ["measured"]]


def test_an_aimed_action_does_not_depend_on_what_its_thing_is_called(actor):
    def joints(text, **aim):
        return actor.predict(PAST, text=text, **aim).joints

    aim = {"point": WHOLE.point}
    assert_array_equal(joints("pick up the red mug", **aim), joints("pick up the knife", **aim))
    assert not np.array_equal(joints("pick up the mug", **aim), joints("push the mug", **aim))
    assert not np.array_equal(joints("open the jar", **aim), joints("open the drawer", **aim))
    assert not np.array_equal(joints("pick up the red mug"), joints("pick up the knife"))


def test_the_drift_shapes_only_forecasts_from_history_that_have_no_aim(actor):
    def forecasts():
        requests = (PAST, None), (PAST, WHOLE.point), (PAST[-1:], None)
        return [actor.predict(past, point=point, samples=3).joints for past, point in requests]

    before = forecasts()
    with actor.network["actor"].drift.coefficients.register_forward_hook(lambda module, inputs, output: 0 * output):
        assert [np.array_equal(*pair) for pair in zip(before, forecasts(), strict=True)] == [False, True, True]


def test_only_a_hand_that_is_yet_to_help_is_hidden():
    example = Example.of(WHOLE, 12, 30, tiny_actor().model)
    joints = example.future.joints.copy()
    joints[:, 0] = example.observation.past.joints[-1, 0]
    idle, working = (example._replace(future=example.future._replace(joints=joints + step)) for step in (0, 0.1))
    assert augmentation.without_helper(idle).observation.past.valid.all()
    assert augmentation.without_helper(working).observation.past.valid.any(0).tolist() == [False, True]
