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
from factories import TINY_HANDWORLD, interrupted_training, logged_losses
from hypothesis import given, strategies
from safetensors.torch import load_file
from torch.testing import assert_close

import handcast
from handcast import HandcastError
from handcast.models.checkpoint import Checkpoint
from handcast.training.presets import RECIPES
from handcast.training.processes import micro_batches
from handcast.training.recipes import Stage

# Trains each recipe without a break, and with one. Then the same under FSDP, where one run is left broken.
RANK = """
import gc, json, os, sys, torch, handcast
from accelerate.state import AcceleratorState
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor
from handcast.training import loop, world

gc.freeze()
folder, data = sys.argv[1:]
descend, train, rank, log = loop.Loop._descend, loop.Loop._train, os.environ["RANK"], {"built": 0, "validated": []}
initial_weights, validate = world.WorldTask.initial_weights, world.WorldTask.validate

def watched(self, model, optimiser, stage, position, resumed):
    train(self, model, optimiser, stage, position, resumed)
    weights = self.task.network.state_dict()
    log[self.folder.name] = any(isinstance(x, DTensor) for x in weights.values())
    weights = {name: x.full_tensor() if isinstance(x, DTensor) else x for name, x in weights.items()}
    save_file({name: x.contiguous() for name, x in weights.items()}, f"{self.folder}-{position.stage}-rank{rank}")

def broken(self, model, optimiser, stage, position, batches):
    if position[:2] == (2, 3):
        raise KeyboardInterrupt
    return descend(self, model, optimiser, stage, position, batches)

def built(self):
    log["built"] += 1
    return initial_weights(self)

def validated(self, stage, rows, generator):
    log["validated"] += rows
    return validate(self, stage, rows, generator)

def run(recipe, name, breaks=False, resumes=True):
    loop.Loop._descend = broken if breaks else descend
    try:
        handcast.train(f"{folder}/{recipe}.json", data, f"{folder}/{name}", resume=True)
    except KeyboardInterrupt:
        if resumes:
            run(recipe, name)

loop.Loop._train, world.WorldTask.initial_weights, world.WorldTask.validate = watched, built, validated
for name in ("motion", "world"):
    run(name, name)
    run(name, f"{name}-resumed", breaks=True)
os.environ["ACCELERATE_USE_FSDP"] = "true"
run("world", "sharded")
run("world", "sharded-resumed", breaks=True)
run("world", "sharded-broken", breaks=True, resumes=False)
run("world", "alone-broken")
run("uneven", "uneven")
AcceleratorState._reset_state()
os.environ["ACCELERATE_MIXED_PRECISION"] = "bf16"
run("paper", "bfloat16")
with open(f"{folder}/log{rank}.json", "w") as file:
    json.dump(log, file)
"""


def brief(name, batch=4, at_once=2):
    recipe = RECIPES[f"{name}-tiny"]
    stages = tuple(Stage(stage.name, 4, batch, 1e-3, at_once=at_once) for stage in recipe.stages)
    return replace(recipe, stages=stages, validate_every=2, validation_examples=4)


RUNS = {"motion": brief("motion"), "world": brief("world")}
UNEVEN = brief("world", batch=3, at_once=1).with_steps(1)


def paper(wan):
    """`world-paper`, at a size that a test can run."""
    recipe, stages = RECIPES["world-paper"], brief("world", batch=2, at_once=1).with_steps(2).stages
    model = replace(TINY_HANDWORLD, encoders=str(wan))
    return replace(recipe, model=model, start_from=str(wan), stages=stages, validation_examples=1)


@pytest.fixture(scope="module")
def two_ranks(dataset, wan, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the loopback interface is named for Linux")
    folder = tmp_path_factory.mktemp("ranks")
    for name, recipe in (RUNS | {"uneven": UNEVEN, "paper": paper(wan)}).items():
        (folder / f"{name}.json").write_text(json.dumps(asdict(recipe)))

    with interrupted_training():
        handcast.train(RUNS["world"], dataset, folder / "alone-broken")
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


@pytest.mark.parametrize("name", [*RUNS, "sharded"])
def test_both_ranks_have_the_same_weights_and_codebooks_and_resume_to_them(two_ranks, name):
    for stage in range(3):
        assert_close(*(load_file(two_ranks / f"{name}-{stage}-rank{rank}") for rank in (0, 1)), atol=0, rtol=0)
    unbroken = load_file(two_ranks / f"{name}-2-rank0")
    assert_close(load_file(two_ranks / f"{name}-resumed-2-rank1"), unbroken, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("name", "recipe", "tolerance"),
    [("motion", RUNS["motion"], 0.1), ("world", RUNS["world"], 1e-3), ("uneven", UNEVEN, 1e-3)],
    ids=["motion", "world", "uneven"],
)
def test_two_processes_have_the_loss_of_one(two_ranks, dataset, tmp_path, name, recipe, tolerance):
    """One process updates the codebook after each group of rows, and two after both, so that loss is only close."""
    handcast.train(recipe, dataset, tmp_path / name)
    for stage in recipe.stages:
        one, two = (logged_losses(folder / name, stage.name) for folder in (tmp_path, two_ranks))
        assert two[-1] == pytest.approx(one[-1], rel=tolerance)


def test_a_sharded_run_resumes_on_another_number_of_processes(two_ranks, dataset):
    assert {path.suffix for path in (two_ranks / "sharded-broken" / "shards").glob("*/*")} == {".safetensors"}
    handcast.train(RUNS["world"], dataset, two_ranks / "sharded-broken", resume=True)
    unbroken = load_file(two_ranks / "world" / "model.safetensors")
    # A step moves a weight by up to 1e-3, and a lost optimiser would show as most of that.
    for name in ("sharded", "sharded-broken", "alone-broken"):
        weights = load_file(two_ranks / name / "model.safetensors")
        assert torch.cat([(weights[key] - unbroken[key]).flatten() for key in unbroken]).abs().mean() < 2e-6, name


def test_the_paper_recipe_trains_sharded_in_bfloat16(two_ranks, dataset, wan, tmp_path):
    handcast.train(paper(wan), dataset, tmp_path / "exact")
    for stage in ("video", "action", "joint"):
        short, exact = logged_losses(two_ranks / "bfloat16", stage), logged_losses(tmp_path / "exact", stage)
        assert short == pytest.approx(exact, rel=0.02) and short != pytest.approx(exact, rel=1e-6)
    assert {x.dtype for x in load_file(two_ranks / "bfloat16" / "model.safetensors").values()} == {torch.float32}


def test_one_process_builds_the_weights_and_each_validates_its_share(two_ranks):
    first, second = (json.loads((two_ranks / f"log{rank}.json").read_text()) for rank in (0, 1))
    assert first["sharded"] and first["bfloat16"] and not first["world"]
    assert first["built"] > 0 == second["built"]
    assert first["validated"][:4] == [0, 1, 0, 1] and second["validated"][:4] == [2, 3, 2, 3]


@given(strategies.integers(1, 40), strategies.integers(1, 9), strategies.integers(1, 9))
def test_every_process_makes_as_many_passes_and_each_row_is_taken_once(rows, size, processes):
    shares = [micro_batches(rows, size, rank, processes) for rank in range(processes)]
    assert len({len(groups) for groups in shares}) == 1
    assert [row for groups in shares for group in groups for row in group] == list(range(rows))
    assert max(len(group) for groups in shares for group in groups) <= size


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
