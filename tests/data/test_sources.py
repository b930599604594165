"""Sources that move, change and grow under a data set."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from factories import frame_number, full_episode, moving_hands, numbered_frames, unavailable, write_egodex

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.media.video import write_video
from handcast.parallel import in_parallel
from handcast.tracking import folders
from handcast.tracking.networks import network_files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def track(cli, monkeypatch):
    """Runs `track` with made-up hands, and gives the exit code, the notes, and the files that were tracked."""
    try:
        network_files()
    except HandcastError as error:
        unavailable(str(error))
    tracked = []

    def hands(footage, *_):
        tracked.append(footage.video.path.name)
        if tracked[-1] == "odd.mp4":
            raise ZeroDivisionError("unforeseen")
        return Episode(
            moving_hands(len(tracked), len(footage.video)), video=footage.video, intrinsics=footage.intrinsics
        )

    def run(source="p/clips", out="p/data", *options):
        tracked.clear()
        code, _, notes = cli("track", source, "--out", out, "--fov", 70, "--workers", 1, *options)
        return code, notes, list(tracked)

    monkeypatch.setattr(folders, "track_footage", hands)
    monkeypatch.setattr(folders, "detector_for", lambda *_: None)
    return run


def clip(path, first, frames=4, size=(48, 64)):
    write_video(path, numbered_frames(first + frames, size)[first:], 30)


def firsts(data):
    """Each episode's name, and the number of its first picture."""
    return {episode.name: frame_number(episode.video[0]) for episode in Dataset(data)}


def as_version_2(data):
    """Take out what the released format did not record."""
    records = [json.loads(line) for line in Path(data, "episodes.jsonl").read_bytes().splitlines()]
    lines = []
    for record in records:
        video, record["labels"] = record["video"], {k: v for k, v in record["labels"].items() if k == "file"}
        record["video"] = {"path": video["absolute"], "size": video["size"], "crop": video["crop"]}
        lines.append(json.dumps(record).encode() + b"\n")
    ends = np.cumsum([0, *map(len, lines)])
    np.stack([ends[:-1], ends[1:], Dataset(data).lengths], 1).astype("<i8").tofile(Path(data, "index.bin"))
    Path(data, "episodes.jsonl").write_bytes(b"".join(lines))
    manifest = json.loads(Path(data, "dataset.json").read_bytes())
    manifest = {k: v for k, v in manifest.items() if k not in ("links", "dropped", "source")} | {"version": 2}
    manifest["bytes"]["episodes.jsonl"] = int(ends[-1])
    Path(data, "dataset.json").write_text(json.dumps(manifest))


def test_a_data_set_moves_with_its_clips_or_alone_and_can_be_relinked(track, cli):
    clip("p/clips/a.mp4", 1), clip("p/clips/day/b.mp4", 2)
    track()
    expected, fingerprint = {"a.mp4": 1, "day/b.mp4": 2}, Dataset("p/data").fingerprint
    assert firsts(shutil.copytree("p/data", "far/away/data")) == expected
    Path("p").rename("q")
    assert firsts("q/data") == expected and track("q/clips", "q/data")[::2] == (0, [])

    Path("q/clips").rename("disk")
    Path("disk/a.mp4").rename("disk/renamed.mp4")
    clip("disk/a.mp4", 9)
    with pytest.raises(HandcastError, match="handcast relink"):
        firsts("q/data")
    assert "1 episodes still lack" in cli("relink", "q/data", "disk/day")[2]
    assert handcast.relink("q/data", "disk") == ([0], [])
    assert firsts("q/data") == expected and Dataset("q/data").fingerprint == fingerprint


def test_a_second_run_follows_new_replaced_renamed_and_deleted_videos_and_new_captions(track):
    for number, name in enumerate("abcd"):
        clip(f"p/clips/{name}.mp4", number)
    Path("captions.csv").write_text("video,text\na,wave\n")
    track("p/clips", "p/data", "--captions", "captions.csv")
    before = {episode.name: episode for episode in Dataset("p/data")}
    clip("p/clips/a.mp4", 10), clip("p/clips/e.mp4", 11)
    Path("p/clips/b.mp4").rename("p/clips/z.mp4")
    with pytest.raises(HandcastError, match="has been replaced"):
        Dataset("p/data")[0].video[0]
    Path("captions.csv").write_text("video,text\nc,pour\n")
    assert track("p/clips", "p/data", "--captions", "captions.csv")[::2] == (0, ["a.mp4", "e.mp4"])
    assert firsts("p/data") == {"a.mp4": 10, "z.mp4": 1, "c.mp4": 2, "d.mp4": 3, "e.mp4": 11}
    after = {episode.name: episode for episode in Dataset("p/data")}
    assert (after["a.mp4"].text, after["c.mp4"].text) == ("wave", "pour")
    assert [after[new].labels == before[old].labels for old, new in (("a.mp4",) * 2, ("b.mp4", "z.mp4"))] == [True] * 2

    Path("p/clips/d.mp4").unlink()
    code, notes, tracked = track()
    assert (code, tracked, len(Dataset("p/data"))) == (0, [], 5) and "d.mp4; their hands are kept" in notes


def test_other_footage_with_the_same_names_replaces_nothing(track):
    clip("p/clips/a.mp4", 1), clip("other/a.mp4", 2)
    track()
    assert "other input" in track("other")[1]
    Path("p/clips").rename("archive")
    assert "other input" in track("other")[1]
    assert track("archive")[::2] == (0, []) and firsts("p/data") == {"a.mp4": 1}


def test_a_released_data_set_is_relinked_and_notices_a_video_of_another_length(track):
    clip("p/clips/a.mp4", 1), clip("p/clips/b.mp4", 2)
    track()
    as_version_2("p/data")
    Path("p").rename("q")
    clip("q/clips/b.mp4", 3, frames=9)
    assert track("q/clips", "q/data")[::2] == (0, ["b.mp4"]) and firsts("q/data") == {"a.mp4": 1, "b.mp4": 3}


def test_our_own_outputs_are_not_footage_and_what_is_not_read_is_named(track, tiny_model):
    clip("p/clips/video.mp4", 1), clip("card/b.ts", 2, 20), clip("p/clips/odd.mp4", 3)
    for name, target in {"day2": "card", "loop": "p", "again.mp4": "p/clips/video.mp4", "gone.mp4": "nowhere"}.items():
        Path("p/clips", name).symlink_to(Path(target).resolve())
    Path("p/clips/knot.mp4").symlink_to("knot.mp4")
    Path("p/clips/VID_1.insv").write_text("two lenses")
    own = Dataset.write("p/clips/simulated", [full_episode(0, 4)])
    handcast.export_to(own, "p/clips/lerobot", "lerobot")
    handcast.write_overlay("p/clips/tracked.mp4", own[0])
    tiny_model.predict(own[0]).save("p/clips/motion.npz")
    code, notes, _ = track()
    assert code == 1 and firsts("p/data") == {"day2/b.ts": 2, "video.mp4": 1}
    for name in (
        "VID_1.insv",
        "tracked.mp4",
        "loop",
        "again.mp4",
        "gone.mp4",
        "knot.mp4",
        "odd.mp4: ZeroDivisionError",
    ):
        assert name in notes


@pytest.mark.parametrize("runs", [["ab"], ["a", "b"], ["b", "a"]])
def test_one_fov_is_one_lens_however_the_phone_is_held(track, runs):
    for names in runs:
        for name in names:
            clip(f"p/clips/{name}.mp4", 0, size=(64, 36) if name == "a" else (36, 64))
        track()
    side = 36 if runs[0] == "a" else 64
    assert [e.intrinsics[0, 0] for e in Dataset("p/data")] == pytest.approx([side / 2 / np.tan(np.radians(35))] * 2)


def test_clips_of_one_recording_share_its_label(track):
    for number, name in enumerate(["P1-0", "P1-1", "P2-0"]):
        clip(f"p/clips/{name}.mp4", number)
    assert "finds nothing in P2-0.mp4" in track("p/clips", "p/data", "--recording", "P1")[1]
    track("p/clips", "p/data", "--recording", r"(.*)-\d")
    track("p/clips", "plain")
    assert [e.labels["recording"] for e in Dataset("p/data")] == ["P1", "P1", "P2"]
    assert len({e.labels["recording"] for e in Dataset("plain")}) == 3


def test_an_item_that_kills_its_process_costs_only_itself():
    def work(number):
        return os._exit(1) if number == 2 else number

    assert list(in_parallel(work, range(5), 2, lambda number: "died")) == [0, 1, "died", 3, 4]


def test_a_second_import_takes_what_has_arrived_or_changed_and_none_of_our_outputs(cli, tiny_model):
    def imported(source="p/in", out="p/data"):
        assert cli("import", source, "--out", out)[0] == 0
        return {episode.name: episode for episode in Dataset(out)}

    for seed in range(3):
        write_egodex(Path(f"p/in/task/{seed}.hdf5"), moving_hands(seed, 5), video_frames=5 * (seed == 2))
    first = imported()
    tiny_model.predict(first["task/0"]).save("p/in/forecast/motion.npz")
    handcast.export_to("p/data", "p/in/tables", "csv")
    clip("p/in/task/0.mp4", 7, 5)
    write_egodex(Path("p/in/task/1.hdf5"), moving_hands(9, 5))
    second = imported()
    assert set(second) == set(first) and frame_number(second["task/0"].video[0]) == 7
    np.testing.assert_allclose(second["task/1"].joints, moving_hands(9, 5))

    fingerprint = Dataset("p/data").fingerprint
    Path("p/in").rename("disk")
    assert imported("disk")["task/2"].video[4].any() and Dataset("p/data").fingerprint == fingerprint
    assert "is a data set already" in cli("import", "p/data", "--out", "copy")[2]


def test_a_data_set_holds_its_own_copy_of_anothers_video():
    source = Dataset.write("all", [replace(full_episode(0, 9), video=numbered_frames(9))])
    Dataset.write("kept", [source[0][:4], source[0][4:]])
    shutil.rmtree("all")
    assert [frame_number(episode.video[0]) for episode in Dataset("kept")] == [0, 4]
    assert len(list(Path("kept/videos").iterdir())) == 1


def test_lists_and_masks_pick_episodes(dataset):
    for index in ([1, -1], np.array([1, 7]), np.arange(8) % 6 == 1):
        assert [episode.name for episode in dataset[index]] == ["take-1", "take-7"]
    assert dataset[[]] == [] and dataset[np.int64(2)].name == "take-2"
    with pytest.raises(TypeError, match="list of numbers"):
        dataset["take-1"]


def test_timed_captions_and_subtitles_become_spans_and_can_arrive_later(track):
    clip("p/clips/a.mp4", 0, 30)
    clip("p/clips/b.mp4", 1, 30)
    Path("captions.csv").write_text("video;start;end;text\na;0;5E-01;pour\na;0,5;;stir\na;9;10;late")
    _, notes, _ = track("p/clips", "p/data", "--captions", "captions.csv")
    assert "1 captions that start later" in notes
    Path("p/clips/b.srt").write_text("1\n00:00:00,200 --> 00:00:00,600\nwipe\n")
    assert track()[::2] == (0, [])
    assert [e.spans for e in Dataset("p/data")] == [((0, 0.5, "pour"), (0.5, 1, "stir")), ((0.2, 0.6, "wipe"),)]
    Path("p/clips/b.srt").write_text("1\n00:00:00,200 --> 00:00:00,600\nrinse\n")
    assert "handcast curate" in track()[1]


def test_overlays_are_written_once_and_again_for_a_replaced_video(track):
    clip("p/clips/a.mp4", 0)
    clip("p/clips/more/b.mov", 1)
    files = [Path("p/data/overlays", name) for name in ("a.mp4", "more/b.mov.mp4")]
    assert track("p/clips", "p/data", "--overlays")[0] == 0
    before = [file.read_bytes() for file in files]
    clip("p/clips/a.mp4", 20)
    assert track("p/clips", "p/data", "--overlays")[::2] == (0, ["a.mp4"])
    assert [file.read_bytes() == old for file, old in zip(files, before, strict=True)] == [False, True]
