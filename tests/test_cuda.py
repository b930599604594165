"""CUDA gives what the CPU gives. These need no download and no video codec.

HANDCAST_TEST_DEVICE=cpu tries the tests themselves, on a machine without a GPU.
"""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from factories import (
    TINY_HANDWORLD,
    TINY_TEXT,
    TINY_VISION,
    full_episode,
    interrupted_training,
    logged_losses,
    saved_encoder,
    tiny_owl,
    tiny_siglip,
)
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file

import handcast
from handcast.grounding.detector import OpenVocabularyDetector
from handcast.models.motion.model import MotionModel
from handcast.training.presets import RECIPES
from handcast.training.recipes import Stage

DEVICE = os.environ.get("HANDCAST_TEST_DEVICE", "cuda")
needs_cuda = pytest.mark.skipif(DEVICE == "cpu" or not torch.cuda.is_available(), reason="it needs a CUDA device")
pytestmark = [] if DEVICE == "cpu" else needs_cuda

ROOT = Path(__file__).parents[1]
PASTS = [full_episode(seed)[:13] for seed in range(10, 13)]
PAST = PASTS[0]
# In float32: metres for joints, and the same for rotations and chances. Sums are taken in another order on CUDA.
TOLERANCE = 5e-4


def episodes():
    return [full_episode(seed) for seed in range(8)]


def brief(recipe):
    stages = tuple(Stage(stage.name, 4, 4, 1e-3, at_once=2) for stage in recipe.stages)
    return replace(recipe, stages=stages, validate_every=2, validation_examples=2)


def on_both(source, **options):
    return [handcast.load(source, device, **options) for device in (DEVICE, "cpu")]


def assert_same(found, expected):
    assert_array_equal(found.valid, expected.valid)
    for name in ("joints", "contacts", "T_world_camera", "wrist_rotations"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=TOLERANCE, equal_nan=False, err_msg=name)


def distance(first, second):
    """The median over the joints, which one sample that takes another code does not move."""
    return np.median(np.linalg.norm(first.joints - second.joints, axis=-1))


def grey_levels(first, second):
    return np.abs(first.video.pixels.astype(float) - second.video.pixels).mean()


@pytest.fixture(autouse=True)
def fresh_accelerator():
    """Accelerate keeps the first precision that it is given."""
    yield
    AcceleratorState._reset_state()


@pytest.fixture(scope="module")
def planner(tmp_path_factory):
    return handcast.train("motion-tiny", episodes(), tmp_path_factory.mktemp("planner") / "run", steps=20)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    recipe = RECIPES["motion-tiny"].as_published().with_stages(["codebook", "indexer", "flow", "diffusion"])
    return handcast.train(recipe, episodes(), tmp_path_factory.mktemp("published") / "run", steps=20)


@pytest.fixture
def recipe(request):
    """A few steps of each kind of model."""
    if request.param == "handworld":
        wan = str(request.getfixturevalue("wan"))
        return brief(replace(RECIPES["world-paper"], model=replace(TINY_HANDWORLD, encoders=wan), start_from=wan))
    return brief(RECIPES["motion-tiny"].as_published() if request.param == "published" else RECIPES[request.param])


@needs_cuda
@pytest.mark.parametrize("run", ["published", "planner"])
def test_the_compiled_runner_follows_float32_and_compiles_twice(request, run):
    from torch._dynamo.utils import counters

    exact = handcast.load(request.getfixturevalue(run), DEVICE, dtype=torch.float32)
    before, fast = exact.predict(PAST), MotionModel(exact.network, dtype=torch.bfloat16)
    torch.compiler.reset()
    counters.clear()
    # The first call warms a CUDA graph up, the second records it, and later ones replay it.
    results = [fast.predict(past) for past in PASTS * 2]
    for past, first, again in zip(PASTS, results, results[3:], strict=False):
        assert_same(first, again)
        assert 0 < distance(again, exact.predict(past)) < 2e-3
    calls = [(PAST, {"point": PAST.point}), (replace(PAST, video=None, text=""), {}), (PAST, {"horizon": 100})]
    calls += [(PAST, {"samples": 5}), (PAST, {"samples": 7, "horizon": 100}), (PAST, {"steps": 2})]
    for past, options in calls:
        assert distance(fast.predict(past, **options), exact.predict(past, **options)) < 5e-3, options
    with ThreadPoolExecutor(1) as pool:
        assert distance(pool.submit(fast.predict, PAST).result(), before) < 2e-3
    assert_array_equal(exact.predict(PAST).joints, before.joints)
    # One graph for a single row, and one for any other number.
    assert (counters["stats"]["unique_graphs"], dict(counters["graph_break"])) == (2, {})
    assert not counters["inductor"]["cudagraph_skips"]


@needs_cuda
@pytest.mark.parametrize("recipe", ["handworld"], indirect=True)
def test_a_launch_with_the_fsdp_config_shards_resumes_and_has_the_plain_loss(recipe, tmp_path):
    (tmp_path / "recipe.json").write_text(json.dumps(asdict(recipe)))
    (tmp_path / "train.py").write_text(
        "from torch.distributed.fsdp import FSDPModule\n"
        "from test_cuda import Loop, train_with_a_break\n"
        "descend = Loop._descend\n"
        "def sharded(loop, model, *rest):\n"
        "    assert isinstance(model, FSDPModule) and loop.accelerator.mixed_precision == 'bf16'\n"
        "    return descend(loop, model, *rest)\n"
        "Loop._descend = sharded\n"
        f"train_with_a_break({str(tmp_path / 'recipe.json')!r}, {str(tmp_path / 'sharded')!r})\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", ROOT / "configs" / "fsdp.yaml"]
    launch += ["--num_processes", "1", "--main_process_ip", "127.0.0.1", "--main_process_port", str(port)]
    paths = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*launch, tmp_path / "train.py"], env=environment, check=True, timeout=300)
    handcast.train(recipe, episodes(), tmp_path / "plain")
    for stage in recipe.stages:
        sharded, plain = (logged_losses(tmp_path / name, stage.name) for name in ("sharded", "plain"))
        assert sharded == pytest.approx(plain, rel=0.05)
    assert np.isfinite(handcast.load(tmp_path / "sharded", "cpu").predict(PAST, steps=1).joints).all()


def test_a_model_on_cuda_is_exported_from_its_file(planner, tmp_path):
    import onnxruntime

    model, bare = handcast.load(planner, DEVICE), replace(PAST, video=None, text="")
    graph = onnxruntime.InferenceSession(handcast.export_to(planner, tmp_path / "motion.onnx"))
    (joints,) = graph.run(["future_joints"], {n: getattr(bare, n) for n in ("joints", "valid", "T_world_camera")})
    assert_allclose(joints, model.predict(bare).joints[0], atol=TOLERANCE)
    if DEVICE != "cpu":
        with pytest.raises(handcast.HandcastError, match="device='cpu'"):
            handcast.export_to(model, tmp_path / "other.onnx")


@pytest.mark.parametrize("decoder", ["planner", "flow", "latentact", "latentactdiff"])
def test_each_decoder_gives_the_cpus_samples_in_batches_and_rollouts(request, decoder):
    """The noise is drawn on the CPU, so a seed means the same on every device."""
    models = on_both(request.getfixturevalue("planner" if decoder == "planner" else "published"), decoder=decoder)
    assert models[0].device.type == DEVICE
    pasts = [PAST, replace(PASTS[1], video=None), replace(PASTS[2], text="")]
    for found, expected in zip(*(model.predict(pasts, samples=3, seed=4) for model in models), strict=True):
        assert_same(found, expected)
    assert_same(*(model.predict(PAST, horizon=70, samples=2, steps=2) for model in models))
    assert_same(*(model.predict(hand="left") for model in models))


def test_points_objects_goals_and_refinements_give_the_cpus_forecast(planner):
    models = on_both(planner)
    for options in (
        {"point": PAST.point},
        {"point": PAST.point, "destination": PAST.point + 0.1, "horizon": 60},
        {"object_points": PAST.object_points},
        {"goal": PAST.video[0][::-1]},
        {"refine": False},
    ):
        assert_same(*(model.predict(PAST, **options) for model in models))
    # The second row of objects is empty throughout a group of rows that are cleared together.
    options = {"object_points": [PAST.object_points, None], "samples": 16}
    for found, expected in zip(*(model.predict(PASTS[:2], **options) for model in models), strict=True):
        assert distance(found, expected) < TOLERANCE


def test_the_bundled_motion_model_gives_the_cpus_forecast():
    # Its encoders would have to be downloaded.
    bare = replace(PAST, video=None, text="")
    assert_same(*(model.predict(bare, point=PAST.point, samples=3) for model in on_both("motion-small")))


def test_live_forecasts_from_joints_as_on_the_cpu(planner):
    streams = [handcast.Live(model, "pick up the mug", fov=80) for model in (planner, handcast.load(planner, "cpu"))]
    assert streams[0].model.device.type == DEVICE
    for frame in zip(PAST.joints, PAST.valid, PAST.T_world_camera, PAST.video, strict=True):
        assert distance(*(stream.push_joints(*frame) for stream in streams)) < TOLERANCE


def test_evaluation_gives_the_cpus_scores(published, tmp_path):
    data = handcast.Dataset.write(tmp_path / "data", [replace(full_episode(s), video=None) for s in range(10, 14)])
    found, expected = (handcast.evaluate(model, data).rows[0] for model in on_both(published))
    assert [found.average_mm, found.best_average_mm] == pytest.approx(
        [expected.average_mm, expected.best_average_mm], abs=1000 * TOLERANCE
    )
    assert found.perplexity == pytest.approx(expected.perplexity, rel=0.05)


def train_with_a_break(recipe, out):
    with interrupted_training():
        handcast.train(recipe, episodes(), out)
    return handcast.train(recipe, episodes(), out, resume=True)


@pytest.mark.parametrize("recipe", ["motion-tiny", "world-tiny"], indirect=True)
def test_a_run_resumes_and_its_model_loads_on_the_cpu(recipe, tmp_path):
    random_state = torch.get_rng_state if DEVICE == "cpu" else torch.cuda.get_rng_state
    before = random_state()
    unbroken = handcast.train(recipe, episodes(), tmp_path / "unbroken")
    assert AcceleratorState().device.type == DEVICE and torch.equal(random_state(), before)
    first, second = load_file(unbroken), load_file(train_with_a_break(recipe, tmp_path / "resumed"))
    # CUDA's sums differ from run to run. A step moves a weight by up to 1e-3, as a lost optimiser would.
    assert torch.cat([(first[name] - second[name]).flatten() for name in first]).abs().mean() < 5e-6
    assert_same(*(model.predict(PAST) for model in on_both(unbroken)))


@pytest.mark.parametrize("recipe", ["motion-tiny", "published", "world-tiny", "handworld"], indirect=True)
def test_mixed_precision_has_nearly_the_loss_of_float32(recipe, tmp_path, monkeypatch):
    handcast.train(recipe, episodes(), tmp_path / "exact")
    AcceleratorState._reset_state()
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    weights = load_file(handcast.train(recipe, episodes(), tmp_path / "short"))
    assert {tensor.dtype for tensor in weights.values()} == {torch.float32}
    for stage in recipe.stages:
        short, exact = (logged_losses(tmp_path / name, stage.name) for name in ("short", "exact"))
        assert short == pytest.approx(exact, rel=0.1) and short != exact, stage.name


def test_the_bundled_world_model_films_and_forecasts_as_on_the_cpu():
    # Its sentence encoder would have to be downloaded.
    episode, models = replace(full_episode(), text=""), on_both("world-small")
    assert_same(*(model.predict(episode[:13], samples=2) for model in models))
    # Convolutions round to TensorFloat-32.
    assert grey_levels(*(model.film(episode[:1], episode[:49]) for model in models)) < 1
    assert grey_levels(*(model.generate(episode[:13], horizon=40) for model in models)) < 1


@pytest.mark.parametrize("recipe", ["handworld"], indirect=True)
def test_handworld_runs_in_float32_in_bfloat16_and_offloaded(recipe, tmp_path):
    path, episode = handcast.train(recipe, episodes(), tmp_path / "run"), full_episode(10)
    exact, expected = (model.generate(PAST, steps=2) for model in on_both(path, dtype=torch.float32))
    assert grey_levels(exact, expected) < 1 and distance(exact.motion, expected.motion) < 5e-3

    dtype = torch.bfloat16 if DEVICE == "cpu" else None
    whole, offloaded = (handcast.load(path, DEVICE, dtype=dtype, offload=offload) for offload in (None, True))
    assert {(p.dtype, p.device.type) for p in whole.weights.network(True).parameters()} == {(torch.bfloat16, DEVICE)}
    assert all(p.is_meta for p in offloaded.weights.network(True).video.blocks.parameters())
    short, streamed = (model.generate(PAST, steps=2) for model in (whole, offloaded))
    assert_same(streamed.motion, short.motion)
    assert 0 < distance(short.motion, exact.motion) < 0.15 * exact.motion.joints.std()
    assert grey_levels(*(model.film(episode[:1], episode[:20], steps=2) for model in (whole, offloaded))) < 0.1


def test_the_detector_finds_the_cpus_boxes(tmp_path):
    torch.manual_seed(0)
    folders = saved_encoder(tiny_owl("OwlViT"), tmp_path / "owl"), saved_encoder(tiny_siglip(), tmp_path / "siglip")
    picture = np.random.default_rng(0).integers(0, 255, (200, 400, 3), np.uint8)
    found, expected = (OpenVocabularyDetector(*folders, device)(picture, "red mug") for device in (DEVICE, "cpu"))
    assert len(found) == len(expected) > 0
    assert_allclose(found[0].box, expected[0].box, atol=0.5)
    assert found[0].score == pytest.approx(expected[0].score, abs=0.02)


def test_the_picture_and_sentence_encoders_give_the_cpus_features(tmp_path):
    import transformers as hf

    from handcast.models.encoders import ImageEncoder, TextEncoder

    torch.manual_seed(0)
    config = hf.CLIPConfig(text_config=TINY_TEXT, vision_config=TINY_VISION, projection_dim=8)
    clip, devices = saved_encoder(hf.CLIPModel(config), tmp_path), (DEVICE, "cpu")
    assert_allclose(*(ImageEncoder(clip, 64, device)([PAST.video[0]]) for device in devices), atol=0.02)
    assert_allclose(*(ImageEncoder(clip, 64, device).embed([PAST.video[0]]) for device in devices), atol=0.02)
    assert_allclose(*(TextEncoder(clip, device)("pick mug") for device in devices), atol=TOLERANCE)
