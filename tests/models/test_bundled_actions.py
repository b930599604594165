"""What the bundled models have learned, on simulated scenes and a real hand that they never saw."""

from dataclasses import replace

import numpy as np
import pytest
from factories import unavailable

import handcast
from handcast.evaluation.metrics import jerk
from handcast.hands.skeleton import FINGERTIPS
from handcast.simulation.actions import ACTIONS
from handcast.simulation.success import Judge


@pytest.fixture(scope="module")
def scenes():
    episodes = list(handcast.simulate(len(ACTIONS), seed=21, video=False))
    return episodes, [Judge(episode) for episode in episodes]


@pytest.fixture(scope="module", params=["motion-small", "motion-sim"])
def model(request):
    model = handcast.load(request.param, device="cpu", detector=False)
    try:
        model.predict(text="pick up the mug")
    except handcast.HandcastError as error:
        unavailable(str(error))
    return model


def test_most_verbs_are_carried_through_and_the_sentence_chooses_them(model, scenes):
    episodes, judges = scenes
    aims = {name: [getattr(episode, name) for episode in episodes] for name in ("point", "destination")}

    def successes(**options):
        futures = model.predict([episode[:1] for episode in episodes], horizon="auto", **aims, **options)
        return np.mean([judge.passes(future[0]) for judge, future in zip(judges, futures, strict=True)])

    assert successes() > 0.7 and successes(text="press the button") < 0.25


def test_its_own_guess_of_the_point_follows_the_sentence_in_simulated_pictures(model):
    episodes = list(handcast.simulate(3, seed=21, actions=["press"], workers=1))
    own, other = (
        np.mean([np.linalg.norm(model.guess_point(episode[:1], text) - episode.point) for episode in episodes])
        for text in (None, "pick up the bottle")
    )
    assert own < 0.15 and own < other - 0.03
    with pytest.raises(handcast.HandcastError, match="needs a picture"):
        model.guess_point(replace(episodes[0][:1], video=None))


def test_a_real_hand_picks_a_thing_up_smoothly_without_refinement(model, real_data):
    past = replace(handcast.read(real_data / "egodex/basic_pick_and_place/0.hdf5")[:1], video=None)
    start, up = past.joints[0, 1, FINGERTIPS].mean(0), past.upward
    ahead = past.T_world_camera[0, :3, 2] - up * (past.T_world_camera[0, :3, 2] @ up)
    point = start + 0.2 * ahead / np.linalg.norm(ahead)
    future = model.predict(past, text="pick up the apple", point=point, hand="right", horizon="auto", refine=False)
    hand, touching = future.joints[0, :, 1], future.contacts[0, :, 1].max(-1) > 0.5
    opening, hold = np.linalg.norm(hand[:, 4] - hand[:, 8], axis=-1), touching.argmax()
    assert np.linalg.norm(hand[:, FINGERTIPS].mean(1) - point, axis=-1).min() < 0.04
    assert hold > 5 and touching[hold:].all() and opening[:hold].max() - opening[-1] > 0.015
    assert (future.T_world_object[0, -1, :3, 3] - point) @ up > 0.08 and future.ends[0] == len(hand) < 90
    assert jerk(future.joints[0], future.valid[0]) < 0.003
