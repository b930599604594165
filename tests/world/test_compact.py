"""The small world models, through training, the API and the command line."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode, random_devices, random_transform, scripted_lift, write_egodex
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

import handcast
from handcast import Episode, HandcastError
from handcast.hands.skeleton import bone_lengths
from handcast.media.video import VideoFile
from handcast.models.compact.config import CompactConfig
from handcast.models.compact.processor import CompactProcessor
from handcast.models.handworld.config import HandWorldConfig
from handcast.models.handworld.network import HandWorldNetwork
from handcast.models.world_base.clips import Clips
from handcast.models.world_base.config import ConditionMask, Tower
from handcast.models.world_base.dits import VideoDiT
from handcast.models.world_base.sampler import States, sample, seeded_noise
from handcast.training.loop import Loop
from handcast.training.presets import RECIPES
from handcast.training.sources import Episodes, hold_out
from handcast.training.world import WorldTask
from handcast.training.world_examples import WorldExamples

TINY = RECIPES["world-tiny"]
# That of released checkpoints.
COMPACT = replace(TINY, model=CompactConfig(**vars(TINY.model) | {"architecture": "compact"}, painter_width=8))
EPISODE = full_episode(3, 100)


@pytest.fixture(scope="module")
def world(tiny_world):
    return handcast.load(tiny_world, "cpu")


def prepared(episodes, recipe=COMPACT):
    task, parts = WorldTask(recipe, "cpu"), [hold_out(episodes, 0)[0]]
    task.prepare(parts, parts)
    task.network = task.blank()
    task.network.load_state_dict(task.initial_weights(), assign=True)
    return task


@pytest.fixture(scope="module")
def task(dataset):
    return prepared(dataset)


def test_pixels_round_trip_and_the_codec_is_causal():
    pictures = np.random.default_rng(0).integers(0, 256, (9, 8, 8, 3), np.uint8)
    latents = CompactProcessor(TINY.model).encode(pictures)
    assert_array_equal(CompactProcessor(TINY.model).decode(latents), pictures)
    assert torch.equal(CompactProcessor(TINY.model).encode(pictures[:5]), latents[:, :2])


@pytest.mark.parametrize(
    ("recipe", "video", "joint"),
    [(COMPACT, {"video", "painter"}, {"painter", "history"}), (TINY, {"video"}, {"video", "action", "history"})],
)
def test_each_stage_moves_its_own_weights_and_no_others(dataset, tmp_path, monkeypatch, recipe, video, joint):
    changes, train = {}, Loop._train

    def watched(loop, model, optimiser, stage, *rest):
        before = {name: tensor.clone() for name, tensor in loop.task.network.state_dict().items()}
        train(loop, model, optimiser, stage, *rest)
        after = loop.task.network.state_dict()
        changes[stage.name] = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}

    monkeypatch.setattr(Loop, "_train", watched)
    handcast.train(recipe, dataset, tmp_path / "run", steps=6)
    assert changes == {
        "video": {"condition", *video},
        "action": {"action", "condition", "history"},
        "joint": {"condition", *joint},
    }


def test_an_interrupted_run_resumes_to_the_same_weights(dataset, tiny_world, tmp_path, monkeypatch):
    descend = Loop._descend

    def interrupted(loop, model, optimiser, stage, position, batches):
        if (stage.name, position.step) == ("joint", 3):
            raise KeyboardInterrupt
        return descend(loop, model, optimiser, stage, position, batches)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_descend", interrupted)
        handcast.train(TINY, dataset, tmp_path / "run", steps=6)
    with pytest.raises(HandcastError, match="joint stage is not trained"):
        handcast.load(tmp_path / "run")
    resumed = handcast.train(tmp_path / "run" / "recipe.json", dataset, tmp_path / "run", resume=True)
    assert_close(load_file(resumed), load_file(tiny_world / "model.safetensors"), atol=0, rtol=0)


def test_only_the_last_stage_mixes_tasks_and_hides_a_fifth_of_the_tokens(task):
    drawn = {
        stage: [task.batch(stage, (0, step), range(4))[0].clips for step in range(20)]
        for stage in ("video", "action", "joint")
    }
    patterns = {stage: {clips.mask for clips in batches} for stage, batches in drawn.items()}
    assert patterns == {"video": {(1, 49)}, "action": {(49, 13)}, "joint": {(1, 49), (49, 13), (13, 13)}}
    assert not any(
        clips.hidden_frames.any() or clips.hidden_patches.any() for clips in drawn["video"] + drawn["action"]
    )
    assert np.mean([clips.hidden_frames.float().mean() for clips in drawn["joint"]]) == pytest.approx(0.2, abs=0.04)


def test_a_hidden_action_hides_its_hand_render(task):
    clips = task.held_out.problem(task.network.config.filming, (0,), range(1), 0).clips
    hidden = clips._replace(hidden_frames=torch.arange(13)[None] == 2)
    (video, actions), (plain_video, plain_actions) = (task.network.masked(c) for c in (hidden, clips))
    assert (video != plain_video).flatten(3).any(-1).any(1)[0].nonzero().tolist() == [[2]]
    assert (actions != plain_actions).any(-1)[0].nonzero()[:, 0].tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("pictures", [13, 49])
def test_unobserved_frames_and_their_hand_renders_cannot_change_a_forecast(task, released, pictures):
    clips = task.held_out.problem(ConditionMask(49, 49), (0,), range(1), 0).clips
    network, clips = task.network.eval(), clips._replace(mask=ConditionMask(pictures, 13), extras=torch.ones(1, 49, 2))
    if released:
        tower = Tower(12, 2, 8)
        sizes = {"size": (512, 768), "latent_size": (32, 48), "latent_channels": 12, "patch": 16, "text_width": 128}
        network = HandWorldNetwork(HandWorldConfig(layers=1, hint_layers=(0,), video=tower, action=tower, **sizes))

    def forecast(first_changed, *fields):
        changed = Clips(**{name: x.clone() if torch.is_tensor(x) else x for name, x in clips._asdict().items()})
        for name in fields:
            tensor = getattr(changed, name)
            (tensor[:, 4 * first_changed - 3 :] if name == "actions" else tensor[:, :, first_changed:]).normal_()
        noise = States(seeded_noise(0, 12, 13, 32, 48) if released else None, seeded_noise(0, 49, 138))
        return sample(network, changed, noise, 2).actions[:, 13:]

    assert torch.equal(forecast(4), forecast(4, "hands", "actions", *["rgb"] * (pictures == 13)))
    assert not any(torch.equal(forecast(4), forecast(3, name)) for name in ("rgb", "hands", "actions"))


@pytest.mark.parametrize("mask", [(1, 49), (13, 49), (13, 13), (49, 13)])
def test_training_observes_the_history_that_sampling_does(mask):
    """A tracker's causal hands, in the conditions, the renders and the state alike; and smoothed ones after them."""
    smoothed, mask = EPISODE[:31], ConditionMask(*mask)
    causal = replace(smoothed, joints=smoothed.joints + 0.03)
    tracked, with_causal, with_smoothed = (
        prepared(Episodes([episode], lambda e: e)).held_out.problem(mask, (0,), range(1), 0)
        for episode in (replace(smoothed, causal_joints=causal.joints), causal, smoothed)
    )
    past = mask.now + 1
    for part, split in ((lambda p: p.actions[0], past), (lambda p: p.clips.hands[0].transpose(0, 1), (past + 3) // 4)):
        assert not torch.equal(part(with_causal)[:split], part(with_smoothed)[:split])
        assert torch.equal(part(tracked)[:split], part(with_causal)[:split])
        assert torch.equal(part(tracked)[split:], part(with_smoothed)[split:])
    assert torch.equal(tracked.clips.actions, tracked.actions[:, : mask.actions])


@pytest.mark.parametrize("tracked", [False, True])
def test_causal_renders_are_prepared_only_for_causal_joints(monkeypatch, tracked):
    asked, latents = [], CompactProcessor.cached_latents
    monkeypatch.setattr(CompactProcessor, "cached_latents", lambda *given: asked.append(given[1]) or latents(*given))
    episode = replace(EPISODE[:31], causal_joints=EPISODE.joints[:31] + 0.03 if tracked else None)
    parts = [hold_out(Episodes([episode], lambda e: e), 0)[0]]
    WorldExamples(parts, CompactProcessor(TINY.model), TINY.sampling, False).prepare()
    assert len(asked) == len(set(asked)) == 2 + tracked


def test_noise_is_made_on_the_device_of_its_generator(task):
    for stage in ("video", "action"):
        with random_devices() as devices:
            task.forward(stage, task.batch(stage, (0,), range(1)), torch.Generator())
        assert devices and None not in devices


def test_hints_are_computed_once_and_actions_need_no_video_dit(world, monkeypatch):
    calls = []
    hook = world.weights.network(filming=True).condition.register_forward_hook(lambda *_: calls.append(1))
    world.film(EPISODE[:1], EPISODE[:49], steps=3)
    monkeypatch.setattr(VideoDiT, "head", None)
    world.predict(EPISODE[:13], steps=3, samples=2)
    hook.remove()
    assert len(calls) == 2


def test_a_joint_forecast_films_the_motion_that_it_gives(world):
    made, alone = world.generate(EPISODE[:20], horizon=80), world.predict(EPISODE[:20], horizon=80, samples=3)
    assert (len(made.video), made.observed_frames) == (93, 13)
    assert_array_equal(made.video.pixels[:13], list(EPISODE.video[7:20]))
    assert_allclose(made.motion.joints[0], alone.joints[0], atol=1e-5)
    assert not np.allclose(alone.joints[1], alone.joints[2], atol=1e-6)
    assert_allclose(bone_lengths(alone.joints[1, -1]), bone_lengths(EPISODE.joints[0]), atol=1e-4)


def test_results_do_not_depend_on_the_world_frame(world):
    T = random_transform(np.random.default_rng(0))
    moved = EPISODE.transformed(T)
    assert_allclose(
        world.predict(moved[:13])[0].joints, world.predict(EPISODE[:13])[0].transformed(T).joints, atol=1e-4
    )
    own, foreign = (world.film(EPISODE[:1], motion[:30]) for motion in (EPISODE, moved))
    assert np.abs(own.video.pixels.astype(int) - foreign.video.pixels).mean() < 0.1
    assert_allclose(foreign.motion.joints[0], EPISODE.joints[1:30], atol=1e-5)


def test_an_untrained_painter_moves_the_picture_with_the_camera(task):
    episode = next(handcast.simulate(1, seed=3))
    task = prepared(Episodes([episode[:49]], WorldTask(TINY, "cpu").slimmed))
    problem = task.held_out.problem(TINY.model.filming, (0,), range(4), 0)
    made = sample(task.network, problem.clips, States(torch.randn_like(problem.video), None), 1).video
    still = problem.video[:, :, :1]
    assert (made - problem.video).square().mean() < 0.7 * (still - problem.video).square().mean()


def test_a_forecast_observes_causal_joints_and_recovering_sees_no_later_hands(world):
    tracked = replace(EPISODE, joints=EPISODE.joints + 0.05, causal_joints=EPISODE.joints)
    assert_array_equal(world.predict(tracked[:13]).joints, world.predict(EPISODE[:13]).joints)
    blind = replace(EPISODE, valid=(np.arange(100) < 13)[:, None].repeat(2, 1))
    recovered = world.recover(blind)
    assert recovered.joints.shape == (1, 87, 2, 21, 3)
    assert_array_equal(recovered.joints, world.recover(EPISODE).joints)


def test_generate_covers_every_mode(cli, tiny_world, tiny_run, tmp_path):
    recording = write_egodex(tmp_path / "task" / "0.hdf5", video_frames=50)

    def generate(name, source, *options):
        arguments = "--model", tiny_world, "--motion-model", tiny_run, "--out", tmp_path / name
        code, _, notes = cli("generate", source, *arguments, *options)
        assert code == 0, notes
        video = tmp_path / name / "video.mp4"
        return len(VideoFile.open(video)) if video.exists() else 0, np.load(tmp_path / name / "motion.npz")["joints"]

    frames, joint = generate("joint", recording, "--at", 0.5)
    assert (frames, joint.shape[1]) == (49, 36)
    frames, alone = generate("alone", recording, "--at", 0.5, "--no-video")
    assert frames == 0 and np.allclose(alone, joint, atol=1e-5)
    frames, followed = generate("own", recording, "--motion", recording)
    assert frames == 50 and np.allclose(followed[0], handcast.read(recording).joints[1:], atol=1e-5)
    frames, again = generate("again", tmp_path / "joint" / "motion.npz")
    assert frames == 37 and np.allclose(again, joint, atol=1e-5)
    assert generate("recovered", recording, "--recover")[1].shape[1] == 37
    frames, proposed = generate("chained", recording, "--at", 0, "--horizon", 60)
    assert frames == 61
    cameras = np.load(tmp_path / "chained" / "motion.npz")["T_world_camera"]
    assert np.allclose(cameras, handcast.read(recording).T_world_camera[0], atol=1e-5)
    assert_allclose(
        proposed, handcast.load(tiny_run).predict(handcast.read(recording)[:1], horizon=60).joints, atol=1e-5
    )


def test_a_filmed_motion_keeps_its_end_and_its_thing_and_a_whole_action_is_the_motion_models(world, tiny_model):
    lift, past = scripted_lift(), full_episode()[:13]
    filmed = world.film(lift.observed, lift, horizon=8, steps=1).motion
    assert filmed.ends.tolist() == [12]
    assert_allclose(filmed[0].object_at(7), lift[0].object_at(7), atol=1e-6)
    whole = world.generate(past, horizon="auto", motion_model=tiny_model, steps=1).motion
    assert_allclose(whole.joints, tiny_model.predict(past, horizon="auto").joints, atol=1e-5)
    with pytest.raises(HandcastError, match="give a motion_model"):
        world.generate(past, horizon="auto", motion_model=None)


def test_a_photo_keeps_its_shape(cli, tiny_world, dataset, tmp_path, monkeypatch):
    from handcast.tracking import mediapipe

    class NoHands:
        def __init__(self, networks): ...

        def search(self, *_):
            return []

    monkeypatch.setattr(mediapipe, "MediaPipeDetector", NoHands)
    Image.new("RGB", (300, 400), "grey").save(tmp_path / "tall.png")
    assert (
        cli(
            "generate", tmp_path / "tall.png", "--motion", dataset.path, "--model", tiny_world, "--out", tmp_path / "o"
        )[0]
        == 0
    )
    assert VideoFile.open(tmp_path / "o" / "video.mp4").size == (400, 300)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--steps", 0], "steps"),
        (["--horizon", 0], "horizon"),
        (["--motion", "nowhere.npz"], "nowhere.npz does not exist"),
        (["--motion", "x.npz", "--no-video"], "leave one out"),
        (["--recover", "--at", 1.65], "no frame follows"),
        (["--model", "motion-small"], "handcast predict"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(cli, tiny_world, tmp_path, options, message):
    recording = write_egodex(tmp_path / "task" / "0.hdf5", video_frames=50)
    code, _, error = cli("generate", recording, "--model", tiny_world, "--out", tmp_path / "out", *options)
    assert code == 1 and message in error and error.count("\n") == 1 and not (tmp_path / "out").exists()


def test_video_needs_pictures_and_motion_does_not(world, tmp_path):
    bare = Episode(EPISODE.joints)
    assert world.predict(bare[:13]).valid.all()
    with pytest.raises(HandcastError, match="needs pictures"):
        world.generate(bare[:13])
    with pytest.raises(HandcastError, match="both video and hands"):
        handcast.train(TINY, [bare], tmp_path / "run")


def test_evaluate_sweeps_steps_and_k_beside_the_still_baseline(cli, tiny_world, dataset, tmp_path):
    data = handcast.Dataset.write(tmp_path / "data", dataset[:2])
    encoders = "--frame-encoder", "builtin/pixels", "--hand-encoder", "builtin/pixels", "--include-trained"
    options = "--protocol", "joint", "--steps", 1, 2, "--samples", 1, 3, "--json"
    report = json.loads(cli("evaluate", tiny_world, "--data", data.path, *encoders, *options)[1])
    assert [(row["steps"], row["samples"]) for row in report["rows"][:4]] == [(1, 1), (1, 3), (2, 1), (2, 3)]
    assert report["rows"][3]["best_average_mm"] <= report["rows"][2]["best_average_mm"]
    video = report["video"]
    assert [row["name"] for row in video["rows"][2:]] == ["still, sharp", "still, best blur"]
    # These made-up videos do not move, so the sharp still is all but perfect.
    assert video["blur"] == 0 and video["rows"][2]["psnr"] > 35 and video["hand_encoder"] == "builtin/pixels"
    code, table, _ = cli("evaluate", tiny_world, "--data", data.path, *encoders)
    assert code == 0 and "PSNR" in table and "average distance" not in table
    assert handcast.evaluate(tiny_world, data, "recover", samples=1, include_trained=True).rows[0].average_mm > 0
    with pytest.raises(HandcastError, match="is for world models"):
        handcast.evaluate("motion-small", data, "film")
