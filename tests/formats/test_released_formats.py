"""Files as each format version wrote them. They are never rewritten: every later release has to open them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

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


@pytest.mark.parametrize("folder", VERSIONS[1:], ids=lambda folder: folder.name)
def test_features_open_and_the_world_model_still_gives_its_video(folder):
    (episode,) = handcast.Dataset(folder / "dataset")
    assert episode.image_features.shape == episode.image_features_without_hands.shape == (3, 4)
    assert episode.text_features.sum() == 5 and (episode.contact_points == episode.joints[:, 1, 4]).all()
    made = handcast.load(folder / "world.safetensors", device="cpu").generate(episode, horizon=2, motion_model=None)
    saved = np.load(folder / "generated.npz")
    assert_allclose(made.motion.joints, saved["joints"], atol=1e-4)
    assert_allclose(made.video.pixels.astype(int), saved["video"], atol=2)


@pytest.mark.parametrize("folder", VERSIONS[2:], ids=lambda folder: folder.name)
def test_exported_episodes_open_and_objects_and_diffusion_still_give_their_forecast(folder):
    episode, saved = handcast.read(folder / "episode.npz"), np.load(folder / "baselines.npz")
    assert episode.contacts.sum() == 200 and episode.object_points.shape == (40, 3)
    assert_allclose(handcast.read(folder / "episode.csv").joints, episode.joints, atol=1e-6)
    # The baselines were only smoothed then.
    for decoder, surface, refine in (("flow", episode.object_points, None), ("latentactdiff", None, "smooth")):
        model = handcast.load(folder / "model.safetensors", "cpu", decoder)
        forecast = model.predict(episode, object_points=surface, horizon=2, refine=refine)
        assert_allclose(forecast.joints, saved[decoder], atol=1e-4)


def test_a_version_3_data_set_keeps_its_drops_and_links():
    (episode,) = handcast.Dataset(Path(__file__).parent / "dataset-3")
    assert episode.name == "kept" and episode.video.path.name == "moved.mp4"
    assert_allclose([picture.mean() for picture in episode.video], [12, 16, 20], atol=2)


def test_a_run_that_was_left_unfinished_at_version_3_goes_on_from_its_weights(dataset, tmp_path):
    source = Path(__file__).parent / "v3" / "model.safetensors"
    with safe_open(source, "pt") as file:
        config = json.loads(file.metadata()["handcast"])["config"] | {"seen": {}, "diffusion": False}
    stages = [{"name": name, "steps": 2, "batch": 4} for name in ("codebook", "indexer", "flow")]
    (recipe := tmp_path / "recipe.json").write_text(
        json.dumps({"model": config, "stages": stages, "validation_examples": 4})
    )
    run = handcast.train(recipe, dataset, tmp_path / "run").parent
    shutil.rmtree(run / "shards")
    shutil.copy(recipe, run)
    old = {f"network/{name}": tensor for name, tensor in load_file(source).items()}
    facts = {"kind": "training state", "shards": 0, "stage": 2, "step": 1, "best": 1e9, "version": 3}
    save_file(old, run / "state.safetensors", {"handcast": json.dumps(facts)})

    resumed, released = (handcast.load(x).network for x in (handcast.train(recipe, dataset, run, resume=True), source))
    assert_close(resumed.indexer.state_dict(), released.indexer.state_dict(), atol=0, rtol=0)
    assert 0 < (resumed.flow.embed_plan.weight - released.flow.embed_plan.weight).abs().max() < 1e-3


def test_a_version_4_checkpoint_still_gives_its_forecasts():
    folder = Path(__file__).parent
    (episode,), saved = handcast.Dataset(folder / "v3" / "dataset"), np.load(folder / "checkpoint-4" / "joints.npz")
    for decoder in ("flow", "latentact"):
        model = handcast.load(folder / "checkpoint-4" / "model.safetensors", "cpu", decoder)
        assert_allclose(
            model.predict(episode, point=episode.point, horizon=2, samples=2).joints, saved[decoder], atol=1e-4
        )
