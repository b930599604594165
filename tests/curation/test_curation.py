"""Seeing a data set, and making a better one."""

import base64
import json
import re
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from factories import frame_number, moving_hands, numbered_frames, scripted_lift, seeds
from hypothesis import given
from numpy.testing import assert_array_equal

import handcast
from handcast import Dataset, Episode
from handcast.curation import cut
from handcast.geometry import intrinsics_from_fov
from handcast.media import video
from handcast.media.video import write_video

JOINTS, HOSTILE = moving_hands(0, 60), "<script>alert(1)</script>[b]"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def take(name, lost=(), confidence=1.0, **fields):
    """Two seconds."""
    valid = np.ones((60, 2), bool)
    valid[list(lost)] = False
    return Episode(JOINTS, valid, name=name, confidence=np.full((60, 2), confidence), **fields)


@pytest.fixture
def data():
    write_video("clip.mp4", numbered_frames(60), 30)
    camera = {"intrinsics": intrinsics_from_fov(80, (48, 64)), "labels": {"recording": "day"}}
    gappy = take("day/gappy.mp4", [*range(6), *range(24, 30), *range(33, 36)], video="clip.mp4", **camera)
    owned = take("good.mp4", text=HOSTILE, video=numbered_frames(60))
    return Dataset.write("data", [owned, gappy, take("unsure.mp4", confidence=0.2, camera_lost=np.arange(60) < 15)])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_inspect_lists_the_worst_first_in_json_and_within_80_columns(cli, data):
    listed = json.loads(cli("inspect", "data", "--json")[1])["worst_first"]
    assert [(row["number"], row["quality"]) for row in listed] == [(2, 0.175), (1, 0.75), (0, 1)]
    assert [listed[1][key] for key in ("coverage", "gaps", "longest_gap_seconds", "camera")] == [0.75, 3, 0.2, "still"]
    assert (listed[0]["confidence"], listed[0]["camera_lost"]) == (0.2, 0.25)
    assert [row._asdict() for row in handcast.inspect(data)] == listed
    printed = cli("inspect", "data", "--worst", 2)[1]
    assert re.search(r"unsure\.mp4 .* 25% lost\s+day/gappy\.mp4 .* 75% .* 3, 0.2 s", printed)
    assert "good.mp4" not in printed and max(map(len, printed.splitlines())) <= 80


def pictures_in(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [cv2.imdecode(np.frombuffer(base64.b64decode(data), np.uint8), cv2.IMREAD_COLOR) for data in found]


def test_the_report_stands_alone_shows_hands_and_keeps_text_as_text(cli, data):
    assert cli("inspect", "data", "--report", "page.html")[0] == 0
    page = Path("page.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and not re.search(r'(src|href)="(?!data:)', page)
    strip = pictures_in(page)[1].astype(int)
    first, last = strip[:, :192], strip[:, -192:]
    assert frame_number(last) == 59 and np.ptp(first, axis=-1).max() < 30 < np.ptp(last, axis=-1).max()
    assert "--overwrite" in cli("inspect", "data", "--report", "page.html")[2]
    Path("clip.mp4").unlink()
    assert cli("inspect", "data", "--report", "page.html", "--overwrite", "--thumbnails", 2)[0] == 0
    page = Path("page.html").read_text("utf-8")
    assert "relink" in page and len(pictures_in(page)) == 2


def test_episodes_and_predictions_show_themselves_in_a_notebook():
    lift = scripted_lift()
    for thing in (take(HOSTILE, text=HOSTILE), replace(lift, remarks=(HOSTILE,)), Episode.without_hands()):
        page = thing._repr_html_()
        assert len(pictures_in(page)) == 1 and "<script" not in page


def test_curating_encodes_nothing_and_leaves_its_sources_alone(cli, data, monkeypatch):
    monkeypatch.setattr(video.cv2, "cvtColor", None)
    Path("captions.csv").write_text("video;text\nGAPPY;wipe it")
    before = contents("data")
    options = "--drop", "unsure", "--captions", "captions.csv", "--cut", "gaps"
    code, _, notes = cli("curate", "data", "--out", "clean", *options)
    assert code == 0 and "1 under 0.5 s, 1 by name" in notes and contents("data") == before
    monkeypatch.undo()
    shutil.rmtree(data.path)
    good, first, second = Dataset(data.path.with_name("clean"))
    assert [first.name, second.name] == ["day/gappy.mp4@0.20", "day/gappy.mp4@1.20"]
    assert (second.text, second.labels["recording"], second.video.path.name) == ("wipe it", "day", "clip.mp4")
    assert [frame_number(episode.video[0]) for episode in (good, first, second)] == [0, 6, 36]
    assert_array_equal(second.joints, JOINTS[36:])


def test_each_step(data):
    def made(**options):
        return [(e.name, len(e)) for e in handcast.curate("data", f"out{len(list(Path().iterdir()))}", **options)]

    assert made(min_quality=0.8) == made(drop=["day/*", "unsure.mp4"]) == [("good.mp4", 60)]
    assert made(trim=True, min_quality=0.8) == [("good.mp4", 60), ("day/gappy.mp4", 54)]
    assert made(trim=(0.5, 1), keep=lambda episode: episode.text) == [("good.mp4", 15)]
    assert made(cut="gaps", min_seconds=0.7, drop="good") == [("day/gappy.mp4@1.20", 24), ("unsure.mp4", 60)]
    handcast.curate(data, "pieces", cut="gaps")
    assert [e.name for e in handcast.curate("pieces", "fewer", drop=["gappy"])] == ["good.mp4", "unsure.mp4"]
    assert len(handcast.curate("pieces", "one less", drop=["gappy.mp4@1.20"])) == 3


def test_cutting_at_captions_keeps_the_pieces_of_one_recording_together(data):
    Path("times.csv").write_text("video,start,end,text\ngood,0.1,0.5,reach\ngood,0:01,,lift")
    first, second = handcast.curate(data, "out", captions="times.csv", cut="captions")[:2]
    assert [(e.text, len(e), e.spans) for e in (first, second)] == [("reach", 12, ()), ("lift", 30, ())]
    assert first.labels == second.labels == {"recording": "good.mp4"}
    assert len(list(Path("out/videos").iterdir())) == 1


def test_a_new_caption_takes_away_the_point_that_was_found_from_the_old():
    old = take("a", text="lift the mug", point=[0, 0, 0.5], point_frame=3, labels={"point": "model-labelled"})
    (new,) = handcast.curate(Dataset.write("data", [old]), "out", captions={"a": "push the box"})
    assert (new.text, new.point, new.labels) == ("push the box", None, {})


def test_pauses_are_where_the_wrist_stops_and_a_resting_or_lost_hand_has_none():
    time = np.arange(90) / 30
    path = 0.2 * (time - np.sin(2 * np.pi * time) / (2 * np.pi))
    joints = JOINTS[:1].repeat(90, 0) + np.random.default_rng(0).normal(0, 0.0005, (90, 2, 1, 3))
    assert len(cut(Episode(joints), "pauses")) == 1
    steady = Episode(joints + 0.3 * time[:, None, None, None], np.tile(np.abs(time - 1.5)[:, None] > 0.2, 2))
    assert len(cut(steady, "pauses")) == 1
    joints[:, 1, :, 0] += path[:, None]
    assert [len(piece) for piece in cut(Episode(joints), "pauses")] == pytest.approx([30, 30, 30], abs=1)


@given(seeds)
def test_pieces_hold_every_frame_with_a_hand_once(seed):
    rng = np.random.default_rng(seed)
    episode = Episode(JOINTS + rng.normal(0, 0.02, (60, 2, 1, 3)).cumsum(0), (rng.random((6, 2)) < 0.6).repeat(10, 0))
    pieces = cut(episode, ["gaps", "pauses"])
    assert_array_equal(np.concatenate([JOINTS[:0], *(p.joints for p in pieces)]), episode.joints[episode.valid.any(1)])
    assert len({piece.name for piece in pieces}) == len(pieces)


def test_merging_leaves_out_a_copy_and_tells_namesakes_apart(data):
    other = Dataset.write("other", [data[2], replace(data[2], text="another")])
    merged = handcast.curate([data, other], "out")
    assert [e.name for e in merged[2:]] == ["unsure.mp4", "other/unsure.mp4"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--drop", "god.mp4"], "no episode is named god.mp4"),
        (["--drop", "*"], "no episode is left"),
        (["--min-quality", 50], "from 0 to 1"),
        (["--trim", 1], "start and the end"),
        (["--out", "data"], "already exists"),
        (["--out", "data/in"], "left as it is"),
    ],
)
def test_a_slip_is_named_and_leaves_nothing(cli, data, options, message):
    before = contents(".")
    code, _, notes = cli("curate", "data", *(() if "--out" in options else ("--out", "out")), *options)
    assert code == 1 and message in notes and contents(".") == before


def test_memory_hardly_grows_with_the_episodes():
    peaks, short = [], take("a")[:20]
    for count in (100, 100, 700):
        source = Dataset.write(f"in{len(peaks)}", (replace(short, name=f"{n}", _checked=True) for n in range(count)))
        tracemalloc.start()
        assert sum(1 for _ in handcast.inspect(handcast.curate(source, f"out{len(peaks)}", drop="7"))) == count - 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 600 * 100
