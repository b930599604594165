"""Splits, the papers' protocols, reports, and other people's forecasts."""

import json
from dataclasses import replace

import numpy as np
import pytest
from factories import full_episode, moving_hands, seeds, write_egodex, write_holoassist, write_latentact
from hypothesis import given, settings
from PIL import Image
from rich.console import Console

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.data.splits import split_by
from handcast.evaluation.intervals import intervals
from handcast.evaluation.protocols import PROTOCOLS
from handcast.evaluation.tables import TextTable
from handcast.models.baselines import hold_still
from handcast.models.encoders import VisionLanguageEncoder
from handcast.papers import reproduce
from handcast.training.presets import RECIPES

TINY = RECIPES["motion-tiny"]
JOINTS = moving_hands(0, 2)


@given(seeds)
@settings(max_examples=5)
def test_our_splits_share_no_value_and_no_recording_in_any_order(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("split")
    episodes = [
        Episode(JOINTS, name=str(i), labels={"recording": rng.integers(40), "object": rng.integers(12)})
        for i in range(150)
    ]
    forward, backward = (split_by(Dataset.write(folder / str(step), episodes[::step]), "object") for step in (1, -1))
    for key in ("recording", "object"):
        parts = [{episode.labels[key] for episode in part} for part in forward[:3]]
        assert parts[0] and parts[2] and sum(map(len, parts)) == len(set.union(*parts))
    assert {e.name for e in forward.test} == {e.name for e in backward.test}
    assert len({part.fingerprint for part in forward[:3]}) == 3


def test_a_publishers_test_part_is_kept_apart_unasked(tmp_path, cli):
    episodes = [
        replace(full_episode(i), labels={"split": part}) for i, part in enumerate(["train"] * 3 + ["val", "test"])
    ]
    data = Dataset.write(tmp_path / "data", episodes)
    assert (
        "training on 3 episodes"
        in cli("train", "motion-tiny", "--data", data.path, "--out", tmp_path / "run", "--steps", 1)[2]
    )
    report = handcast.evaluate([], data)
    assert (report.episodes, report.split) == (1, "official, as published")
    with pytest.raises(HandcastError, match="lacks the labels"):
        handcast.evaluate([], data, split="object")


def test_intervals_count_episodes_and_not_windows():
    values = np.random.default_rng(0).normal(size=100)
    low, high = intervals({"x": values.repeat(9).tolist()}, np.arange(100).repeat(9))["x"]
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.12) and low < values.mean() < high
    assert intervals({"x": [1.0, 2.0]}, [0, 0]) == {}


def test_coherenthands_protocols_hide_the_hands_and_can_paint_them_out():
    episode = replace(full_episode(), image_without_hands=np.zeros((48, 64, 3), np.uint8))
    (shown,), (bare,) = (PROTOCOLS[f"coherenthand-interpolation{hand}"].windows([episode]) for hand in ("", "-no-hand"))
    assert not shown.past.observed[1].any() and not shown.past.joints.any() and len(shown.future) == 29
    assert shown.past.video[0].any() and not bare.past.video[0].any() and bare.goal is not None
    assert not list(PROTOCOLS["coherenthand-forecasting-no-hand"].windows([full_episode()]))


def test_outside_forecasts_are_scored_by_the_same_code(cli, dataset, tmp_path):
    own, still, _ = handcast.evaluate(lambda past: hold_still(past, 30), dataset, samples=1).rows
    assert replace(own, name=still.name, differences={}) == still
    assert own.differences["hold still"]["average_mm"] == (0, 0, 0)

    assert cli("evaluate", "--data", dataset.path, "--write-windows", tmp_path / "windows")[0] == 0
    windows = Dataset(tmp_path / "windows")
    assert len(windows[0]) == 13 and windows[0].point is None and windows[0].contacts is None
    joints = np.array([hold_still(past, 30)[None] for past in windows])
    path = tmp_path / "mine|<b>$.npz"
    np.savez(path, joints=joints)
    options = "--data", dataset.path, "--samples", 1, "--out", tmp_path / "report"
    assert cli("evaluate", path, *options)[0] == 0
    row = json.loads((tmp_path / "report" / "report.json").read_text())["rows"][0]
    assert row["average_mm"] == pytest.approx(still.average_mm) == np.mean(row["by_frame_mm"])
    assert row["intervals"]["average_mm"][0] < row["average_mm"] < row["intervals"]["average_mm"][1]
    assert r"mine\|\<b\>" in (tmp_path / "report" / "report.md").read_text()
    assert Image.open(tmp_path / "report" / "horizon.png").size == (768, 480)
    assert "already exists" in cli("evaluate", path, *options)[2]
    for spoiled, message in ((joints[1:], "has 15 windows"), (joints[:, :, 1:], "needs"), (joints * np.nan, "NaN")):
        np.savez(path, joints=spoiled)
        assert message in cli("evaluate", path, *options, "--overwrite")[2]


def test_two_commands_give_coherenthands_table(cli, tmp_path):
    write_latentact(tmp_path / "downloads", clips=10, frames=32)
    assert cli("import", tmp_path / "downloads", "--out", tmp_path / "data", "--workers", 1)[0] == 0
    code, _, notes = cli(
        "reproduce",
        "coherenthand",
        "--data",
        tmp_path / "data",
        "--out",
        tmp_path / "t",
        "--recipe",
        "motion-tiny",
        "--steps",
        1,
    )
    assert code == 0, notes
    table = (tmp_path / "t" / "table.md").read_text()
    assert table.count("| handcast (latentactdiff) |") == 4 + 16
    assert (
        table.count("| handcast |") == table.count("| handcast (latentact) |") == 4 + 16 and "not comparable" in table
    )
    model = handcast.load(tmp_path / "t" / "scene")
    assert (model.config.horizon, model.decoder, model.config.refine, model.config.image_reader) == (
        29,
        "flow",
        (),
        "pooled",
    )


def test_what_a_table_lacks_is_named_before_any_training(dataset, tmp_path):
    guided, labels = replace(TINY, model=replace(TINY.model, vlm="a-vlm")), ("task", "object", "action", "scene")
    labelled = [replace(episode, labels=dict.fromkeys(labels, str(n))) for n, episode in enumerate(dataset)]
    painted = [replace(e, image_without_hands=e.video[0]) for e in labelled]
    cases = [
        (guided, [replace(episode, video=None) for episode in labelled], "--videos"),
        (TINY, labelled, "a picture without hands"),
        (TINY, [replace(e, labels=dict.fromkeys(labels[:3], e.name)) for e in painted], "scene"),
    ]
    for number, (recipe, episodes, message) in enumerate(cases):
        with pytest.raises(HandcastError, match=message):
            reproduce("coherenthand", Dataset.write(tmp_path / str(number), episodes), tmp_path / "t", recipe=recipe)
        assert not (tmp_path / "t").exists()


def test_with_its_videos_latentacts_data_guides_the_codebook_and_gives_every_row(cli, tmp_path, monkeypatch):
    write_latentact(tmp_path / "downloads", files=1, clips=8, frames=32)
    for seed in range(8):
        write_holoassist(tmp_path / "videos", f"R{seed}-Cam", 40, video_fps=30)
    options = "--videos", tmp_path / "videos", "--out", tmp_path / "data", "--workers", 1
    assert cli("import", tmp_path / "downloads", *options)[0] == 0
    monkeypatch.setattr(VisionLanguageEncoder, "__call__", lambda self, picture, text: np.ones((2, 3), np.float16))
    monkeypatch.setattr(VisionLanguageEncoder, "key", "ones")
    guided = replace(TINY, model=replace(TINY.model, vlm="ones"))
    (table,) = reproduce("coherenthand", tmp_path / "data", tmp_path / "t", recipe=guided, split="scene", steps=1)
    assert len(table.lines) == 4 * 3 and handcast.load(tmp_path / "t" / "scene").config.data.vlm_width == 3


@pytest.mark.parametrize(("paper", "recipe", "ks"), [("egodex", "motion-tiny", 3), ("handworld", "world-tiny", 2)])
def test_two_commands_give_the_tables_on_egodex(cli, tmp_path, paper, recipe, ks):
    for seed, part in enumerate(["part1", "part1", "extra", "test"]):
        write_egodex(tmp_path / "egodex" / part / "task" / f"{seed}.hdf5", moving_hands(seed, 62), video_frames=62)
    assert cli("import", tmp_path / "egodex", "--out", tmp_path / "data")[0] == 0
    options = "--recipe", recipe, "--steps", 1, "--frame-encoder", "builtin/pixels", "--hand-encoder", "builtin/pixels"
    code, _, notes = cli("reproduce", paper, "--data", tmp_path / "data", "--out", tmp_path / "t", *options)
    assert code == 0, notes
    table = (tmp_path / "t" / "table.md").read_text()
    assert table.count(f"{paper} | handcast |") == ks and "official, as published" in table
    assert ("PSNR" in table) == (paper == "handworld")
    assert handcast.load(tmp_path / "t" / "official").config.horizon == {"egodex": 60, "handworld": 36}[paper]


def test_a_wide_table_fits_80_columns_and_breaks_no_number():
    cells = ["1234.56 (1000.25–2000.75)", "+12.42 (-11.99 to +103.22)", "smooth limits reach clear"]
    table = TextTable(
        ["", *(f"runs/{'long' * n}" for n in range(1, 10))], [["label " * 6, *[c] * 9] for c in cells], ""
    )
    console = Console(width=80, record=True)
    console.print(table)
    printed = console.export_text()
    assert max(map(len, printed.splitlines())) <= 80
    assert [printed.count(part) for part in ("1234.56", "(1000.25–2000.75)", "(-11.99 to +103.22)", "smooth")] == [
        9
    ] * 4
