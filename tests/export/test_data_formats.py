import csv
import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from factories import frame_number, full_episode, numbered_frames, random_transform, seeds
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal

import handcast
from handcast import Episode, HandcastError
from handcast.export import statistics
from handcast.export.features import Features
from handcast.geometry import invert, transform_points
from handcast.media.video import VideoFile


def gappy(seed, frames=6, **changes):
    rng, episode = np.random.default_rng(seed), full_episode(seed % 9, frames)
    return replace(episode, valid=rng.random((frames, 2)) < 0.7, **changes).transformed(random_transform(rng))


TEXTS = strategies.text("=+-@' \t\"\n,;é一a", max_size=6)


@given(seeds, TEXTS, strategies.sampled_from(["csv", "npz"]))
def test_tables_and_arrays_come_back_as_they_went(tmp_path_factory, seed, text, suffix):
    episode = gappy(seed, text=text, fps=29.97, source="model-labelled", spans=[(0.09, 0.15, "then this")])
    back = handcast.read(handcast.export_to(episode, tmp_path_factory.mktemp("out") / f"hands.{suffix}"))
    for name in ("joints", "valid", "T_world_camera", "up", "fps"):
        assert_allclose(getattr(back, name), getattr(episode, name), atol=5e-6)
    assert [back.text_at(f) for f in range(6)] == [episode.text_at(f) for f in range(6)]
    assert back.source == "model-labelled"


def test_an_absent_hand_has_no_numbers_and_a_caption_is_no_formula(tmp_path):
    episode = replace(full_episode(0, 2), valid=[[False, True]] * 2, text="=1+1")
    with handcast.export_to(episode, tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert (row["text"], row["left_wrist_x"]) == ("'=1+1", "")
    assert float(row["right_index_tip_z"]) == pytest.approx(episode.joints[0, 1, 8, 2], abs=1e-6)
    arrays = np.load(handcast.export_to(episode, tmp_path / "a.npz"))
    assert np.isnan(arrays["joints"][:, 0]).all() and arrays["text"] == "=1+1"
    assert_array_equal(handcast.read(tmp_path / "a.npz").contacts, episode.contacts)


def test_a_table_survives_a_european_spreadsheet_but_not_a_sort(tmp_path):
    episode = gappy(0)
    lines = handcast.export_to(episode, tmp_path / "a.csv").read_text("utf-8-sig").splitlines()
    (tmp_path / "b.csv").write_text("My hands\n" + "\r\n".join(lines).replace(",", ";").replace(".", ",") + "\n;;\n")
    assert_allclose(handcast.read(tmp_path / "b.csv").joints, episode.joints, atol=1e-6)
    (tmp_path / "c.csv").write_text("\n".join([lines[0], *lines[:0:-1]]))
    with pytest.raises(HandcastError, match="sort the rows"):
        handcast.read(tmp_path / "c.csv")


def test_lerobot_has_the_state_in_each_camera_and_the_next_in_that_same_one(tmp_path):
    moved, right = random_transform(np.random.default_rng(0)), np.tile([False, True], (9, 1))
    first = replace(full_episode(1, 9), video=numbered_frames(9), spans=[(0.1, 1, "then this")]).transformed(moved)
    faster = replace(full_episode(2, 9), valid=right, fps=60, video=numbered_frames(9, (64, 32)), intrinsics=None)
    folder = handcast.export_to([first, first[:1], faster], tmp_path / "set", "lerobot")
    table = pq.read_table(folder / "data/chunk-000/file-000.parquet").to_pydict()
    assert table["episode_index"] == [0] * 8 + [1] * 4 and table["index"] == list(range(12))
    tasks = pq.read_table(folder / "meta/tasks.parquet")["task"].to_pylist()
    assert [tasks[i] for i in table["task_index"][2:4]] == ["push the box", "then this"]

    view = invert(first.T_world_camera[:-1])
    for key, at in (("observation.state", slice(-1)), ("action", slice(1, None))):
        found, valid = dict(zip(Features().names, np.array(table[key])[:8].T, strict=True)), first.valid[at, 1]
        joints = transform_points(view, first.joints[at, 1]) * valid[:, None, None]
        assert_allclose(found["right.middle_tip.y"], joints[:, 12, 1], atol=1e-5)
        assert_allclose(found["right.aperture"], np.linalg.norm(joints[:, 4] - joints[:, 8], axis=-1), atol=1e-5)
        along = np.stack([found[f"right.wrist.y_axis.{axis}"] for axis in "xyz"], -1)
        assert ((along * (joints[:, 9] - joints[:, 0])).sum(-1)[valid] > 0.08).all()
        assert_array_equal(found["right.valid"], valid)

    states, figures = np.array(table["observation.state"]), json.loads((folder / "meta/stats.json").read_bytes())
    assert_allclose(figures["observation.state"]["mean"][:25], states[states[:, 25] > 0, :25].mean(0), atol=1e-6)
    videos = [VideoFile.open(path) for path in sorted(folder.rglob("*.mp4"))]
    assert [frame_number(picture) for picture in videos[0]] == list(range(8))
    assert videos[1].size == (48, 64) and [frame_number(picture[:, 24:40]) for picture in videos[1]] == [0, 2, 4, 6]


def test_statistics_of_a_long_stream_stay_small_and_right(monkeypatch):
    monkeypatch.setattr(statistics, "_MOST_KEPT", 2000)
    values, stream = np.random.default_rng(0).normal(3, 2, (20_000, 2)), statistics.Statistics()
    values[::3, 1] = np.nan
    for part in np.array_split(values, 77):
        stream.add(part)
    assert sum(map(len, stream._kept)) <= 2000
    assert_allclose(stream.figures()["std"], np.nanstd(values, 0))
    assert_allclose(stream.figures()["q90"], np.nanquantile(values, 0.9, 0), atol=0.2)


def test_the_command_takes_one_or_all_and_overwrites_nothing(cli, dataset, tiny_model, tmp_path):
    (tmp_path / "forecast").mkdir()
    (prediction := tiny_model.predict(dataset[0][:13], samples=3)).save(tmp_path / "forecast/motion.npz")
    assert cli("export", tmp_path / "forecast", "--index", 2, "--out", tmp_path / "a.CSV")[0] == 0
    assert_allclose(handcast.read(tmp_path / "a.CSV").joints, prediction[2].joints, atol=1e-6)
    assert "--overwrite" in cli("export", dataset.path, "--out", tmp_path / "a.CSV")[2]
    assert "the first of 8" in cli("export", dataset.path, "--out", tmp_path / "a.CSV", "--overwrite")[2]
    assert cli("export", dataset.path, "--format", "npz", "--out", tmp_path / "all")[0] == 0
    assert handcast.read(tmp_path / "all/000007.npz").name == "take-7"
    assert (
        "already exists" in cli("export", dataset.path, "--format", "npz", "--out", tmp_path / "all", "--overwrite")[2]
    )
    assert "no video" in cli("export", tmp_path / "forecast", "--format", "lerobot", "--out", tmp_path / "set")[2]


@pytest.mark.parametrize(
    ("source", "out", "options", "message"),
    [
        (full_episode(), "a.fbx", {}, "glb, bvh"),
        (full_episode(), "a.glb", {"format": "bvh"}, "no one format"),
        (full_episode(), "a.glb", {"index": 1}, "0 to 0"),
        (Episode.without_hands(3), "a.glb", {}, "no hand"),
        ([full_episode(), Episode.without_hands(3)], "a", {"format": "lerobot"}, "only one has a video"),
        (full_episode()[:1], "a", {"format": "lerobot"}, "two frames"),
    ],
)
def test_a_mistake_leaves_nothing_behind(tmp_path, source, out, options, message):
    with pytest.raises(HandcastError, match=message):
        handcast.export_to(source, tmp_path / out, **options)
    assert not list(tmp_path.iterdir())
