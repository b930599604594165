import json
from dataclasses import replace

import numpy as np
import pytest
from factories import moving_hands, scripted_lift, write_egodex

import handcast
from handcast.cli import inputs
from handcast.grounding.depth import Scene
from handcast.media.video import VideoFile
from handcast.models.motion.model import MotionModel


@pytest.fixture
def recording(tmp_path):
    return write_egodex(tmp_path / "task" / "0.hdf5", video_frames=50)


def test_predict_writes_the_apis_motion_and_draws_it(cli, recording, tiny_run, tiny_model, tmp_path):
    out = tmp_path / "out"
    code, printed, _ = cli(
        "predict", recording, "push it", "--model", tiny_run, "--at", 1, "--samples", 2, "--out", out
    )
    assert code == 0 and str(out / "motion.npz") in printed
    motion = np.load(out / "motion.npz")
    expected = tiny_model.predict(handcast.read(recording)[:31], text="push it", samples=2)
    np.testing.assert_allclose(motion["joints"], expected.joints, atol=1e-5)
    assert motion["fps"] == 30 and motion["T_world_camera"].shape == (2, 30, 4, 4)
    overlay = VideoFile.open(out / "overlay.mp4")
    assert len(overlay) == 60
    assert (np.ptp(overlay[30], axis=-1) > 40).mean() > 0.01  # Coloured hands over grey frames.

    assert cli("predict", recording, "--model", tiny_run, "--out", out)[0] == 1
    assert cli("predict", recording, "--model", tiny_run, "--out", out, "--overwrite")[0] == 0
    assert cli("predict", out / "motion.npz", "--model", tiny_run, "--out", tmp_path / "onward")[0] == 0


@pytest.mark.parametrize(
    ("words", "horizon", "end", "said"),
    [
        (["a.JPG", "lift it"], "auto", 12, "ends after 0.4 s (12 frames)\n"),
        (["a.jpg", "lift it", "--horizon", 30], 30, 45, "--horizon auto shows it all"),
        (["a.jpg"], None, -1, "no end of the action"),
        (["a.mp4", "lift it"], None, 12, "ends after"),
        (["a.mp4", "--horizon", "auto"], "auto", 12, "ends after"),
    ],
)
def test_a_photo_with_a_sentence_gets_the_whole_action(cli, tiny_run, tmp_path, monkeypatch, words, horizon, end, said):
    asked, lift = {}, replace(scripted_lift(), ends=np.array([end]))
    monkeypatch.setattr(inputs, "open_inputs", lambda *_: ([lift.observed], 0, None))
    monkeypatch.setattr(MotionModel, "predict", lambda _, past, **options: asked.update(options) or lift)
    monkeypatch.setattr("handcast.export.forecast.write_video", lambda path, *_, **__: path.touch())
    code, _, notes = cli("predict", *words, "--model", tiny_run, "--out", tmp_path / "out")
    assert (code, asked["horizon"]) == (0, horizon) and said in notes


def test_a_point_without_depth_is_a_stated_estimate(cli, recording, tiny_run, tiny_model, tmp_path):
    _, _, notes = cli("predict", recording, "--model", tiny_run, "--point", 31.5, 23.5, "--out", tmp_path / "out")
    depth = Scene(handcast.read(recording)).place(np.array([31.5, 23.5])).depth
    assert f"estimated: {depth:.2f} m" in notes
    expected = tiny_model.predict(handcast.read(recording), point=[0, 0, depth])
    np.testing.assert_allclose(np.load(tmp_path / "out/motion.npz")["joints"], expected.joints, atol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda path: path.unlink(), [], "does not exist"),
        (lambda path: path.write_bytes(b""), [], "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), [], "cut short"),
        (lambda path: path.with_suffix(".mp4").write_bytes(b"text"), [], "not a readable video"),
        (lambda path: write_egodex(path, moving_hands() * np.nan), [], "NaN"),
        (lambda path: write_egodex(path, moving_hands() * 1000), [], "millimetres"),
        (str, ["--at", 9], "outside the recording"),
        (str, ["--point", 900, 2], "outside the picture"),
        (str, ["--point", 9], "X Y [DEPTH]"),
        (str, ["--point", 9, 9, 500], "metres"),
        (str, ["--samples", 0], "samples"),
        (str, ["--goal", "nowhere.jpg"], "nowhere.jpg does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(cli, recording, tiny_run, tmp_path, spoil, options, message):
    spoil(recording)
    code, printed, error = cli("predict", recording, "--model", tiny_run, "--out", tmp_path / "a" / "out", *options)
    assert (code, printed, error.count("\n")) == (1, "", 1) and message in error
    assert not (tmp_path / "a").exists()


def test_import_names_a_bad_file_and_keeps_the_rest(cli, recording, tmp_path):
    (tmp_path / "task" / "[red]1.hdf5").write_text("not HDF5")
    code, _, error = cli("import", tmp_path / "task", "--out", tmp_path / "data")
    assert code == 1 and "[red]1.hdf5" in error
    summary = json.loads(cli("inspect", tmp_path / "data", "--json")[1])
    assert (summary["episodes"], summary["frames"], summary["episodes_with"]["video"]) == (1, 50, 1)


def test_inspect_keeps_text_as_text(cli, tmp_path):
    code, printed, _ = cli("inspect", write_egodex(tmp_path / "0.hdf5", llm_description="[b]mug\x1b[2J"))
    assert code == 0 and "[b]mug" in printed and "\x1b" not in printed


def test_train_then_evaluate(cli, dataset, tmp_path):
    assert cli("train", "motion-tiny", "--data", dataset.path, "--out", tmp_path / "run", "--steps", 2)[0] == 0
    options = ["evaluate", tmp_path / "run", "--data", dataset.path, "--seed", 3, "--steps", 2, "--include-trained"]
    report = json.loads(cli(*options, "--json", "--decoder", "flow", "latentact")[1])
    assert [row["name"] for row in report["rows"]][2:] == ["hold still", "constant velocity"]
    assert (report["protocol"]["name"], report["split"], report["seed"]) == ("history", "made-up", 3)
    assert (report["samples"], report["rows"][0]["steps"], report["windows"]) == (5, 2, 16)
    assert "hold still" in cli(*options)[1]


def test_the_bundled_model_on_a_real_recording(cli, real_data, tmp_path):
    path = real_data / "egodex/basic_pick_and_place/0.hdf5"
    assert cli("predict", path, "--at", 1.0, "--samples", 5, "--out", tmp_path)[0] == 0
    motion = np.load(tmp_path / "motion.npz")
    assert motion["valid"].all()
    assert np.linalg.norm(motion["joints"][:, 0] - handcast.read(path).joints[30], axis=-1).mean() < 0.015
