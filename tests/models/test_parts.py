from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode, random_devices
from torch.testing import assert_close

import handcast
from handcast import HandcastError
from handcast.models.batching import Track, collate
from handcast.models.checkpoint import Checkpoint
from handcast.models.coherenthand.indexer import covering_keys
from handcast.models.coherenthand.quantiser import ResidualQuantiser, perplexity
from handcast.models.inputs import INPUTS
from handcast.models.inputs.encoder import HandEncoder
from handcast.models.inputs.observation import Example
from handcast.models.inputs.pictures import picture_inputs
from handcast.models.motion.network import MotionNetwork, components_of
from handcast.models.motion_base.config import DataSpec, MotionConfig
from handcast.models.motion_base.trajectory import STATE, unpack
from handcast.training.presets import RECIPES

DATA = DataSpec({"point": 4, "text": 6, "image": 69}, vlm_width=7, contacts=True, camera_motion=True)
CONFIG = replace(RECIPES["motion-tiny"].model, data=DATA)
PUBLISHED = replace(RECIPES["motion-tiny"].as_published().model, data=DATA)
STAGES = list(components_of(CONFIG))


def example(seed, episode=None):
    rng, episode = np.random.default_rng(seed), episode or full_episode(seed)
    plain = Example.of(episode, 12, 30, CONFIG)
    inputs = {"text": rng.normal(size=6), "point": plain.point}
    inputs["object_points"] = INPUTS["object_points"].to_array(episode.object_points)
    for name in ("image", "goal"):
        inputs |= picture_inputs(name, rng.normal(size=(17, 69)), episode.intrinsics, (48, 64), CONFIG)
    observation = plain.observation._replace(inputs=inputs)
    return plain._replace(observation=observation, vlm=rng.normal(size=(3 + seed, 7))).in_camera()


@pytest.fixture(params=[CONFIG, PUBLISHED], ids=["planner", "published"])
def network(request):
    torch.manual_seed(0)
    network, batch = MotionNetwork(request.param, STAGES), collate([example(seed) for seed in range(8)])
    network.space.measure(batch.observation.past, batch.future, batch.camera_known)
    network.losses("codebook", batch, torch.Generator())
    return network.eval()


def losses(network, stage, examples):
    return network.losses(stage, collate(examples), torch.Generator().manual_seed(0))


def test_normalising_and_decoding_gives_the_joints_back(network):
    batch, space = collate([example(0), example(1)]), network.space
    target = space.target(batch.observation.past, batch.future, batch.camera_known)
    state, shape, _ = space.decode(target.anchor, target.motion, target.shape, target.anchor.valid)
    pose, camera = unpack(state)
    assert_close(space.hand.joints(shape[:, None], pose), batch.future.joints, atol=1e-4, rtol=0)
    assert_close(camera, batch.future.camera, atol=1e-4, rtol=0)


def test_a_state_of_zeros_is_still_a_pose():
    assert_close(unpack(torch.zeros(STATE))[0].rotation, torch.eye(3).expand(2, 3, 3))


@pytest.mark.parametrize("stage", STAGES)
def test_every_weight_of_a_stage_is_reached_by_its_losses(network, stage):
    network.requires_grad_(False)[stage].requires_grad_(True)
    sum(losses(network, stage, [example(seed) for seed in range(4)]).values()).backward()
    for name, weight in network.named_parameters():
        assert (weight.grad is not None) == name.startswith(stage), name


@pytest.mark.parametrize("stage", STAGES)
def test_noise_is_made_on_the_device_of_its_generator(network, stage):
    with random_devices() as devices:
        losses(network.train(), stage, [example(seed) for seed in range(4)])
    assert set(devices) == (set() if stage == "actor" else {torch.device("cpu")})  # The actor draws no noise.


def test_the_codebook_has_all_its_losses(network):
    found = losses(network, "codebook", [example(0), example(1)])
    assert set(found) == {"pose", "shape", "camera", "commitment", "contacts", "contact centroid"}
    assert all(value > 0 for value in found.values())


@pytest.mark.parametrize("stage", STAGES)
def test_what_is_masked_cannot_change_a_loss(network, stage):
    plain = example(0, replace(full_episode(0), valid=np.tile([False, True], (50, 1)), camera_translation_known=False))
    joints, camera, contacts = plain.future.joints.copy(), plain.future.camera.copy(), plain.contacts.copy()
    joints[:, 0], camera[:, :3, 3], contacts[:, 0] = 5, 5, True
    spoiled = plain._replace(future=Track(joints, plain.future.valid, camera), contacts=contacts)
    assert_close(losses(network, stage, [spoiled] * 4), losses(network, stage, [plain] * 4))


def test_examples_without_contacts_add_no_contact_loss(network):
    bare = example(1)._replace(has_contacts=False, contacts=None)
    assert "contacts" not in losses(network, "codebook", [bare])
    assert_close(*(losses(network, "codebook", [example(0), *more])["contacts"] for more in ([], [bare])))


def test_the_vlm_guides_the_encoder_and_its_padding_does_not(network):
    def commitment(vlm):
        return losses(network, "codebook", [example(0)._replace(vlm=vlm)])["commitment"]

    states = example(0).vlm
    assert_close(commitment(np.pad(states, ((0, 9), (0, 0)))), commitment(states))
    assert commitment(states) != commitment(None) and commitment(states) != commitment(-states)


def test_the_baseline_decoder_heeds_the_order_of_its_codes(network):
    latents, (past, _) = torch.randn(1, 30, CONFIG.width), (observation := collate([example(0).observation]))
    given = past, network.space.anchor(past), network.codebook.inputs.read(observation)
    forward, backward = (network.codebook.decode(x, *given).motion for x in (latents, latents.flip(1)))
    assert not torch.allclose(forward, backward) and not torch.allclose(forward, backward.flip(1))


def test_the_history_of_a_lost_hand_is_relative_to_where_it_was_last_seen(network):
    """So losing a still hand changes none of the offsets, and nothing but the flags."""
    episode, encoder, features = full_episode(), HandEncoder(PUBLISHED), []
    encoder.shared.register_forward_pre_hook(lambda _, given: features.append(given[0][..., : 13 * 37]))
    still = Track.of(episode).at(np.zeros(13, int))
    valid = still.valid & (np.arange(13) < 10)[:, None]
    past = collate([still, Track(still.joints * valid[..., None, None], valid, still.camera)])
    encoder(past, network.space.anchor(past), torch.zeros(2, 4))
    seen, lost = features[0].unflatten(-1, (13, 37))
    assert_close(lost[..., :-1], seen[..., :-1])
    assert torch.equal(lost[..., -1].T.bool(), past.valid[1])


def test_each_level_lowers_the_error_and_codes_come_back_to_life():
    generator, quantiser = torch.manual_seed(0), ResidualQuantiser(3, 16, 4)
    known = torch.ones(8, 30, dtype=torch.bool)
    for centre in [0] * 20 + [100] * 400:
        quantiser(centre + 5 * torch.randn(8, 30, 4), known, generator)
    x = 100 + 5 * torch.randn(8, 30, 4)
    latents, codes, _ = quantiser.eval()(x, known, generator)
    assert_close(quantiser.lookup(codes), latents)
    partial = quantiser.vectors[torch.arange(3), codes].cumsum(-2)
    errors = (partial - x[:, :, None]).norm(dim=-1).mean((0, 1))
    assert errors[0] > errors[1] > errors[2]
    assert perplexity(codes.flatten(0, 1)).min() > 10


def test_the_paper_recipe_is_the_published_method_at_the_papers_sizes():
    recipe = RECIPES["motion-paper"]
    config, stages = recipe.model, [stage.name for stage in recipe.stages]
    assert config == MotionConfig() and recipe == recipe.as_published() and stages == ["codebook", "indexer", "flow"]
    network = MotionNetwork(replace(config, data=DATA), stages)
    assert not config.refine and not {"Pointer", "PlanningIndexer"} & {type(m).__name__ for m in network.modules()}
    assert network.codebook.quantiser.vectors.shape == (6, 512, 512)
    assert network.codebook.guidance.resampler.latents.shape == (30, 512)
    assert [block.attention.num_heads for block in network.flow.blocks] == [4] * 4
    assert sum(losses(network, "flow", [example(0)] * 4).values()).isfinite()


def test_the_first_keys_cover_the_futures_that_the_mean_misses():
    """Likely codes come in near pairs, and the likeliest four would take both of two."""
    vectors = torch.tensor([[5, 0], [5.1, 0], [-5, 0], [-5.1, 0], [0, 5], [0, -5], [0, 0], [40, 40]])
    chances = torch.tensor([[0.16, 0.15, 0.16, 0.15, 0.1, 0.1, 0.18, 0]])
    assert set(covering_keys(chances, vectors)[0].tolist()) == {0, 2, 4, 5}


def test_a_model_has_the_papers_flow_decoder_or_the_planner(tiny_run, published_run, capsys):
    assert handcast.load(tiny_run, decoder="flow").decoder == "planner" and "in place of" in capsys.readouterr().err
    assert handcast.load(published_run).decoder == "flow"
    for decoder, message in (("planner", "without the planner"), ("flo", "flow, latentact")):
        with pytest.raises(HandcastError, match=message):
            handcast.load(published_run, decoder=decoder)


def test_a_checkpoint_needs_no_other_file(tiny_run, tiny_model, tmp_path):
    (tmp_path / "copy.safetensors").write_bytes((tiny_run / "model.safetensors").read_bytes())
    past = full_episode()[:13]
    assert (handcast.load(tmp_path / "copy.safetensors").predict(past).joints == tiny_model.predict(past).joints).all()


def test_unusable_models_are_named(tiny_run, tiny_model, tmp_path, monkeypatch):
    good = Checkpoint(tiny_model.network.state_dict(), tiny_model.network.facts())
    (tmp_path / "cut").write_bytes((tiny_run / "model.safetensors").read_bytes()[:-9])
    Checkpoint(good.tensors, good.facts | {"trained": ["codebook"]}).write(tmp_path / "early")
    Checkpoint({}, good.facts).write(tmp_path / "hollow")
    others = {name: tensor for name, tensor in good.tensors.items() if not name.startswith("objects.")}
    Checkpoint(others, good.facts).write(tmp_path / "lacking")
    with monkeypatch.context() as patch:
        patch.setattr("handcast.models.checkpoint.VERSION", 99)
        good.write(tmp_path / "newer")
    for path, message in [
        (tmp_path / "cut", "cut short"),
        (tmp_path / "early", "--resume"),
        (tmp_path / "hollow", "do not fit"),
        (tmp_path / "lacking", "do not fit"),
        (tmp_path / "newer", "upgrade handcast"),
        (tmp_path / "nowhere", "motion-small"),
        (tiny_run / "state.safetensors", "not a handcast motion model"),
    ]:
        with pytest.raises(HandcastError, match=message):
            handcast.load(path)


def test_a_hub_id_is_downloaded(tiny_run, monkeypatch):
    monkeypatch.setattr("handcast.models.loading.snapshot", lambda name, files, latest: {"a-lab/hands": tiny_run}[name])
    assert handcast.load("a-lab/hands").name == "a-lab/hands"
