from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode
from numpy.testing import assert_allclose, assert_array_equal

import handcast
from handcast import HandcastError, graphs
from handcast.models.motion import graph
from handcast.models.motion.model import MotionModel
from handcast.models.motion.network import MotionNetwork
from handcast.training.presets import RECIPES
from handcast.training.processes import drawn_ahead

# Pictures and sentences are read before the graph, in float32, whose rounding does depend on the batch.
PASTS = [replace(full_episode(seed)[:13], video=None, text="") for seed in range(3)]


def test_the_int8_graph_follows_the_network_whatever_the_batch(tiny_run, tiny_model, monkeypatch):
    monkeypatch.setattr(graphs, "_SMALLEST", 32 * 32)
    fast, options = handcast.load(tiny_run, "cpu", dtype=torch.int8), {"point": [0.1, 0.1, 0.5], "samples": 2}
    batch, exact = fast.predict(PASTS, **options), tiny_model.predict(PASTS, **options)
    assert_array_equal(fast.predict(PASTS[1], **options).joints, batch[1].joints)
    errors = [np.linalg.norm(a.joints - b.joints, axis=-1).mean() for a, b in zip(batch, exact, strict=True)]
    assert 1e-6 < np.mean(errors) < 2e-3
    assert_allclose(batch[0].contacts, exact[0].contacts, atol=0.1)
    assert fast.predict(hand="left").valid[0, 0].tolist() == [True, False]

    # The same weights find their graph in the cache, and newly trained ones do not.
    monkeypatch.setattr(graph, "exported", lambda network: 1 / 0)
    again = handcast.load(tiny_run, "cpu", dtype=torch.int8)
    assert_array_equal(again.predict(PASTS[1], **options).joints, batch[1].joints)
    retrained = handcast.load(tiny_run, "cpu", dtype=torch.int8)
    retrained.network.flow.embed_plan.bias.data += 1
    with pytest.raises(ZeroDivisionError):
        retrained.predict()


def test_the_published_decoder_has_an_int8_graph_and_other_refinements_go_around_it(published_run, monkeypatch):
    fast, exact = (handcast.load(published_run, "cpu", dtype=dtype) for dtype in (torch.int8, torch.float32))
    assert_allclose(*(model.predict(PASTS[0], samples=7).joints for model in (fast, exact)), atol=2e-3)
    # So many samples run in batches, but for the last three.
    many = fast.predict(PASTS[0], samples=16 * torch.get_num_threads() + 3).joints
    assert_allclose(many[:7], fast.predict(PASTS[0], samples=7).joints, atol=1e-4)
    assert_allclose(many, exact.predict(PASTS[0], samples=len(many)).joints, atol=2e-3)
    assert_array_equal(*(model.predict(PASTS[0], refine=True).joints for model in (fast, exact)))


def test_a_wide_network_takes_the_graph_by_default(monkeypatch):
    network = MotionNetwork(replace(RECIPES["motion-tiny"].model, width=256), stages := ("codebook", "indexer", "flow"))
    network.trained = stages
    monkeypatch.setattr(graph, "exported", lambda network: 1 / 0)
    assert np.isfinite(MotionModel(network, dtype=torch.float32).predict().joints).all()
    with pytest.raises(ZeroDivisionError):
        MotionModel(network).predict()
    with pytest.raises(HandcastError, match="int8 on a CPU"):
        MotionModel(network, dtype=torch.float16)


def test_batches_drawn_ahead_come_in_order_and_a_fault_keeps_its_message():
    def draw(step):
        if step == 6:
            raise HandcastError("no hands")
        return torch.tensor(step)

    threads, drawn = torch.get_num_threads(), []
    with pytest.raises(HandcastError, match=r"^no hands$"):
        drawn.extend(drawn_ahead(draw, range(3, 9), on_cpu=True))
    assert drawn == [3, 4, 5] and torch.get_num_threads() == threads
