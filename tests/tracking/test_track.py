"""The whole tracker, with the real networks, which are downloaded through pip."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import numbered_frames, unavailable
from PIL import Image

import handcast
from handcast import HandcastError
from handcast.files import cache_folder
from handcast.geometry import invert, transform_points
from handcast.hands.registry import hand_model
from handcast.media.video import VideoFile, write_video
from handcast.tracking import folders
from handcast.tracking.networks import PALM, network_files


@pytest.fixture(scope="module", autouse=True)
def networks():
    try:
        return network_files()
    except HandcastError as error:
        unavailable(str(error))


@pytest.fixture
def clips(tmp_path):
    for name in ["a.mp4", "b.MP4", "more/c.mov"]:
        write_video(tmp_path / "clips" / name, numbered_frames(4, (49, 65)), 30)
    return tmp_path / "clips"


def test_networks_are_checked_and_need_no_second_download(networks, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert network_files() == networks
    folder = shutil.copytree(cache_folder() / "networks", tmp_path / "mine")
    assert network_files(folder) == networks
    (folder / PALM).write_bytes(networks[PALM][:-1])
    with pytest.raises(HandcastError, match=PALM):
        network_files(folder)
    monkeypatch.setenv("HANDCAST_CACHE", str(tmp_path / "empty"))
    with pytest.raises(HandcastError, match=r"No matching distribution.*--networks"):
        network_files()


def test_a_bad_file_is_named_and_skipped_and_can_be_added_later(cli, clips, tmp_path):
    (clips / "b.MP4").write_text("not a video")
    (tmp_path / "captions.csv").write_text("Video;Text\nc.mov;=1+1\n")
    command = ["track", clips, "--out", tmp_path / "data", "--captions", tmp_path / "captions.csv", "--workers", 2]
    code, _, notes = cli(*command)
    assert code == 1 and "b.MP4 is not a readable video" in notes and notes.count("is a guess") == 1
    assert [(e.name, e.text) for e in handcast.Dataset(tmp_path / "data")] == [("a.mp4", ""), ("more/c.mov", "=1+1")]

    shutil.copy(clips / "a.mp4", clips / "b.MP4")
    assert cli(*command)[0] == 0 and len(handcast.Dataset(tmp_path / "data")) == 3
    assert "other input or options" in cli(*command, "--fov", 50)[2]
    assert "other input or options" in cli(*command, "--tracker", "mediapipe")[2]
    (tmp_path / "captions.csv").write_text("video,text\nc.mov,wave\n")
    assert "another caption" in cli(*command)[2]


def test_an_interrupted_folder_resumes_without_tracking_anything_twice(clips, tmp_path, monkeypatch):
    track_file, calls = folders._track_file, []

    def interrupted(*arguments):
        calls.append(arguments[-1].video.name)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return track_file(*arguments)

    monkeypatch.setattr(folders, "_track_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        folders.track_folder(clips, tmp_path / "data", workers=1)
    assert len(folders.track_folder(clips, tmp_path / "data", workers=1).tracked) == 3
    assert calls == ["a.mp4", "b.MP4", "b.MP4", "c.mov"]


@pytest.mark.parametrize(
    "options", [["--hand-length", 18], ["--fov", 400], ["--crop", 0, 0, 900, 900], ["--workers", 0]]
)
def test_a_slip_gets_one_line_and_no_output(cli, clips, tmp_path, options):
    code, _, error = cli("track", clips / "a.mp4", "--out", tmp_path / "data", *options)
    assert (code, error.count("\n")) == (1, 1) and not (tmp_path / "data").exists()


def test_a_photo_without_hands_predicts_from_the_text_and_the_point(cli, tiny_run, tmp_path):
    Image.new("RGB", (101, 75), "grey").save(tmp_path / "table.png")
    options = ["--point", 50, 40, 0.5, "--model", tiny_run, "--out", tmp_path / "out"]
    code, _, notes = cli("predict", tmp_path / "table.png", "pick up the mug", *options)
    assert code == 0 and "no hands were found" in notes and "field of view is a guess" in notes
    assert np.load(tmp_path / "out/motion.npz")["valid"].any(-1).all()
    assert len(VideoFile.open(tmp_path / "out/overlay.mp4")) == 31


def test_real_hands_are_found_on_their_own_sides(real_data):
    true = handcast.read(real_data / "egodex/charge_uncharge_airpods/45.hdf5")
    episode = handcast.track(true.video.path, intrinsics=true.intrinsics)
    assert episode.valid.mean() > 0.95
    got, expected = (transform_points(invert(e.T_world_camera)[:, None], e.joints) for e in (episode, true))
    assert np.median(np.linalg.norm(got - expected, axis=-1).mean(-1)[episode.valid]) < 0.07


def test_forecasts_start_from_the_hands_in_a_real_video_and_a_real_photo(cli, real_data, tiny_run, tmp_path):
    clip = real_data / "egodex/charge_uncharge_airpods/45.mp4"
    Image.fromarray(VideoFile.open(clip)[15]).save(tmp_path / "photo.jpg")
    for path, options, frame in [(clip, ["--at", 0.5], 15), (tmp_path / "photo.jpg", [], 0)]:
        out = tmp_path / path.stem
        assert cli("predict", path, "unplug it", "--fov", 105, "--model", tiny_run, "--out", out, *options)[0] == 0
        joints, valid = (values[: frame + 1][-13:] for values in handcast.track(path, fov=105).observed)
        # It starts from the nearest pose that a hand can make, which is most of the way that it is from the tracker's.
        shape, pose = (hand := hand_model()).fit(torch.tensor(joints), torch.tensor(valid))
        possible = hand.joints(shape, replace(pose, fingers=hand.limited(pose.fingers))).numpy()[-1]
        assert valid[-1].any() and np.abs(possible - joints[-1])[valid[-1]].max() < 0.02
        assert np.abs(np.load(out / "motion.npz")["joints"][0, 0] - possible)[valid[-1]].max() < 0.004


def test_an_array_of_frames_is_tracked_as_its_file_is(real_data):
    clip = real_data / "egodex/charge_uncharge_airpods/45.mp4"
    frames = list(VideoFile.open(clip)[:8].frames((540, 960)))
    episode, slow = handcast.track(frames, fov=105), handcast.track(np.stack(frames[::2]), fov=105, fps=15)
    assert (len(episode), len(slow), len(handcast.track(frames[0], fov=105))) == (8, 7, 1)
    assert episode.valid.all() and np.abs(episode.joints[:7] - slow.joints).mean() < 0.015
    assert np.abs(episode.joints - handcast.track(clip, fov=105).joints[:8]).mean() < 0.015


@pytest.mark.parametrize("frames", [np.zeros((2, 48, 64, 3)), np.zeros((2, 3, 48, 64), np.uint8), []])
def test_frames_of_another_kind_are_refused(frames):
    with pytest.raises(HandcastError, match="uint8 RGB"):
        handcast.track(frames)
