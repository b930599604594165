import json
import runpy
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import frame_number, full_episode, moving_hands, numbered_frames, random_transform
from numpy.testing import assert_allclose
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.files import cache_folder
from handcast.geometry import is_rigid
from handcast.models.batching import is_present
from handcast.models.checkpoint import Checkpoint
from handcast.models.encoders import TextEncoder, VisionLanguageEncoder
from handcast.models.inputs.observation import Example
from handcast.training import augmentation
from handcast.training.examples import Examples
from handcast.training.features import Features
from handcast.training.motion import MotionTask
from handcast.training.presets import RECIPES, find_recipe
from handcast.training.recipes import Stage
from handcast.training.sources import Episodes, hold_out
from handcast.training.world import WorldTask

TINY = RECIPES["motion-tiny"]
ONE_HAND = np.tile([False, True], (50, 1))
BRIEF = replace(TINY, stages=tuple(Stage(s.name, 4, 4) for s in TINY.stages), validate_every=2, validation_examples=4)


def weights(path):
    return {name: tensor.numpy().tobytes() for name, tensor in load_file(path).items()}


@pytest.fixture(scope="module")
def unbroken(dataset, tmp_path_factory):
    return weights(handcast.train(BRIEF, dataset, tmp_path_factory.mktemp("unbroken") / "run"))


@pytest.mark.parametrize("writes", range(13))
def test_a_run_that_dies_at_any_write_resumes_to_the_same_weights(dataset, unbroken, tmp_path, monkeypatch, writes):
    write, left = Checkpoint.write, iter(range(writes))

    def failing(checkpoint, path):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write(checkpoint, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "write", failing)
        handcast.train(BRIEF, dataset, tmp_path / "run")
    assert weights(handcast.train(BRIEF, dataset, tmp_path / "run", resume=True)) == unbroken


def test_a_run_is_not_overwritten_or_resumed_as_another(dataset, tiny_run, tmp_path):
    before = weights(tiny_run / "model.safetensors")
    other = Dataset.write(tmp_path / "other", dataset[:3])
    for data, options, message in [
        (dataset, {"steps": 30}, "--resume"),
        (dataset, {"steps": 31, "resume": True}, "other recipe"),
        (other, {"steps": 30, "resume": True}, "other data"),
    ]:
        with pytest.raises(HandcastError, match=message):
            handcast.train("motion-tiny", data, tiny_run, **options)
    assert weights(handcast.train(tiny_run / "recipe.json", dataset, tiny_run, resume=True)) == before


def test_the_best_checkpoint_is_kept_and_earlier_stages_stay_frozen(dataset, tmp_path, monkeypatch):
    scores, states = iter([1.0, 2.0] * 4), []

    def validate(task, stage, rows, generator):
        states.append({name: tensor.numpy().tobytes() for name, tensor in task.network.state_dict().items()})
        return {"loss": next(scores)}

    monkeypatch.setattr(MotionTask, "validate", validate)
    final = weights(handcast.train(BRIEF, dataset, tmp_path / "run"))
    assert final == states[6] != states[7]
    assert all(final[name] == value for name, value in states[0].items() if name.startswith("codebook"))


def test_a_nan_loss_stops_with_the_last_good_checkpoint(dataset, tmp_path, monkeypatch):
    forward = MotionTask.forward

    def spoiled(task, stage, batch, generator):
        return {k: v * (torch.nan if stage == "flow" else 1) for k, v in forward(task, stage, batch, generator).items()}

    monkeypatch.setattr(MotionTask, "forward", spoiled)
    with pytest.raises(HandcastError, match="not finite"):
        handcast.train(BRIEF, dataset, tmp_path / "run")
    assert np.isfinite(handcast.load(tmp_path / "run", decoder="latentact").predict().joints).all()


def test_losses_are_logged(tiny_run):
    for stage in TINY.stages:
        log = EventAccumulator(str(tiny_run / "logs" / stage.name)).Reload()
        assert [event.step for event in log.Scalars("train/loss")] == [10, 20, 30]
        assert log.Scalars("validation/loss")


def test_a_model_learns_to_beat_holding_still_and_says_what_it_never_saw(tmp_path):
    train = Dataset.write(tmp_path / "train", (Episode(moving_hands(seed), ONE_HAND) for seed in range(40)))
    test = Dataset.write(tmp_path / "test", (Episode(moving_hands(seed), ONE_HAND) for seed in range(40, 50)))
    model = handcast.load(handcast.train("motion-tiny", train, tmp_path / "run", steps=150))
    learned, still, _ = handcast.evaluate(model, test).rows
    assert learned.average_mm < 0.75 * still.average_mm

    past = full_episode()[:13]
    future = model.predict(past)
    assert not future.contacts.any() and len(model.caveats(past)) == 3
    assert_allclose(future.T_world_camera[0, -1], past.T_world_camera[-1], atol=1e-5)
    with pytest.raises(HandcastError, match="not trained with a point"):
        model.predict(past, point=past.point)


def test_held_out_episodes_share_no_recording_with_the_rest(tmp_path):
    episodes = [Episode(moving_hands(0, 3), name=str(i), labels={"recording": i // 3}) for i in range(30)]
    (_, kept), (_, held) = hold_out(Dataset.write(tmp_path / "d", [*episodes, Episode.without_hands(9)]), 0.2)
    assert (len(kept), len(held)) == (24, 6) and not set(kept // 3) & set(held // 3)


def test_data_without_hands_is_refused_before_a_run_starts(tmp_path):
    with pytest.raises(HandcastError, match="no episode with a hand"):
        handcast.train("motion-tiny", Dataset.write(tmp_path / "d", [Episode.without_hands(9)]), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_row_is_the_same_however_the_batch_is_shared_out(dataset):
    examples = Examples([hold_out(dataset, 0)[0]], TINY.model, TINY.sampling, Features(TINY.model, 15), augment=True)
    whole, odd = examples.batch((1, 2), range(16)), examples.batch((1, 2), range(1, 16, 2))
    assert torch.equal(whole.future.joints[1::2], odd.future.joints)
    assert_allclose(whole.observation.past.camera[:, -1], np.tile(np.eye(4), (16, 1, 1)), atol=1e-5)


def test_augmentations_keep_the_scene_together():
    plain = Example.of(full_episode(0, 43), 12, 30, TINY.model)
    twice = augmentation.mirrored(augmentation.mirrored(plain))
    np.testing.assert_equal((*twice.future, twice.contacts, twice.point), (*plain.future, plain.contacts, plain.point))
    for changed, side in [
        (augmentation.mirrored(plain), 0),
        (augmentation.scaled(plain, 1.2), 1),
        (augmentation.refilmed(plain, random_transform(np.random.default_rng(0))).in_camera(), 1),
    ]:
        assert is_rigid(changed.future.camera).all() and changed.contacts[-1, side].any()
        assert_allclose(changed.point[:3], changed.future.joints[-1, side, 4::4].mean(0), atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_recipe_files_are_read_as_editors_save_them_and_slips_are_named(tiny_run, tmp_path, encoding):
    values, path = json.loads((tiny_run / "recipe.json").read_text()), tmp_path / "mine.json"
    path.write_text(json.dumps(values), encoding)
    assert find_recipe(path) == TINY.with_steps(30)
    values["model"]["widht"] = 3
    path.write_text(json.dumps(values), encoding)
    with pytest.raises(HandcastError, match=r"model\.widht"):
        find_recipe(path)


def test_the_training_camera_knows_nothing_of_the_future():
    """Two takes that part after frame 12 get the same view of what came before."""
    joints, sampling = moving_hands(0, 14), replace(TINY.sampling, head_view=0.5)
    examples = Examples([], TINY.model, sampling, None, augment=True)
    for seed in range(8):
        pasts = []
        for later in (0, 0.3):
            episode = Episode(joints + (np.arange(14) > 12)[:, None, None, None] * later, up=[0, -1, 0])
            example = Example.of(episode, 12, 30, TINY.model)
            pasts.append(examples._augmented(example, episode, "", np.random.default_rng(seed)).observation.past)
        np.testing.assert_equal(*map(tuple, pasts))


@pytest.mark.parametrize("windows", [1, 9])
def test_vlm_states_go_only_with_the_picture_that_they_describe(monkeypatch, windows):
    def describe(encoder, picture, text):
        return np.full((2, 3), 1 + frame_number(picture), np.float16)

    monkeypatch.setattr(VisionLanguageEncoder, "__call__", describe)
    monkeypatch.setattr(VisionLanguageEncoder, "key", "numbers")
    config, episode = replace(TINY.model, vlm="numbers"), replace(full_episode(), video=numbered_frames(50))
    parts = [hold_out(Episodes([episode], lambda episode: episode), 0)[0]]
    sampling = replace(TINY.sampling, vlm_windows=windows, calm=0.3)
    examples = Examples(parts, config, sampling, Features(config, 15), augment=True)
    examples.prepare(vlm_clips=1)
    batch, described = examples.batch((0,), range(96)), set()
    for row in is_present(batch.vlm).nonzero()[:, 0]:
        described.add(frame := int(batch.vlm[row, 0, 0]) - 1)
        assert_allclose(
            batch.future.joints[row], Example.of(episode, frame, 30, config).in_camera().future.joints, atol=1e-6
        )
    assert described == ({0} if windows == 1 else {0, 15, 30})


def test_after_caching_no_encoder_is_kept_or_used_on_the_accelerator(dataset, monkeypatch):
    """The meta device stands in for a GPU: these encoders have no weights to put on it."""
    motion, world, parts = MotionTask(TINY, "meta"), WorldTask(RECIPES["world-tiny"], "meta"), [hold_out(dataset, 0)[0]]
    devices, encode = [], TextEncoder.__call__
    monkeypatch.setattr(
        TextEncoder, "__call__", lambda self, text: devices.append(weakref.ref(self)) or encode(self, text)
    )
    for task, stage in ((motion, "codebook"), (world, "video")):
        monkeypatch.setenv("HANDCAST_CACHE", str(cache_folder() / stage))
        task.prepare(parts, parts)
        assert devices and not any(encoder() for encoder in devices)
        # Every entry is now a miss.
        monkeypatch.setenv("HANDCAST_CACHE", str(cache_folder() / "empty"))
        devices.clear()
        task.batch(stage, (0,), range(8))
        assert {encoder().device for encoder in devices} == {"cpu"}
        devices.clear()


def test_a_run_without_its_shards_says_so(dataset, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("shards"))
    with pytest.raises(HandcastError, match="cannot resume"):
        handcast.train("motion-tiny", dataset, run, steps=30, resume=True)


def test_the_published_method_learns_and_its_codes_and_its_flow_make_the_forecast(tmp_path):
    knockouts = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "knockouts.py"))
    train = Dataset.write(tmp_path / "train", (Episode(moving_hands(seed), ONE_HAND) for seed in range(40)))
    test = Dataset.write(tmp_path / "test", (Episode(moving_hands(seed), ONE_HAND) for seed in range(40, 50)))
    model = handcast.load(handcast.train(TINY.as_published(), train, tmp_path / "run", steps=200))
    rows = knockouts["motion"](model, test)
    assert rows["nothing"].refine == []
    assert 1.25 * rows["nothing"].average_mm < min(rows["codes"].average_mm, rows["flow decoder"].average_mm)
