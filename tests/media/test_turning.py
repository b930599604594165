"""The focal length of rendered cameras, inside a ball whose wall has a random pattern."""

import cv2
import numpy as np
import pytest
from factories import moving_hands
from scipy.spatial.transform import Rotation

from handcast import Episode
from handcast.geometry import intrinsics_from_fov, unit
from handcast.media import turning
from handcast.media.footage import open_footage
from handcast.media.turning import fov_from_turning
from handcast.media.video import ArrayVideo, write_video
from handcast.tracking import folders

SIZE = (240, 320)


def rendered(fov, turn=60, neck=0.0, slide=0.0, fisheye=False, zoom=0.0, frames=30):
    """The camera sits `neck` in front of what it turns about. The ball's radius is 1."""
    wall = cv2.resize(np.random.default_rng(0).integers(256, size=(90, 180), dtype=np.uint8), (1440, 720))
    K, pictures = intrinsics_from_fov(fov, SIZE), []
    for share in np.linspace(-0.5, 0.5, frames):
        plane = (np.dstack(np.indices(SIZE)[::-1]) - K[:2, 2]) / K[0, 0] / (1 + zoom * share)
        r = np.linalg.norm(plane, axis=-1, keepdims=True)
        R = Rotation.from_euler("YX", [turn * share, turn * np.sin(2 * np.pi * share) / 8], degrees=True).as_matrix()
        rays, eye = unit(np.dstack([plane, r / np.tan(r) if fisheye else r**0])) @ R.T, neck * R[:, 2]
        eye = eye + np.array([slide * share, 0, 0])
        along = rays @ eye
        x, y, z = np.moveaxis(eye + rays * (np.sqrt(along**2 + 1 - eye @ eye) - along)[..., None], -1, 0)
        places = (720 * angle / np.pi + middle for angle, middle in ((np.arctan2(x, z), 720), (np.arcsin(y), 360)))
        pictures += [np.dstack([cv2.remap(wall, *map(np.float32, places), cv2.INTER_LINEAR)] * 3)] * 2
    return ArrayVideo(np.stack(pictures))


def error(found, fov):
    return abs(np.tan(np.radians(fov) / 2) / np.tan(np.radians(found) / 2) - 1)


@pytest.mark.parametrize("fov", [55, 85, 115])
@pytest.mark.parametrize("neck", [0, 0.15])
def test_a_turning_camera_gives_its_field_of_view(fov, neck):
    assert error(fov_from_turning(rendered(fov, neck=neck)), fov) < 0.05


def test_a_thing_that_moves_with_the_camera_does_not_count():
    video = rendered(100)
    video.pixels[:, 160:, 180:] = video.pixels[0, :80, :140]
    assert error(fov_from_turning(video), 100) < 0.04


@pytest.mark.parametrize(
    "motion",
    [{"turn": 0}, {"turn": 1}, {"turn": 0, "slide": 0.3}, {"turn": 0, "zoom": 0.4}, {"fisheye": True}],
    ids=["tripod", "nod", "slide", "zoom", "fisheye"],
)
def test_what_is_not_a_turning_pinhole_gives_none(motion):
    assert fov_from_turning(rendered(100, **motion)) is None


def test_stretches_that_disagree_give_none():
    assert fov_from_turning(ArrayVideo(np.concatenate([rendered(60).pixels, rendered(100).pixels]))) is None


def test_an_estimate_is_announced_repeatable_and_of_the_whole_picture(tmp_path):
    write_video(path := tmp_path / "a.mp4", rendered(90), 30)
    footage, cropped = open_footage(path), open_footage(path, crop=(60, 0, 320, 200))
    assert not footage.caveat and "estimated from the camera's turning" in footage.remarks[0]
    assert np.array_equal(footage.intrinsics, open_footage(path).intrinsics)
    assert [footage.intrinsics[0, 0], cropped.intrinsics[0, 0]] == pytest.approx([160, 160], rel=0.04)
    assert not open_footage(path, fov=50).remarks


def test_a_long_video_costs_no_more_pictures(monkeypatch):
    counts = []
    monkeypatch.setattr(turning, "_followed", lambda pictures: counts.append(len(list(pictures))) or ())
    assert fov_from_turning(ArrayVideo(np.zeros((1, 8, 8, 3), np.uint8), np.zeros(10**6, int))) is None
    assert sum(counts) == 240


def test_a_folders_clips_keep_their_own_lenses_and_one_is_suggested(cli, tmp_path, monkeypatch):
    focals = []

    def hands(footage, *_):
        focals.append(footage.intrinsics[0, 0])
        return Episode(moving_hands(0, len(footage.video)), video=footage.video)

    for name, stand_in in (("track_footage", hands), ("detector_for", lambda *_: None), ("network_files", str)):
        monkeypatch.setattr(folders, name, stand_in)
    for name, turn in (("a", 60), ("b", 0)):
        write_video(tmp_path / f"clips/{name}.mp4", rendered(90, turn), 30)
    _, _, notes = cli("track", tmp_path / "clips", "--out", tmp_path / "data", "--workers", 1)
    assert focals == pytest.approx([160, 160 / np.tan(np.radians(35))], rel=0.04)
    assert "estimated for 1 videos and guessed for 1" in notes and abs(int(notes.split("--fov")[-1]) - 90) < 3
