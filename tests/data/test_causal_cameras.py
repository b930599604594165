"""A tracker's causal path and lost steps, through everything that takes an episode."""

from dataclasses import replace

import numpy as np
import pytest
from factories import full_episode, random_transform
from numpy.testing import assert_allclose, assert_array_equal

import handcast
from handcast.geometry import invert
from handcast.grounding.up import likely_ups
from handcast.models.batching import Track
from handcast.models.inputs.observation import Example
from handcast.models.motion_base.config import MotionConfig

CAUSAL = full_episode(0)
_DRIFTED = CAUSAL.transformed(random_transform(np.random.default_rng(0)))
TRACKED = replace(
    full_episode(2),
    video=CAUSAL.video,
    causal_joints=_DRIFTED.joints,
    causal_T_world_camera=_DRIFTED.T_world_camera,
    camera_lost=np.arange(50) == 21,
)


@pytest.mark.parametrize(("now", "fps"), [(4, 30), (20, 30), (30, 22)])
def test_training_observes_the_causal_path_joined_to_the_smoothed_future(now, fps):
    config = MotionConfig()
    example = Example.of(TRACKED, now, fps, config)
    assert_array_equal(example.observation.past.camera[-1], TRACKED.T_world_camera[now])
    seen, wanted = (e.in_camera().observation.past for e in (example, Example.of(CAUSAL, now, fps, config)))
    assert_allclose(seen.joints[seen.valid], wanted.joints[wanted.valid], atol=1e-5)
    assert_allclose(seen.camera, wanted.camera, atol=1e-5)


def test_a_forecast_starts_from_the_causal_past_and_is_saved_in_the_first_version(tiny_model, tmp_path):
    future, plain = (tiny_model.predict(episode[:22], horizon=2) for episode in (TRACKED, CAUSAL))
    moved = plain[0].transformed(TRACKED.T_world_camera[21] @ invert(CAUSAL.T_world_camera[21]))
    assert_allclose(future[0].joints, moved.joints, atol=1e-4)
    assert not future[0].camera_translation_known
    future.save(tmp_path / "motion.npz")
    assert not {"observed_camera_lost", "observed_causal_T_world_camera"} & set(np.load(tmp_path / "motion.npz"))


def test_the_camera_is_not_learned_past_a_lost_step():
    def known(episode, now):
        return Example.of(episode, now, 30, MotionConfig()).camera_known.sum(0).tolist()

    assert (known(TRACKED, 15), known(TRACKED, 20), known(TRACKED, 21)) == ([5, 5], [0, 0], [28, 28])
    assert known(replace(TRACKED, camera_translation_known=False), 15) == [0, 5]
    assert np.flatnonzero(TRACKED.camera_known_from(-1)[:, 0]).tolist() == list(range(21, 50))


def test_a_lost_step_survives_slicing_and_resampling():
    def lost(episode):
        return np.flatnonzero(episode.camera_lost).tolist()

    assert (lost(TRACKED[10:]), lost(TRACKED[22:]), lost(TRACKED[::4])) == ([11], [], [6])
    assert (lost(TRACKED.around(0, range(16), 10)), lost(TRACKED.around(20, range(9), 60))) == ([7], [1, 2])


def test_both_are_stored_and_move_with_the_world(tmp_path):
    episode, T = replace(TRACKED, video=None), random_transform(np.random.default_rng(1))
    handcast.export_to(episode, tmp_path / "episode.npz")
    for stored in (handcast.Dataset.write(tmp_path / "data", [episode])[0], handcast.read(tmp_path / "episode.npz")):
        assert_array_equal(stored.camera_lost, episode.camera_lost)
        for found, wanted in zip(Track.of(stored.transformed(T), True), Track.of(episode, True).moved(T), strict=True):
            assert_allclose(found, wanted, atol=1e-5)
    with pytest.raises(handcast.HandcastError, match="causal_T_world_camera is not a rotation"):
        replace(episode, causal_T_world_camera=2 * episode.T_world_camera)


def test_grounding_does_not_take_a_trackers_up_for_certain():
    def count(episode):
        return len(likely_ups(episode, np.zeros((0, 21, 3)), None, episode.intrinsics).weights)

    assert count(TRACKED) == 1 < count(replace(TRACKED, labels={"up": "model-labelled"}))
