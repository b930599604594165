from dataclasses import replace

import numpy as np
import pytest
from factories import full_episode

import handcast
from handcast import Episode, HandcastError
from handcast.models.motion_base.config import MotionConfig
from handcast.training.examples import Examples
from handcast.training.features import Features
from handcast.training.recipes import Augmentation
from handcast.training.sources import Episodes


def test_confidence_is_checked_sliced_and_stored(tmp_path):
    values = np.random.default_rng(0).random((50, 2), np.float32)
    episode = replace(full_episode(), confidence=values)
    stored = handcast.Dataset.write(tmp_path / "data", [episode[5:9]])[0]
    np.testing.assert_array_equal(stored.confidence, values[5:9])
    handcast.export_to(episode, tmp_path / "episode.npz")
    np.testing.assert_array_equal(handcast.read(tmp_path / "episode.npz").confidence, values)
    with pytest.raises(HandcastError, match="outside 0 to 1"):
        replace(episode, confidence=100 * values)


def test_training_draws_windows_by_their_confidence_and_keeps_the_sets_shares():
    def episode(scale, confidence=None):
        """Its hands' size tells it apart."""
        return Episode(scale * full_episode().joints, confidence=confidence and np.full((50, 2), confidence))

    sets = [episode(0.8, 0.8), episode(1.0, 0.2)], [episode(1.25)]
    parts = [(Episodes(episodes, lambda e: e), np.arange(len(episodes))) for episodes in sets]
    config = MotionConfig(vlm=None)
    joints = Examples(parts, config, Augmentation(), Features(config, 1), False).batch([0], range(400)).future.joints
    sizes = (joints[:, 0, 0, 9] - joints[:, 0, 0, 0]).norm(dim=-1).numpy().round(3)
    assert np.unique(sizes, return_counts=True)[1] / 400 == pytest.approx([0.4, 0.1, 0.5], abs=0.06)
