"""Trajectory files, as SLAM systems and people save them."""

import numpy as np
import pytest
from factories import numbered_frames
from numpy.testing import assert_allclose

import handcast
from handcast import HandcastError
from handcast.media.video import write_video
from handcast.tracking import folders
from handcast.tracking.trajectories import read_trajectory, trajectory_files

ROWS = "0.0 1.5 2 3 0 0 0 1\n0.1 2.5 2 3 0 0 0.6 0.8\n0.2 3.5 2 3 0 0 0.6 0.8\n"
HEADER = "timestamp tx ty tz qx qy qz qw\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "poses.txt").write_bytes(text.encode(encoding))
    return read_trajectory(tmp_path / "poses.txt")


def test_poses_are_interpolated_with_the_quaternions_w_last(tmp_path):
    cameras, known = read(tmp_path, ROWS).at(np.array([0.05, 0.1, 0.5]))
    assert known.tolist() == [True, True, False]
    assert_allclose(cameras[:, :3, 3], [[2, 2, 3], [2.5, 2, 3], [3.5, 2, 3]])
    assert_allclose(cameras[:2, :3, 0], [[0.8, 0.6, 0], [0.28, 0.96, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("# ground truth\n# " + HEADER + ROWS.replace("\n", "  # fine\n\n"), "utf-8"),
        (ROWS.replace("\n", "\r\n"), "utf-8-sig"),
        ((HEADER + ROWS).replace(" ", "\t"), "utf-16"),
        ("My walk\n" + (HEADER + ROWS).replace(" ", ",") + ",,,,,,,\n", "utf-8"),
        (ROWS.replace(" ", ", "), "utf-8"),
        (ROWS.replace(" ", ";").replace(".", ","), "cp1252"),
        ("".join(reversed(ROWS.splitlines(True))) + ROWS, "utf-8"),
        (ROWS + "0.3 0 0 0 0 0 0 0\n0.4" + " nan" * 7, "utf-8"),
    ],
)
def test_every_way_of_saving_gives_the_same_poses(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding).digest == read(tmp_path, ROWS).digest


@pytest.mark.parametrize("unit", [1, 1e3, 1e6, 1e9])
def test_times_since_1970_may_be_in_any_unit(tmp_path, unit):
    text = "".join(f"{(1.7e9 + step / 10) * unit:.3f} 0 0 0 0 0 0 1\n" for step in range(3))
    assert_allclose(read(tmp_path, text).times - 1.7e9, [0, 0.1, 0.2], atol=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER, "fewer than two poses"),
        ("1 0 0 0 0 1 0 0 0 0 1 0\n", "line 1 has 12 numbers"),
        (ROWS + "0.3 1 2 x 0 0 0 1", "line 4 holds 'x'"),
        ("n/a 1 2 3 0 0 0 1\n" + ROWS, "line 1 holds 'n/a'"),
        (ROWS + "0.3 0 0 0 1 1.5 2 3", "line 4 does not end in a unit quaternion"),
        ("# time x y z qw qx qy qz\n" + ROWS, "reorder them"),
        ("0 0 0 0 0 0 0 1\n1 0 0 0 0 0 0 1\n", "not frame numbers"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, words):
    with pytest.raises(HandcastError, match=rf"poses\.txt.*{words}"):
        read(tmp_path, text)


def test_files_are_matched_by_path_or_by_a_name_that_is_one_videos_alone(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("a/0.txt", "0.txt", "Walk.TUM", "run.mp4.csv"):
        (tmp_path / name).touch()
    found = trajectory_files(tmp_path, ["a/0.mp4", "b/0.mp4", "b/walk.mov", "run.mp4"])
    assert [p.relative_to(tmp_path).as_posix() for p in found.values()] == [
        "a/0.txt",
        "b/0.txt",
        "Walk.TUM",
        "run.mp4.csv",
    ]
    (tmp_path / "0.csv").touch()
    for cameras, videos, words in (
        ("", ["0.mp4"], "keep one"),
        ("", ["x.mp4"], "no file named"),
        ("0.txt", ["a", "b"], "one file"),
    ):
        with pytest.raises(HandcastError, match=words):
            trajectory_files(tmp_path / cameras, videos)


def test_a_folder_is_tracked_again_only_where_its_poses_have_changed(cli, tmp_path, monkeypatch):
    class Blind:
        def search(self, *_):
            return []

    monkeypatch.setattr(folders, "detector_for", lambda *_: Blind())
    monkeypatch.setattr(folders, "network_files", lambda _: None)
    for shade, name in enumerate("ab"):
        write_video(tmp_path / f"clips/{name}.mp4", numbered_frames(4) + 50 * shade, 30)
    (poses := tmp_path / "poses").mkdir()
    (poses / "a.txt").write_text(ROWS)
    command = ["track", tmp_path / "clips", "--out", tmp_path / "data", "--fov", 80, "--workers", 1, "--cameras", poses]
    code, _, notes = cli(*command)
    assert code == 1 and "b.txt" in notes and len(handcast.Dataset(tmp_path / "data")) == 1

    (poses / "b.txt").write_text(ROWS)
    (poses / "a.txt").write_text(HEADER + ROWS)
    assert "1 to go" in cli(*command)[2]
    (poses / "a.txt").write_text(ROWS.replace("1.5", "7"))
    assert "1 to go" in cli(*command)[2]
    assert {e.name: e.T_world_camera[0, 0, 3] for e in handcast.Dataset(tmp_path / "data")} == {
        "a.mp4": 7,
        "b.mp4": 1.5,
    }
    assert "other input or options" in cli(*command[:-2])[2]
