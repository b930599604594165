from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode
from numpy.testing import assert_array_equal
from torch.testing import assert_close

import handcast
from handcast import HandcastError
from handcast.models.decoders.latentactdiff import LatentDiffusion
from handcast.training.presets import RECIPES


def signal_share(timestep):
    """ᾱ of Nichol and Dhariwal's cosine schedule."""
    cosines = torch.cos((torch.stack([timestep + 1, 0 * timestep]) / 1000 + 0.008) / 1.008 * torch.pi / 2)
    return (cosines[0] / cosines[1]) ** 2


@pytest.mark.parametrize("steps", [1000, 400])
def test_with_the_ideal_network_the_samples_have_the_datas_distribution(monkeypatch, steps):
    mean, spread = 1.5, 0.5

    def ideal(self, x, level, context, hands):
        share = signal_share(level)[:, None, None]
        return mean + share.sqrt() * spread**2 / (share * spread**2 + 1 - share) * (x - share.sqrt() * mean)

    monkeypatch.setattr(LatentDiffusion, "forward", ideal)
    best, *drawn = LatentDiffusion(RECIPES["motion-tiny"].model).sample(torch.zeros(9), None, torch.arange(9), steps)
    assert_close(best, torch.full_like(best, mean), atol=1e-3, rtol=0)
    assert_close(torch.std_mean(torch.stack(drawn)), (torch.tensor(spread), torch.tensor(mean)), atol=0.02, rtol=0)


def test_it_gets_the_budget_of_the_stages_that_it_replaces():
    _, indexer, flow, diffusion = (
        RECIPES["motion-paper-small"].with_stages(["diffusion", "flow", "indexer", "codebook"]).stages
    )
    assert diffusion.steps * diffusion.batch == indexer.steps * indexer.batch + flow.steps * flow.batch


def test_adding_it_leaves_the_reused_stages_as_they_were(tiny_model, tiny_run, tiny_diffusion):
    past = full_episode()[:13]
    assert_array_equal(handcast.load(tiny_diffusion, "cpu").predict(past).joints, tiny_model.predict(past).joints)
    with pytest.raises(HandcastError, match="--stages diffusion"):
        handcast.load(tiny_run, decoder="latentactdiff")


def test_it_needs_no_indexer_but_does_need_a_codebook(dataset, tmp_path):
    with pytest.raises(HandcastError, match="needs a trained codebook"):
        handcast.train("motion-tiny", dataset, tmp_path / "run", stages=["diffusion"])
    run = handcast.train("motion-tiny", dataset, tmp_path / "run", stages=["codebook", "diffusion"], steps=2)
    model = handcast.load(run, decoder="latentactdiff")
    row = handcast.evaluate(model, dataset, "photo", steps=3, include_trained=True).rows[0]
    assert row.name.endswith("(latentactdiff)") and row.steps == 3 and np.isfinite(row.mpjpe_mm)


def test_retraining_a_stage_drops_what_was_built_on_it(dataset, tiny_diffusion, tmp_path):
    def trained(name, data=dataset, **options):
        run = handcast.train("motion-tiny", data, tmp_path / name, steps=1, **options)
        return handcast.load(run, decoder="latentact").network.trained

    assert trained("a", stages=["indexer"], reuse=tiny_diffusion) == ("codebook", "indexer", "diffusion")
    plain = [replace(episode, object_points=None) for episode in dataset]
    assert trained("b", plain, init=tiny_diffusion) == ("codebook", "indexer", "flow", "objects")
