"""No command destroys what it reads, or what another wrote."""

import shutil
from pathlib import Path

import pytest
from factories import full_episode, numbered_frames, write_egodex

import handcast
from handcast import Dataset, HandcastError
from handcast.files import atomic, atomic_outputs
from handcast.media.video import VideoFile, write_video


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def take(tmp_path, monkeypatch, tiny_model):
    """A recording whose video has the name of one of our outputs, beside a forecast."""
    monkeypatch.chdir(tmp_path)
    write_egodex(Path("take/video.hdf5"), video_frames=50)
    Dataset.write("data", [full_episode(), handcast.read("take/video.hdf5")])
    tiny_model.predict(full_episode()).save("forecast/motion.npz")
    Path("alias.npz").symlink_to("forecast/motion.npz")
    handcast.export_to("forecast", "hands.csv")
    return tmp_path


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]])
@pytest.mark.parametrize(
    "command",
    [
        "generate take/video.mp4 --out take",
        "generate take/video.hdf5 --out take",
        "generate data --out take",
        "generate take/video.hdf5 --motion forecast --out forecast",
        "predict forecast --out forecast",
        "predict alias.npz --out take/../forecast",
        "predict take/video.hdf5 --object forecast/motion.npz --out forecast",
        "export forecast --out forecast/motion.npz",
        "export forecast --out alias.npz",
        "export hands.csv --out hands.csv",
    ],
)
def test_an_input_is_never_replaced(cli, take, command, overwrite):
    before = contents(take)
    code, _, error = cli(*command.split(), *overwrite)
    assert code == 1 and "one of the inputs" in error and "--overwrite" not in error and contents(take) == before


def test_a_result_is_replaced_whole_and_stays_readable_beside_other_files(cli, take, tiny_run, tiny_world):
    def run(command, model, *options):
        code, _, notes = cli(command, "take/video.hdf5", "--model", model, "--out", "out", "--overwrite", *options)
        assert code == 0, notes
        return {path.name for path in Path("out").iterdir()}

    assert run("predict", tiny_run, "--samples", 2) == {"motion.npz", "overlay.mp4", "hands.glb"}
    added = {handcast.export_to("out", f"out/mine.{suffix}").name for suffix in ("csv", "npz")}
    added.add(Path(shutil.copy("take/video.hdf5", "out/0.hdf5")).name)
    assert '"samples": 2' in cli("inspect", "out", "--json")[1]
    assert run("generate", tiny_world) == {"motion.npz", "video.mp4"} | added
    assert run("generate", tiny_world, "--no-video") == {"motion.npz"} | added
    write_video("out/video.mp4", numbered_frames(3), 30)  # The user's own footage is not a stale result.
    assert "video.mp4" in run("predict", tiny_run)


def test_a_report_without_a_plot_takes_the_old_plot_away(cli, dataset, tiny_world, tmp_path):
    data = Dataset.write(tmp_path / "data", [full_episode(99)]).path
    options = "--data", data, "--out", tmp_path / "report", "--overwrite"
    encoders = "--frame-encoder", "builtin/pixels", "--hand-encoder", "builtin/pixels"
    assert cli("evaluate", *options)[0] == 0 and (tmp_path / "report/horizon.png").exists()
    assert cli("evaluate", tiny_world, *options, *encoders)[0] == 0 and not (tmp_path / "report/horizon.png").exists()


@pytest.mark.parametrize("links", [True, False])
def test_of_two_writers_the_later_is_refused(tmp_path, monkeypatch, links):
    def unsupported(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(Path, "hardlink_to", unsupported)
    refused = pytest.raises(HandcastError, match="meanwhile")
    with refused, atomic(tmp_path / "file", overwrite=False) as slow, atomic(tmp_path / "file", False) as quick:
        slow.write_text("slow"), quick.write_text("quick")
    with refused, atomic_outputs(tmp_path, "ab") as slow:
        (slow / "a").write_text("slow"), (slow / "b").write_text("slow"), (tmp_path / "b").write_text("quick")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "quick", "b": "quick"}

    def episodes():
        Dataset.write(tmp_path / "data", [full_episode(0, 2)])
        yield full_episode(1, 3)

    with refused:
        Dataset.write(tmp_path / "data", episodes())
    assert Dataset(tmp_path / "data").lengths.tolist() == [2]


def test_an_overlay_may_be_of_a_prediction(tiny_model, dataset, tmp_path):
    handcast.write_overlay(tmp_path / "a.mp4", tiny_model.predict(dataset[0], horizon=5, samples=2))
    assert len(VideoFile.open(tmp_path / "a.mp4")) == 1 + 5
    with pytest.raises(HandcastError, match="not of a Dataset"):
        handcast.write_overlay(tmp_path / "b.mp4", dataset)
