import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers
from factories import full_episode, random_transform, word_tokenizer
from numpy.testing import assert_allclose
from PIL import Image

import handcast
from handcast.export.onnx import OUTPUTS
from handcast.models.inputs import INPUTS
from handcast.models.motion_base.noise import Noise
from handcast.training.presets import RECIPES

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_forecast.py"
PAST = full_episode(3)[:13].transformed(random_transform(np.random.default_rng(0)))
HANDS = {"joints": PAST.joints, "valid": PAST.valid, "T_world_camera": PAST.T_world_camera}


@pytest.fixture(scope="module", params=["planner", "published"])
def exported(request, tmp_path_factory, dataset):
    folder, recipe = tmp_path_factory.mktemp("onnx"), RECIPES["motion-tiny"]
    if request.param == "published":
        recipe = replace(recipe, model=recipe.as_published().model)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.BertModel(transformers.BertConfig(vocab_size=16, **sizes)).save_pretrained(folder / "text")
    word_tokenizer().save_pretrained(folder / "text")
    recipe = replace(recipe, model=replace(recipe.model, text_encoder=str(folder / "text")))
    model = handcast.load(handcast.train(recipe, dataset, folder / "run", steps=8), "cpu")
    return model, handcast.export_to(model, folder / "onnx", "onnx")


def test_the_graph_gives_the_apis_forecast_from_any_of_its_inputs(exported):
    model, folder = exported
    import onnxruntime  # After handcast, which turns its telemetry off.

    graph, bare = onnxruntime.InferenceSession(folder / "motion.onnx"), replace(PAST, video=None, text="")
    inputs, noise = (
        model.observe(PAST, PAST.text, goal=PAST.video[0][::-1]).inputs,
        Noise.of(model.config, 3, (5, 0), 1),
    )
    seen = {name: array.astype(np.float32) for name, array in inputs.items()}
    names = "sample", "hand_noise", "plan_noise", "code_noise", "flow_noise"
    chance = {name: values[2].numpy() for name, values in zip(names, noise, strict=False)}
    surface = INPUTS["object_points"].to_array(PAST.object_points)
    cases = [
        ({"hand": np.array(0)}, model.predict(hand="left")),
        (HANDS | {"point": np.append(PAST.point, np.float32(1))}, model.predict(bare, point=PAST.point)),
        (HANDS | {"object_points": surface}, model.predict(bare, object_points=PAST.object_points)),
        (HANDS | seen | chance, model.predict(PAST, goal=PAST.video[0][::-1], samples=3, seed=5)),
    ]
    for inputs, expected in cases:
        for name, found in zip(OUTPUTS, graph.run(OUTPUTS, inputs), strict=True):
            assert_allclose(found, getattr(expected, name.removeprefix("future_"))[-1], atol=2e-4, err_msg=name)
    assert str(Path(handcast.__file__).parent).encode() not in (folder / "motion.onnx").read_bytes()


def test_the_example_gives_the_apis_forecast_without_torch(exported, tmp_path):
    model, folder = exported
    Image.fromarray(PAST.video[-1]).save(tmp_path / "photo.png")
    np.savez(tmp_path / "hands.npz", **HANDS)
    (tmp_path / "torch.py").write_text("raise ImportError")
    (tmp_path / "example.py").write_bytes(EXAMPLE.read_bytes())
    options = ["photo.png", "push mug box", "--fov", "80", "--hands", "hands.npz", "--out", "future.npz"]
    subprocess.run([sys.executable, "example.py", folder, *options], cwd=tmp_path, check=True)
    expected = model.predict(PAST, text="push mug box")
    assert_allclose(np.load(tmp_path / "future.npz")["joints"], expected.joints[0], atol=1e-4)
