from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode
from torch.testing import assert_close

import handcast
from handcast import HandcastError
from handcast.models.batching import Track
from handcast.models.checkpoint import Checkpoint
from handcast.models.motion.batches import Batch, Example, Query, View
from handcast.models.motion.config import MotionConfig, Seen
from handcast.models.motion.network import BUILDS_ON, MotionNetwork
from handcast.models.motion.objectives import OBJECTIVES
from handcast.models.motion.objects import thinned
from handcast.models.motion.quantiser import ResidualQuantiser, perplexity
from handcast.models.motion.trajectory import STATE, unpack
from handcast.training.recipes import RECIPES

SEEN = Seen(
    text_width=6, image_width=69, vlm_width=7, point=True, contacts=True, camera_motion=True, object_points=True
)
CONFIG = replace(RECIPES["motion-tiny"].model, seen=SEEN, smoothing=0, diffusion=True)


def example(seed, episode=None):
    rng, episode = np.random.default_rng(seed), episode or full_episode(seed)
    view = View(rng.normal(size=(17, 69)), episode.intrinsics, (48, 64))
    query = Query(
        Track.observed(episode, 12, 30, CONFIG.history),
        rng.normal(size=6),
        view,
        view,
        episode.point,
        thinned(episode.object_points),
    )
    return replace(Example.of(query, episode, 12, 30, CONFIG), vlm=rng.normal(size=(3 + seed, 7))).in_camera()


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = MotionNetwork(CONFIG)
    batch = Batch.of([example(seed) for seed in range(8)])
    network.space.measure(batch)
    OBJECTIVES["codebook"](network, batch, torch.Generator())
    return network.eval()


def losses(network, stage, examples):
    return OBJECTIVES[stage](network, Batch.of(examples), torch.Generator().manual_seed(0))


def test_normalising_and_decoding_gives_the_joints_back(network):
    batch, space = Batch.of([example(0), example(1)]), network.space
    anchor = space.anchor(batch.observation.past)
    target = space.target(anchor, batch)
    state, shape = space.decode(anchor, target.motion, target.shape, anchor.seen)
    pose, camera = unpack(state)
    assert_close(space.hand.joints(shape[:, None], pose), batch.future.joints, atol=1e-4, rtol=0)
    assert_close(camera, batch.future.camera, atol=1e-4, rtol=0)


def test_a_state_of_zeros_is_still_a_pose():
    assert_close(unpack(torch.zeros(STATE))[0].rotation, torch.eye(3).expand(2, 3, 3))


@pytest.mark.parametrize("stage", BUILDS_ON)
def test_every_weight_of_a_stage_is_reached_by_its_losses(network, stage):
    # This one learns through the others, which training freezes.
    network.requires_grad_(stage != "objects").objects.requires_grad_(True)
    sum(losses(network, stage, [example(seed) for seed in range(4)]).values()).backward()
    for name, weight in network.named_parameters():
        assert (weight.grad is not None) == name.startswith(stage), name


def test_the_codebook_has_all_its_losses(network):
    found = losses(network, "codebook", [example(0), example(1)])
    assert set(found) == {"pose", "shape", "camera", "commitment", "contacts", "contact centroid"}
    assert all(value > 0 for value in found.values())


@pytest.mark.parametrize("stage", BUILDS_ON)
def test_what_is_masked_cannot_change_a_loss(network, stage):
    plain = example(0, replace(full_episode(0), valid=np.tile([False, True], (50, 1)), camera_translation_known=False))
    joints, camera, contacts = plain.future.joints.copy(), plain.future.camera.copy(), plain.contacts.copy()
    joints[:, 0], camera[:, :3, 3], contacts[:, 0] = 5, 5, True
    spoiled = replace(plain, future=Track(joints, plain.future.valid, camera), contacts=contacts)
    assert_close(losses(network, stage, [spoiled] * 4), losses(network, stage, [plain] * 4))


def test_examples_without_contacts_add_no_contact_loss(network):
    bare = replace(example(1), contacts=None)
    assert "contacts" not in losses(network, "codebook", [bare])
    assert_close(*(losses(network, "codebook", [example(0), *more])["contacts"] for more in ([], [bare])))


def test_the_vlm_guides_the_encoder_and_its_padding_does_not(network):
    def commitment(vlm):
        return losses(network, "codebook", [replace(example(0), vlm=vlm)])["commitment"]

    states = example(0).vlm
    assert_close(commitment(np.pad(states, ((0, 9), (0, 0)))), commitment(states))
    assert commitment(states) != commitment(None) and commitment(states) != commitment(-states)


def test_the_baseline_decoder_heeds_the_order_of_its_codes(network):
    latents, context = torch.randn(1, 30, CONFIG.width), torch.randn(1, 9, CONFIG.width)
    forward, backward = (network.codebook.decode(x, context).motion for x in (latents, latents.flip(1)))
    assert not torch.allclose(forward, backward) and not torch.allclose(forward, backward.flip(1))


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


def test_the_paper_recipe_has_the_papers_sizes():
    config = RECIPES["motion-paper"].model
    assert config == MotionConfig(pointer=True, compress_motion=True, steer=True, flow_patch=3, smoothing=100)
    network = MotionNetwork(replace(config, seen=Seen(512, 768, 3584, True, True, True)))
    assert network.codebook.quantiser.vectors.shape == (6, 512, 512)
    assert network.codebook.guidance.resampler.latents.shape == (30, 512)
    assert [block.attention.num_heads for block in network.flow.blocks] == [4] * 4
    assert sum(losses(MotionNetwork(replace(config, seen=SEEN)), "flow", [example(0)] * 4).values()).isfinite()


def test_a_checkpoint_needs_no_other_file(tiny_run, tiny_model, tmp_path):
    (tmp_path / "copy.safetensors").write_bytes((tiny_run / "model.safetensors").read_bytes())
    past = full_episode()[:13]
    assert (handcast.load(tmp_path / "copy.safetensors").predict(past).joints == tiny_model.predict(past).joints).all()


def test_unusable_models_are_named(tiny_run, tiny_model, tmp_path, monkeypatch):
    good = tiny_model.network.checkpoint()
    (tmp_path / "cut").write_bytes((tiny_run / "model.safetensors").read_bytes()[:-9])
    Checkpoint(good.tensors, good.facts | {"trained": ["codebook"]}).write(tmp_path / "early")
    Checkpoint({}, good.facts).write(tmp_path / "hollow")
    with monkeypatch.context() as patch:
        patch.setattr("handcast.models.checkpoint.VERSION", 99)
        good.write(tmp_path / "newer")
    for path, message in [
        (tmp_path / "cut", "cut short"),
        (tmp_path / "early", "--resume"),
        (tmp_path / "hollow", "do not fit"),
        (tmp_path / "newer", "upgrade handcast"),
        (tmp_path / "nowhere", "motion-small"),
        (tiny_run / "state.safetensors", "not a handcast motion model"),
    ]:
        with pytest.raises(HandcastError, match=message):
            handcast.load(path)


def test_a_hub_id_is_downloaded(tiny_run, monkeypatch):
    monkeypatch.setattr("handcast.models.loading.snapshot", lambda name, files, latest: {"a-lab/hands": tiny_run}[name])
    assert handcast.load("a-lab/hands").name == "a-lab/hands"
