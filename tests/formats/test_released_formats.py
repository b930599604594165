"""Files as each format version wrote them. They are never rewritten: every later release has to open them."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import handcast

VERSIONS = sorted(Path(__file__).parent.glob("v*"))


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_the_data_set_opens_whole_and_the_checkpoint_still_gives_its_forecast(folder):
    (episode,) = handcast.Dataset(folder / "dataset")
    assert (len(episode), episode.text, episode.point_frame) == (3, "pick up the mug", 2)
    assert episode.video[2].shape == (48, 64, 3) and episode.contacts.sum() == 200

    saved = handcast.Prediction.load(folder / "motion.npz")
    assert_allclose(saved.observed.joints[0], episode.joints[-1])
    model = handcast.load(folder / "model.safetensors", device="cpu")
    forecast = model.predict(episode, point=episode.point, horizon=2)
    assert_allclose(forecast.joints, saved.joints, atol=1e-4)
    assert_allclose(forecast.contacts, saved.contacts, atol=1e-2)
