"""The released setting: the authors' files, Wan's encoders and the paper's recipe, at sizes that a test can run."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from factories import TINY_HANDWORLD as CONFIG
from factories import full_episode, random_transform
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import handcast
from handcast import HandcastError
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import bone_lengths
from handcast.hands.template import template
from handcast.models import flow
from handcast.models.batching import Track
from handcast.models.compact.processor import RelativeLayout
from handcast.models.handworld.authors import our_name, released_config
from handcast.models.handworld.config import HandWorldConfig
from handcast.models.handworld.network import HandWorldNetwork
from handcast.models.handworld.processor import HandWorldProcessor, RawLayout, RestingLayout
from handcast.models.handworld.sampler import HandWorldSampler
from handcast.models.world_base.clips import Clips
from handcast.models.world_base.dits import embed_patches
from handcast.models.world_base.sampler import States, sample
from handcast.training.presets import RECIPES


def close(found, expected):
    assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.fixture(scope="module")
def vectors(real_data):
    folder = real_data.parent / "methods" / "handworld-vectors"
    if not folder.is_dir():
        pytest.skip("HANDCAST_TEST_DATA holds no methods/handworld-vectors")
    return folder


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", ["stage2", "stage3"])
def test_every_expected_tensor_is_matched(vectors, stage, offload):
    cases, model = load_file(vectors / "cases.safetensors"), handcast.load(vectors, "cpu", offload=offload)
    config, network = model.config, model.weights.network(filming=stage == "stage2")
    given = {name.removeprefix("input."): tensor for name, tensor in cases.items() if name.startswith("input.")}
    pattern = config.filming if stage == "stage2" else config.forecasting
    clips = Clips(pattern, given["rgb_latents"], given["hand_latents"], given["actions"], given["text"])
    found, hints, states = {}, [], []
    found["video_condition"], found["action_condition"] = network.masked(clips)
    network.condition.register_forward_hook(lambda _, inputs, output: hints.append(output))
    video, action = network(
        network.conditions(clips), given["video_state"], given["action_state"], 1 - given["time"] / 1000
    )
    for branch, by_layer in hints[0]._asdict().items():
        found[f"forward.{branch}_hint_first"], found[f"forward.{branch}_hint_last"] = by_layer.values()
    # Our time runs from noise to data, and the release's the other way.
    found["forward.video_velocity"] = -video

    network.register_forward_pre_hook(lambda _, inputs: states.append(inputs[1:3]))
    noise, guidance = States(given["video_noise"], given["action_noise"]), config.guidance if stage == "stage2" else 1
    found["sample.video"], actions = sample(network, clips, noise, 3, guidance, given["negative_text"])
    found["sample.step1_video_state"], found["sample.step1_action_state"] = states[len(states) // 3]
    if stage == "stage3":
        found["forward.action_velocity"], found["sample.actions"] = -action, actions
        found["guided.video"], found["guided.actions"] = sample(network, clips, noise, 3, 2.5, given["negative_text"])
    assert {f"{stage}.{name}" for name in found} == {name for name in cases if name.startswith(stage)}
    for name, tensor in found.items():
        close(tensor, cases[f"{stage}.{name}"])
    for steps in (3, 50):
        close(1 - flow.shifted(torch.arange(steps) / steps, config.shift), cases[f"schedule.sigmas_{steps}"])


def test_the_real_size_has_the_released_keys_and_parameters(vectors):
    real = json.loads((vectors / "config.json").read_text())["real"]
    shapes = {
        name: tuple(tensor.shape) for name, tensor in HandWorldNetwork.empty(HandWorldConfig()).state_dict().items()
    }
    theirs = {
        re.sub(r"blocks\.0\.", f"blocks.{layer}.", name)
        for name in load_file(vectors / "stage2.safetensors")
        if not re.search(r"blocks\.[1-9]", name)
        for layer in range(1 if "before_proj" in name else 15 if name.startswith("vac") else 30)
    }
    assert len(theirs) == 2948 and {our_name(name) for name in theirs} == set(shapes)
    counts = [
        sum(np.prod(s) for n, s in shapes.items() if n.startswith(part)) for part in ("video", "action", "condition")
    ]
    assert counts == [4_999_787_712, 1_410_567_306, 4_196_513_418]
    inferred = released_config({name: shapes[our_name(name)] for name in theirs}, vectors, HandWorldConfig.encoders)
    assert inferred == HandWorldConfig() and inferred.action.heads == real["action"]["heads"]


def test_the_authors_files_generate_from_pictures_in_bfloat16(vectors, wan, cli, tmp_path):
    episode, options = full_episode(), {"steps": 2, "seed": 3}
    exact = handcast.load(vectors, "cpu", encoders=wan).predict(episode[:13], **options)
    model = handcast.load(vectors, "cpu", encoders=wan, dtype=torch.bfloat16)
    joint = model.generate(episode[:13], **options)
    assert {p.dtype for p in model.weights.network(filming=False).parameters()} == {torch.bfloat16}
    assert joint.video.pixels.shape == (49, 64, 96, 3) and "MANO" in model.caveats()[0]
    assert np.median(np.abs(joint.motion.joints[..., 0, :] - exact.joints[..., 0, :])) < 0.15 * exact.joints.std()
    assert len(model.film(episode[:1], episode[:20], **options).video) == 20
    with pytest.raises(HandcastError, match="stage2 only films"):
        handcast.load(vectors / "stage2.safetensors", encoders=wan).predict(episode[:13])


@pytest.fixture
def hub(vectors, tmp_path, monkeypatch):
    """The names of the files that a repository has, and of those that have been fetched from it."""
    listed, fetched = ["stage2.safetensors", "stage3.safetensors"], []

    def snapshot(name, files, latest=False):
        fetched.extend(shutil.copy(vectors / file, tmp_path) and file for file in files if file in listed)
        return tmp_path

    monkeypatch.setattr("handcast.models.loading.snapshot", snapshot)
    monkeypatch.setattr("handcast.models.loading.files_of", lambda name: listed)
    return listed, fetched


def test_a_hub_model_of_another_size_is_not_taken_for_the_released_one(vectors, wan, hub):
    listed, fetched = hub
    listed.append("config.json")
    model = handcast.load("someone/HandWorld", "cpu", encoders=wan)
    assert model.config == handcast.load(vectors, encoders=wan).config
    model.predict(full_episode()[:13], steps=1)
    assert fetched == ["config.json", "stage3.safetensors"]


def test_from_the_hub_only_the_stage_in_use_is_fetched(vectors, wan, hub, tmp_path, monkeypatch):
    (_, fetched), config = hub, handcast.load(vectors, encoders=wan).config
    # The tiny files stand in for those of the released size, which need no config.json.
    monkeypatch.setattr("handcast.models.world.weights.HandWorldConfig", lambda **_: config)
    model = handcast.load("someone/HandWorld", "cpu", encoders=wan)
    assert fetched == []
    shutil.copy(vectors / "config.json", tmp_path)
    model.predict(full_episode()[:13], steps=1)
    assert fetched == ["stage3.safetensors"]
    assert not torch.equal(*(model.weights.network(filming).action.head.weight for filming in (True, False)))
    assert fetched == ["stage3.safetensors", "stage2.safetensors"]


def test_foreign_or_damaged_files_are_named(vectors, tmp_path):
    tensors = load_file(vectors / "stage3.safetensors")
    save_file(tensors, tmp_path / "stage3.safetensors")
    with pytest.raises(HandcastError, match=r"config\.json"):
        handcast.load(tmp_path)
    (tmp_path / "config.json").write_bytes((vectors / "config.json").read_bytes())
    del tensors["adit.head.bias"]
    save_file(tensors, tmp_path / "stage3.safetensors")
    with pytest.raises(HandcastError, match=r"action\.head\.bias"):
        handcast.load(tmp_path)


def test_without_hints_the_video_dit_is_diffusers_own(wan):
    theirs, ours = WanTransformer3DModel.from_pretrained(wan / "transformer"), HandWorldNetwork(CONFIG).video
    ours.load_state_dict(theirs.state_dict())
    x, text = torch.randn(2, 48, 5, 2, 4), torch.randn(2, 6, 20)
    context = ours.context(ours.condition_embedder.text_embedder(text), None, 5, torch.tensor([0.25, 0.5]))
    times = torch.tensor([[750.0], [500.0]]) * (torch.arange(10) >= 2)
    found = ours.head(ours.blocks(embed_patches(ours.patch_embedding, x), context, {}, False), context)
    close(found, theirs(x, times, text).sample)


def test_prompts_are_cleaned_and_equal_a_masked_padded_pass(wan):
    encoder = HandWorldProcessor(replace(CONFIG, encoders=str(wan), text_length=12))
    rows = encoder.padded(encoder.prompt(" pick\n  &amp;amp; mug "))
    tokenizer, model = encoder._tokenizer, encoder._umt5
    tokens = tokenizer("pick & mug", padding="max_length", max_length=12, return_tensors="pt")
    expected = model(tokens.input_ids, tokens.attention_mask).last_hidden_state * tokens.attention_mask[..., None]
    close(torch.tensor(rows), expected[0].detach())
    assert len(encoder.prompt("")) == 1 and len(encoder.prompt("mug " * 99)) == 12


def test_umt5_gets_its_embeddings_from_a_file_as_wan_publishes_it(wan, tmp_path):
    """It holds them once, as `shared`, and its config says that nothing is tied."""
    folder = shutil.copytree(wan, tmp_path / "wan") / "text_encoder"
    config, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    shared = torch.randn(32, 20, generator=torch.Generator().manual_seed(0))
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    tensors = {name: x.clone() for name, x in tensors.items() if "embed_tokens" not in name} | {"shared.weight": shared}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    encoder = HandWorldProcessor(replace(CONFIG, encoders=str(folder.parent)))
    assert torch.equal(encoder._umt5.encoder.embed_tokens.weight, shared)
    assert not np.allclose(encoder.prompt("pick mug"), encoder.prompt("push box"))


def test_noise_and_cropping_are_as_released():
    video, actions = HandWorldSampler(HandWorldProcessor(CONFIG), None, "cpu")._initial_noise(7)
    for noise in (video, actions):
        assert torch.equal(noise, torch.randn(noise.shape, generator=torch.Generator().manual_seed(7)))
    assert HandWorldProcessor(HandWorldConfig()).crop_box((1080, 1920)) == (24, 0, 1896, 1080)
    assert HandWorldConfig().forecasting == (13, 13)


@pytest.mark.parametrize("layout", [RawLayout, RestingLayout, RelativeLayout])
@pytest.mark.parametrize("seed", range(3))
def test_actions_round_trip_in_any_world(layout, seed):
    episode = full_episode(seed).transformed(random_transform(np.random.default_rng(seed)))
    track, own = Track.of(episode), layout(episode.T_world_camera[12], episode.up if seed else None)
    back = own.decode(own.encode(track), track.valid)
    assert_allclose(back.joints, track.joints, atol=1e-5)
    assert_allclose(back.camera, track.camera, atol=1e-5)


def test_raw_actions_keep_egodexs_world_and_put_hands_in_each_camera():
    episode = replace(full_episode(), up=[0, 1, 0])
    action, camera = (
        RawLayout(episode.T_world_camera[0], episode.up).encode(Track.of(episode))[30],
        episode.T_world_camera[30],
    )
    assert_allclose(action[:12], [*camera[:3, :3].ravel(), *camera[:3, 3]], atol=1e-6)
    assert_allclose(camera @ [*action[75:78], 1], [*episode.joints[30, 1, 0], 1], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_an_unseen_hand_rests_palm_down_beside_the_body(seed):
    episode = replace(full_episode(seed), valid=np.tile([False, True], (50, 1)))
    episode = episode.transformed(random_transform(np.random.default_rng(seed)))
    camera, up = episode.T_world_camera[12], episode.up
    layout = HandWorldProcessor(CONFIG).layout(Track.of(episode[:13]), up)
    left = layout.decode(layout.encode(Track.of(episode)), episode.valid).joints[:, 0]
    assert_allclose(left, left[[0] * 50], atol=1e-5)
    assert_allclose(bone_lengths(left[0]), bone_lengths(template().joints), atol=1e-5)
    offset = left[0, 0] - camera[:3, 3]
    assert offset @ up < -0.3 and offset @ camera[:3, 0] < -0.15 and (left[0, 9] - left[0, 0]) @ camera[:3, 2] > 0.05
    _, pose = hand_model().fit(torch.tensor(np.stack([left, left], 1)).float(), torch.ones(50, 2, dtype=torch.bool))
    assert pose.rotation[0, 0, :, 2].numpy() @ up > 0.9


def test_the_paper_recipe_trains_from_wan_with_cached_latents(wan, tmp_path, monkeypatch):
    paper = RECIPES["world-paper"]
    assert [(s.steps, s.batch, s.learning_rate) for s in paper.stages] == [(20_000, 16, r) for r in (1e-4, 1e-4, 2e-5)]
    stages = tuple(replace(stage, batch=2, steps=3) for stage in paper.stages)
    model = replace(CONFIG, encoders=str(wan))
    recipe = replace(paper, model=model, start_from=str(wan), stages=stages, validation_examples=1)
    data = handcast.Dataset.write(tmp_path / "data", [full_episode(seed, 20) for seed in range(2)])
    first = handcast.train(recipe, data, tmp_path / "a")
    base = load_file(wan / "transformer" / "diffusion_pytorch_model.safetensors")["proj_out.weight"]
    assert 0 < (load_file(first)["video.proj_out.weight"] - base).abs().max() < 1e-3

    with monkeypatch.context() as patch:
        patch.setattr(AutoencoderKLWan, "encode", None)
        plain = handcast.train(replace(recipe, gradient_checkpointing=False), data, tmp_path / "b")
    assert_close(load_file(plain), load_file(first))

    world, episode = handcast.load(first), full_episode(5, 30)
    assert world.generate(episode[:5], horizon=20, steps=1).video.pixels.shape == (25, 32, 64, 3)
    altered = replace(episode, joints=np.concatenate([episode.joints[:5], episode.joints[5:] + 0.1]))
    assert_array_equal(*(world.recover(e, steps=1).joints for e in (episode, altered)))
