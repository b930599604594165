import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import full_episode, moving_hands, random_transform
from numpy.testing import assert_allclose
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.geometry import is_rigid
from handcast.models.checkpoint import Checkpoint
from handcast.models.inputs.observation import Example
from handcast.training import augmentation
from handcast.training.examples import Examples
from handcast.training.features import Features
from handcast.training.motion import MotionTask
from handcast.training.presets import RECIPES, find_recipe
from handcast.training.recipes import Stage
from handcast.training.sources import hold_out

TINY = RECIPES["motion-tiny"]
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
    one_hand = np.tile([False, True], (50, 1))
    train = Dataset.write(tmp_path / "train", (Episode(moving_hands(seed), one_hand) for seed in range(40)))
    test = Dataset.write(tmp_path / "test", (Episode(moving_hands(seed), one_hand) for seed in range(40, 50)))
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
