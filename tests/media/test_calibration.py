"""Calibration files, and pictures whose distortion is known in closed form."""

import json

import cv2
import numpy as np
import pytest
from factories import moving_hands
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage

import handcast
from handcast import Dataset, Episode, HandcastError
from handcast.cli.inputs import world_points
from handcast.data.cache import cache_key, video_key
from handcast.geometry import field_of_view, project, resize_intrinsics
from handcast.media.calibration import read_calibration
from handcast.media.footage import open_footage
from handcast.media.video import write_video
from handcast.tracking import folders, tracker

SIZE = (240, 320)
K = np.array([[170.0, 0, 163], [0, 172, 117], [0, 0, 1]])
RADIAL, FISHEYE = [-0.2, 0.03, 0, 0, 0], [0.05, -0.01, 0, 0]
SPOTS = np.array([[0.1, 0.05, 1], [-0.8, 0.5, 1], [0.85, -0.55, 1]])
ROS = """image_width: 320
image_height: 240
camera_name: head_camera
camera_matrix:
  rows: 3
  cols: 3
  data: [170, 0, 163,
         0, 172, 117, 0, 0, 1]
distortion_model: equidistant
distortion_coefficients:
  rows: 1
  cols: 4
  data: [0.05, -0.01, 0, 0]
"""
PYYAML = """camera_matrix:
- - 170.0
  - 0.0
  - 163.0
- - 0.0
  - 172.0
  - 117.0
- - 0.0
  - 0.0
  - 1.0
dist_coeff:
- - 0.05
  - -0.01
  - 0.0
  - 0.0
fisheye_model: true
image_height: 240
image_width: 320
"""


def calibration(path, fisheye=True, **changes):
    storage = cv2.FileStorage(path.suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    values = {"image_width": 320, "image_height": 240, "fisheye_model": int(fisheye), "camera_matrix": K}
    values["distortion_coefficients"] = np.array([FISHEYE if fisheye else RADIAL])
    for name, value in (values | changes).items():
        if value is not None:
            storage.write(name, value)
    path.write_text(storage.releaseAndGetString())
    return path


def distorted(points, fisheye=True):
    r = np.hypot(points[:, :1], points[:, 1:2])
    x, (k1, k2) = (np.arctan(r), FISHEYE[:2]) if fisheye else (r, RADIAL[:2])
    return points[:, :2] / r * x * (1 + k1 * x**2 + k2 * x**4) * [170, 172] + [163, 117]


def filmed(path, fisheye=True):
    y, x = np.indices(SIZE)
    spots = [255 * np.exp(-((x - u) ** 2 + (y - v) ** 2) / 18) for u, v in distorted(SPOTS, fisheye)]
    picture = np.dstack([sum(spots)] * 3).astype(np.uint8)
    Image.fromarray(picture).save(path) if path.suffix == ".png" else write_video(path, [picture] * 3, 30, 1)
    return path


def assert_pinhole(picture, intrinsics):
    light = (picture[..., 1] - 90.0).clip(0)
    spots, count = ndimage.label(light)
    found = sorted((x, y) for y, x in ndimage.center_of_mass(light, spots, range(1, count + 1)))
    assert_allclose(found, sorted(project(intrinsics, SPOTS).tolist()), atol=0.3)


@pytest.fixture
def made_up_hands(monkeypatch):
    def hands(footage, *_):
        return Episode(moving_hands(0, len(footage.video)), video=footage.video, intrinsics=footage.intrinsics)

    for module in (folders, tracker):
        monkeypatch.setattr(module, "track_footage", hands)
    for name in ("detector_for", "network_files"):
        monkeypatch.setattr(folders, name, lambda *_: None)


@pytest.mark.parametrize("fisheye", [False, True])
@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
@pytest.mark.parametrize("crop", [None, (20, 10, 310, 230)])
def test_pictures_and_pixels_come_out_as_a_pinholes(tmp_path, name, fisheye, crop):
    read = read_calibration(calibration(tmp_path / "c.yml", fisheye))
    footage = open_footage(filmed(tmp_path / name, fisheye), calibration=read, crop=crop)
    video, pinhole = footage.video, footage.intrinsics
    assert not footage.caveat
    assert_pinhole(video[0], pinhole)
    assert_pinhole(next(video.frames((180, 240))), resize_intrinsics(pinhole, video.size, (180, 240)))
    past = Episode(moving_hands(0, len(video)), video=video, intrinsics=pinhole)
    for spot, pixel in zip(SPOTS, distorted(SPOTS, fisheye), strict=True):
        assert_allclose(world_points(past, (*pixel, 0.5), (), footage.framing)["point"], spot / 2, atol=1e-4)
    with pytest.raises(HandcastError, match="once it is straightened"):
        world_points(past, (0, 0, 0.5), (), footage.framing)


def test_a_crop_keeps_out_what_it_would_from_the_original(tmp_path):
    picture = np.zeros((*SIZE, 3), np.uint8)
    picture[30:220, 40:] = 255
    Image.fromarray(picture).save(tmp_path / "a.png")
    read = read_calibration(calibration(tmp_path / "c.yml"))
    kept = open_footage(tmp_path / "a.png", calibration=read, crop=(40, 30, 320, 220)).video[0]
    assert kept.min() > 120 and kept.shape[0] > 150 and kept.shape[1] > 230


def test_the_pinhole_is_as_wide_as_the_picture_allows_and_never_folds(tmp_path):
    _, lens = read_calibration(calibration(tmp_path / "c.yml")).fitted(SIZE)
    margins = np.minimum(sources := lens.sources(SIZE), [319, 239] - sources)
    assert -0.51 < margins.min() < 1
    folding = calibration(tmp_path / "c.yml", False, distortion_coefficients=np.array([[-0.3, 0, 0, 0, 0]]))
    sources = read_calibration(folding).fitted(SIZE)[1].sources(SIZE)
    assert (np.diff(np.linalg.norm(sources[np.arange(150) * 3 // 4, np.arange(150)] - K[:2, 2], axis=-1)) < 0.05).all()
    round_ = calibration(tmp_path / "c.yml", camera_matrix=np.array([[80.0, 0, 160], [0, 80, 120], [0, 0, 1]]))
    assert field_of_view(read_calibration(round_).fitted(SIZE)[0], SIZE) >= 120


@pytest.mark.parametrize("kind", ["yml", "xml", "json", "ros", "pyyaml", "lists"])
@pytest.mark.parametrize("windows", [False, True])
def test_files_as_people_save_them(tmp_path, kind, windows):
    plain = {"K": K.tolist(), "D": [FISHEYE], "fisheye_model": True, "image_width": 320, "image_height": 240}
    texts = {"ros": ROS, "pyyaml": PYYAML, "lists": json.dumps(plain)}
    text = texts.get(kind) or calibration(tmp_path / f"c.{kind}").read_text()
    path = tmp_path / "Kamera ü 镜头.txt"
    path.write_text(text, "utf-8-sig" if windows else "utf-8", newline="\r\n" if windows else "\n")
    assert read_calibration(path).values() == [K.tolist(), tuple(FISHEYE), True, SIZE]


def test_a_calibration_of_a_resized_copy_is_rescaled(tmp_path):
    larger = np.array([[510.0, 0, 490], [0, 516, 352], [0, 0, 1]])
    path = calibration(tmp_path / "c.yml", camera_matrix=larger, image_width=960, image_height=720)
    footage = open_footage(filmed(tmp_path / "a.mp4"), calibration=read_calibration(path))
    assert_pinhole(footage.video[0], footage.intrinsics)


def test_without_distortion_the_pictures_are_left_alone(tmp_path):
    path = calibration(tmp_path / "c.yml", False, distortion_coefficients=np.zeros((1, 5)))
    footage = open_footage(filmed(tmp_path / "a.mp4"), calibration=read_calibration(path))
    assert footage.video.lens is None and np.array_equal(footage.intrinsics, K)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"image_height": 180}, "another shape"),
        ({"image_height": None}, "give both"),
        ({"image_height": None, "image_width": None, "camera_matrix": K * [[3], [3], [1]]}, "image_width"),
        ({"camera_matrix": None}, "no camera_matrix"),
        ({"camera_matrix": K.T.copy()}, "[[fx, 0, cx]"),
        ({"fisheye_model": None}, "add fisheye_model"),
        ({"distortion_model": "omni"}, "omni"),
        ({"distortion_coefficients": np.array([RADIAL])}, "not 4 finite"),
        ({"distortion_coefficients": np.array([[900.0, 0, 0, 0]])}, "real lens"),
        (b"", "empty"),
        (ROS[:100].encode(), "damaged"),
        (bytes(range(256)), "c.yml: it"),
    ],
)
def test_a_wrong_file_is_refused_in_one_line(cli, tmp_path, made_up_hands, changes, cause):
    path = tmp_path / "c.yml"
    path.write_bytes(changes) if isinstance(changes, bytes) else calibration(path, **changes)
    code, _, error = cli("track", filmed(tmp_path / "a.mp4"), "--out", tmp_path / "data", "--calibration", path)
    assert (code, error.count("\n")) == (1, 1) and cause in error and not (tmp_path / "data").exists()


@pytest.mark.parametrize("command", ["track", "predict", "generate", "view"])
def test_a_calibration_does_not_go_with_a_field_of_view(cli, tmp_path, command):
    options = ["--calibration", calibration(tmp_path / "c.yml"), "--fov", 90]
    out = ["--out", tmp_path / "out"] * (command != "view")
    code, _, error = cli(command, filmed(tmp_path / "a.mp4"), *options, *out)
    assert (code, error.count("\n")) == (1, 1) and "both fov and calibration" in error


def test_a_data_set_keeps_the_lens_and_resumes_by_the_calibrations_contents(cli, tmp_path, made_up_hands):
    command = ["track", filmed(tmp_path / "a.mp4"), "--out", tmp_path / "data"]
    assert cli(*command, "--calibration", calibration(tmp_path / "c.yml"))[0] == 0
    (episode,) = Dataset(tmp_path / "data")
    assert_pinhole(episode[1:].video[0], episode.intrinsics)
    direct = handcast.track(tmp_path / "a.mp4", calibration=tmp_path / "c.yml")
    keys = [cache_key(*video_key(x.video)) for x in (episode, direct, handcast.track(tmp_path / "a.mp4"))]
    assert keys[0] == keys[1] != keys[2]
    assert "0 to go" in cli(*command, "--calibration", calibration(tmp_path / "copy.xml"))[2]
    for other in (["--calibration", calibration(tmp_path / "c.yml", False)], []):
        assert "other input or options" in cli(*command, *other)[2]


def test_a_data_set_whose_job_names_no_calibration_resumes(cli, tmp_path, made_up_hands):
    command = ["track", filmed(tmp_path / "a.mp4"), "--out", tmp_path / "data"]
    cli(*command)
    manifest = json.loads((path := tmp_path / "data/dataset.json").read_text())
    del manifest["job"]["calibration"]
    path.write_text(json.dumps(manifest))
    assert "0 to go" in cli(*command)[2]


@pytest.mark.parametrize(("flag", "fisheye"), [("1", True), ("0", False), ("True", True), ("false", False)])
def test_the_fisheye_flag_may_be_text(tmp_path, flag, fisheye):
    assert read_calibration(calibration(tmp_path / "c.yml", fisheye_model=flag)).fisheye is fisheye
