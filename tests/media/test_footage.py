"""Photos and videos as phones save them."""

from fractions import Fraction

import av
import numpy as np
import pillow_heif
import pytest
from factories import frame_number, numbered_frames, seeds
from hypothesis import given
from numpy.testing import assert_allclose
from PIL import ExifTags, Image

from handcast import HandcastError
from handcast.geometry import field_of_view
from handcast.media.footage import open_footage
from handcast.media.video import VideoFile, write_video

# Portrait, with a bright top left corner.
UPRIGHT = np.full((96, 64, 3), 60, np.uint8)
UPRIGHT[:32, :32] = 220


def encode(path, pictures, times=None, codec="libx264", pixel_format="yuv420p", rotation=0):
    with av.open(str(path), "w") as container:
        options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, 30, options)
        (stream.height, stream.width), stream.pix_fmt = pictures[0].shape[:2], pixel_format
        stream.codec_context.time_base = Fraction(1, 30 if times is None else 6000)
        if rotation:
            stream.set_display_rotation(rotation)
        for picture, time in zip(pictures, np.arange(len(pictures)) / 30 if times is None else times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts, frame.time_base = round(time * 6000), Fraction(1, 6000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def assert_upright(footage):
    assert footage.video.size == (96, 64)
    assert np.abs(footage.video[0].astype(int) - UPRIGHT).mean() < 4
    assert_allclose(footage.intrinsics, [[32, 0, 31.5], [0, 32, 47.5], [0, 0, 1]])


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_video_is_turned_upright(tmp_path, degrees):
    stored = np.rot90(UPRIGHT, -degrees // 90)
    assert_upright(open_footage(encode(tmp_path / "a.mp4", [stored] * 3, rotation=degrees), fov=90))


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.MOV", "libx265", "yuv420p10le"),
        ("a.mp4", "libx265", "yuv420p"),
        ("a.mkv", "ffv1", "gray"),
        ("a.mov", "qtrle", "argb"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.mts", "libx264", "yuv420p"),
    ],
)
def test_codecs_read_alike(tmp_path, name, codec, pixel_format):
    footage = open_footage(encode(tmp_path / name, [UPRIGHT] * 5, None, codec, pixel_format), fov=90)
    assert_upright(footage)
    assert len(list(footage.video)) == 5


@pytest.mark.parametrize("rate", [15, 24, 29.97, 50, 60, "varying"])
def test_frames_are_taken_by_timestamp(tmp_path, rate):
    steps = np.random.default_rng(0).choice([1 / 60, 1 / 20], 50) if rate == "varying" else np.full(50, 1 / rate)
    times = steps.cumsum() - steps[0]
    footage = open_footage(encode(tmp_path / "a.mp4", numbered_frames(50), times + 1.5))
    shown = times[[frame_number(picture) for picture in footage.video]]
    assert_allclose(footage.times, shown, atol=1e-3)
    assert abs(len(shown) - 1 - 30 * times[-1]) <= 0.51
    assert np.abs(shown - np.arange(len(shown)) / 30).max() <= steps.max() / 2 + 1e-3


@given(seeds)
def test_frames_can_be_read_in_any_order(tmp_path_factory, seed):
    path = tmp_path_factory.mktemp("order") / "a.mp4"
    write_video(path, numbered_frames(60, (17, 23)), 5)
    order = np.random.default_rng(seed).integers(60, size=8)
    assert [frame_number(picture) for picture in VideoFile.open(path)[order]] == order.tolist()


def test_a_cut_video_is_not_taken_for_a_short_one(tmp_path):
    write_video(tmp_path / "a.mp4", np.random.default_rng(0).integers(0, 255, (30, 48, 64, 3), np.uint8), 30)
    whole = (tmp_path / "a.mp4").read_bytes()
    for share in (0.01, 0.5, 0.99):
        (tmp_path / "a.mp4").write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(HandcastError, match=r"a\.mp4"):
            open_footage(tmp_path / "a.mp4")


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, -1)])
@pytest.mark.parametrize("name", ["a.JPG", "a.heic"])
def test_photos_are_turned_upright(tmp_path, name, orientation, turns):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(UPRIGHT, turns)).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    assert_upright(open_footage(tmp_path / name, fov=90))


@pytest.mark.parametrize(("mode", "name"), [("L", "a.png"), ("RGBA", "a.png"), ("P", "a.png"), ("CMYK", "a.jpeg")])
def test_colour_modes_read_alike(tmp_path, mode, name):
    Image.fromarray(UPRIGHT).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert_upright(open_footage(tmp_path / name, fov=90))


def test_sixteen_bit_grey_is_scaled(tmp_path):
    Image.fromarray(UPRIGHT[..., 0].astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert_upright(open_footage(tmp_path / "a.png", fov=90))


@pytest.mark.parametrize(
    "tags",
    [
        {"FocalLengthIn35mmFilm": 36},
        {"FocalLength": 4.8, "FocalPlaneXResolution": 2000.0, "FocalPlaneResolutionUnit": 3, "ExifImageWidth": 960},
    ],
)
def test_the_field_of_view_comes_from_the_option_then_exif_then_a_guess(tmp_path, tags):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    Image.fromarray(UPRIGHT).save(tmp_path / "a.jpg", exif=exif)
    Image.fromarray(UPRIGHT).save(tmp_path / "bare.jpg")
    assert_upright(open_footage(tmp_path / "a.jpg", fov=90))
    recorded, bare = open_footage(tmp_path / "a.jpg"), open_footage(tmp_path / "bare.jpg")
    assert recorded.intrinsics[0, 0] == pytest.approx(96, rel=1e-3) and not recorded.caveat
    assert f"guess ({field_of_view(bare.intrinsics, (96, 64)):.0f}°)" in bare.caveat


def test_a_crop_moves_the_principal_point(tmp_path):
    path = encode(tmp_path / "a.mp4", [UPRIGHT])
    footage = open_footage(path, fov=90, crop=(8, 4, 32, 32))
    assert footage.video[0].shape == (28, 24, 3) and footage.video[0].mean() > 200
    assert_allclose(footage.intrinsics, [[32, 0, 23.5], [0, 32, 43.5], [0, 0, 1]])
    with pytest.raises(HandcastError, match="64×96"):
        open_footage(path, crop=(0, 0, 96, 64))
