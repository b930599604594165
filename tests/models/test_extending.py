"""A new input, or a new decoder, needs its own code and one line, and nothing else."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from factories import full_episode, random_transform
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils._pytree import tree_leaves

import handcast
from handcast.evaluation.protocols import PROTOCOLS
from handcast.geometry import transform_points
from handcast.models.batching import Track, collate, is_present, masked_mean
from handcast.models.decoders import DECODERS
from handcast.models.decoders.base import Component, Decoder
from handcast.models.inputs import INPUTS
from handcast.models.inputs.base import Input, VectorEncoder
from handcast.models.inputs.encoder import InputEncoder
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.point import homogeneous
from handcast.models.motion_base.layers import Heads, frame_positions

PAST = full_episode()[:13]
# An episode has no such field, so the camera stands in: it looks half a metre ahead.
GAZE = Input(
    "a gaze",
    VectorEncoder,
    read=lambda episode, frame: transform_points(episode.T_world_camera[frame], np.array([[0, 0, 0.5]]))[0],
    to_array=homogeneous,
    geometric=True,
)


def test_one_row_and_many_are_one_pytree():
    past = Track.of(PAST)
    batch = collate([Observation(past, {"text": np.ones(3)}), Observation(past, {"point": homogeneous([0, 0, 0])})])
    assert isinstance(batch, Observation) and [len(leaf) for leaf in tree_leaves(batch)] == [2] * 5
    assert {name: is_present(x).tolist() for name, x in batch.inputs.items()} == {
        "text": [True, False],
        "point": [False, True],
    }


def test_a_new_input_trains_predicts_and_scores_and_older_checkpoints_go_on(dataset, tiny_run, tmp_path, monkeypatch):
    before = handcast.load(tiny_run).predict(PAST).joints
    with pytest.raises(TypeError, match="gaze"):
        handcast.load(tiny_run).predict(PAST, gaze=[0, 0, 1])
    monkeypatch.setitem(INPUTS, "gaze", GAZE)
    assert_array_equal(handcast.load(tiny_run).predict(PAST).joints, before)
    with pytest.raises(handcast.HandcastError, match="not trained with a gaze"):
        handcast.load(tiny_run).predict(PAST, gaze=[0, 0, 1])

    model, gaze = (
        handcast.load(handcast.train("motion-tiny", dataset, tmp_path / "run", steps=3)),
        np.array([0.1, 0, 0.5]),
    )
    without, with_it = model.predict([PAST, PAST], gaze=[None, gaze])
    assert np.abs(with_it.joints - without.joints).max() > 1e-5
    T = random_transform(np.random.default_rng(0))
    moved = model.predict(PAST.transformed(T), gaze=transform_points(T, gaze[None])[0])
    assert_allclose(moved.joints, transform_points(T, with_it.joints), atol=1e-4)
    protocols = (replace(PROTOCOLS["photo"], inputs=inputs) for inputs in (("hands",), ("hands", "gaze")))
    assert len({handcast.evaluate(model, dataset, p, include_trained=True).rows[0].mpjpe_mm for p in protocols}) == 2


class Regressor(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.inputs, self.positions, self.heads = InputEncoder(config), frame_positions(config), Heads(config)

    def forward(self, past, anchor, encoding):
        return self.heads(self.inputs(past, anchor, encoding).mean(1, keepdim=True) + self.positions)


def regression_losses(regressor, batch, target, encoding, generator):
    motion = regressor(batch.observation.past, target.anchor, encoding).motion
    return {"motion": masked_mean((motion - target.motion).abs(), target.weights)}


class Regression(Decoder):
    components: ClassVar = {"regressor": Component(Regressor, regression_losses, (), "regressor")}
    readers = ("regressor",)

    def __call__(self, past, anchor, encodings, hands, noise, steps):
        motion, shape, features = self.regressor(past, anchor, encodings["regressor"])
        return self.space.decode(anchor, motion, shape, anchor.valid), self.regressor.heads.contacts(features)


def test_a_new_decoder_trains_and_scores_from_the_command_line(cli, dataset, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setitem(DECODERS, "regression", Regression)
    options = "--reuse", tiny_run, "--stages", "regressor", "--steps", 2, "--out", tmp_path / "run"
    assert cli("train", "motion-tiny", "--data", dataset.path, *options)[0] == 0
    options = "--protocol", "photo", "--include-trained", "--decoder", "planner", "regression"
    code, table, _ = cli("evaluate", tmp_path / "run", "--data", dataset.path, *options)
    assert code == 0 and "regression" in table and "planner" in table
