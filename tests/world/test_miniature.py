"""The published architecture, with small encoders."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from factories import full_episode, logged_losses
from torch.testing import assert_close

import handcast
from handcast.evaluation.video_metrics import psnr
from handcast.models.batching import Track
from handcast.models.encoders import WORDS
from handcast.models.miniature.config import MiniatureConfig
from handcast.models.miniature.processor import MiniatureProcessor
from handcast.models.world_base.config import Tower
from handcast.training.presets import RECIPES

TOWER = Tower(24, 2, 32)
TINY = MiniatureConfig(
    encoders=WORDS, size=(16, 32), latent_size=(2, 4), frames=17, layers=1, video=TOWER, action=TOWER
)


def test_the_codec_is_causal_keeps_what_is_smooth_and_loses_nothing_with_every_channel():
    pictures = np.random.default_rng(0).integers(0, 255, (9, 16, 32, 3), np.uint8)
    some, every = (MiniatureProcessor(replace(TINY, latent_channels=count)) for count in (24, 768))
    assert_close(some.encode(pictures)[:, :2], some.encode(pictures[:5]))
    assert (every.decode(every.encode(pictures)) == pictures).all()
    smooth = np.tile(cv2.resize(pictures[0, :1, :2], (32, 16)), (9, 1, 1, 1))
    assert psnr(some.decode(some.encode(smooth)), smooth) > 30


@pytest.mark.parametrize("changes", [{"size": (16, 30)}, {"latent_channels": 769}])
def test_sizes_that_do_not_fit_are_refused(changes):
    with pytest.raises(handcast.HandcastError):
        replace(TINY, **changes)


def test_it_trains_in_the_three_stages_and_does_the_three_tasks(dataset, tmp_path):
    recipe = replace(RECIPES["world-paper-small"], model=TINY, validation_examples=2).with_steps(1)
    recipe = replace(
        recipe, stages=(replace(recipe.stages[0], steps=40, batch=2, learning_rate=0.01), *recipe.stages[1:])
    )
    world, episode = handcast.load(handcast.train(recipe, dataset, tmp_path / "run")), full_episode(0, 17)
    losses = logged_losses(tmp_path / "run", "video")
    assert min(losses[-2:]) < losses[0]
    assert world.film(episode[:1], episode).video.pixels.shape == world.generate(episode[:5]).video.pixels.shape
    dark = replace(episode, video=np.stack(list(episode.video)) // 4)
    assert not np.array_equal(world.recover(episode).joints, world.recover(dark).joints)


def test_actions_are_changes_from_the_last_observed_one_and_come_back():
    track = Track.of(full_episode(0, 17))
    layout = MiniatureProcessor(TINY).layout(track.at(slice(5)), None)
    actions = layout.encode(track)
    assert not actions[4].any() and actions[0].any()
    assert_close(layout.decode(actions, track.valid).joints[1:], track.joints[1:], atol=1e-5, rtol=0, check_dtype=False)
