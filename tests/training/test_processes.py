"""Two CPU processes on loopback, and fine-tuning."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import handcast
from handcast import HandcastError
from handcast.models.checkpoint import Checkpoint
from handcast.training.recipes import RECIPES, Stage

# Trains each recipe without a break, with one, and with one while its state is kept as FSDP's and DeepSpeed's is.
RANK = """
import sys, torch, handcast
from safetensors.torch import save_file
from handcast.training import loop, state

folder, data = sys.argv[1:]
descend, train = loop.Loop._descend, loop.Loop._train

def watched(self, index, stage, resumed):
    train(self, index, stage, resumed)
    save_file(self.task.network.state_dict(), f"{self.folder}-{index}-rank{self.accelerator.process_index}")

def broken(self, model, optimiser, stage, position, batches):
    if position[:2] == (2, 3):
        raise KeyboardInterrupt
    return descend(self, model, optimiser, stage, position, batches)

loop.Loop._train = watched
for name in ("motion", "world"):
    handcast.train(f"{folder}/{name}.json", data, f"{folder}/{name}")
    for way in ("resumed", "sharded"):
        loop.is_sharded = state.is_sharded = lambda accelerator: way == "sharded"
        loop.Loop._descend = broken
        try:
            handcast.train(f"{folder}/{name}.json", data, f"{folder}/{name}-{way}")
        except KeyboardInterrupt:
            loop.Loop._descend = descend
        handcast.train(f"{folder}/{name}.json", data, f"{folder}/{name}-{way}", resume=True)
    loop.is_sharded = state.is_sharded = lambda accelerator: False
"""


def brief(name, at_once):
    recipe = RECIPES[f"{name}-tiny"]
    stages = tuple(Stage(stage.name, 4, 4, 1e-3, at_once=at_once) for stage in recipe.stages)
    return replace(recipe, stages=stages, validate_every=2, validation_examples=4)


RUNS = {"motion": brief("motion", 2), "world": brief("world", 2)}


@pytest.fixture(scope="module")
def two_ranks(dataset, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the loopback interface is named for Linux")
    folder = tmp_path_factory.mktemp("ranks")
    for name, recipe in RUNS.items():
        (folder / f"{name}.json").write_text(json.dumps(asdict(recipe)))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "ACCELERATE_USE_CPU": "1",
    }
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, folder, dataset.path],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_both_ranks_have_the_same_weights_and_codebooks_and_resume_to_them(two_ranks, name):
    for stage in range(3):
        assert_close(*(load_file(two_ranks / f"{name}-{stage}-rank{rank}") for rank in (0, 1)), atol=0, rtol=0)
    unbroken = load_file(two_ranks / f"{name}-2-rank0")
    for way in ("resumed", "sharded"):
        assert_close(load_file(two_ranks / f"{name}-{way}-2-rank1"), unbroken, atol=1e-6, rtol=0)
    assert len(list((two_ranks / f"{name}-sharded" / "shards").iterdir())) == 2


@pytest.mark.parametrize(("name", "tolerance"), [("motion", 0.1), ("world", 1e-3)])
def test_two_processes_have_the_loss_of_one(two_ranks, dataset, tmp_path, name, tolerance):
    """One process updates the codebook after each group of rows, and two after both, so that loss is only close."""
    handcast.train(RUNS[name], dataset, tmp_path / name)
    for stage in RUNS[name].stages:
        one, two = (
            EventAccumulator(str(f / name / "logs" / stage.name)).Reload().Scalars("train/loss")
            for f in (tmp_path, two_ranks)
        )
        assert two[-1].value == pytest.approx(one[-1].value, rel=tolerance)


def test_the_launch_configs_are_valid():
    kinds = {
        path.stem: load_config_from_file(str(path)).distributed_type
        for path in (Path(__file__).parents[2] / "configs").iterdir()
    }
    assert kinds == {"ddp": "MULTI_GPU", "fsdp": "FSDP", "zero2": "DEEPSPEED"}


@pytest.mark.parametrize(("kind", "run"), [("motion", "tiny_run"), ("world", "tiny_world")])
def test_fine_tuning_starts_from_a_checkpoint_and_keeps_its_sizes_and_terms(request, dataset, tmp_path, kind, run):
    source = Checkpoint.read(request.getfixturevalue(run) / "model.safetensors", f"{kind} model")
    replace(source, facts=source.facts | {"notice": "For research."}).write(start := tmp_path / "start.safetensors")
    recipe = replace(RECIPES[f"{kind}-small"], stages=RUNS[kind].stages, validation_examples=4)
    tuned = Checkpoint.read(handcast.train(recipe, dataset, tmp_path / "run", init=start), f"{kind} model")
    assert (tuned.facts["config"], tuned.facts["notice"]) == (source.facts["config"], "For research.")
    changes = torch.stack(
        [(tuned.tensors[k] - v).abs().max() for k, v in source.tensors.items() if "quantiser" not in k]
    )
    assert 0 < changes.max() < 0.01
    with pytest.raises(HandcastError, match="--init"):
        handcast.train(recipe, dataset, tmp_path / "run", init=request.getfixturevalue(run), resume=True)
    with pytest.raises(HandcastError, match="model"):
        handcast.train("world-tiny" if kind == "motion" else "motion-tiny", dataset, tmp_path / "other", init=start)
