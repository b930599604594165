"""Video as cameras, phones and recorders save it. FFmpeg's own rules and the standards' formulas are the oracles."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from factories import frame_number, numbered_frames
from numpy.testing import assert_allclose

from handcast import HandcastError
from handcast.media.footage import open_footage
from handcast.media.video import VideoFile, is_result, write_video


def encode(path, pictures, codec="libx264", options=None, start=0, tags=None, setup=None):
    with av.open(str(path), "w", options={"movflags": "use_metadata_tags"} if tags else {}) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, 30, options or {})
        stream.height, stream.width = pictures[0].shape[:2]
        if setup:
            setup(stream)
        for number, picture in enumerate(pictures, start):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def joined(path, *parts):
    """Transport streams end to end, as a camcorder's card or `cat` leaves them. Each is (pictures, first tick)."""
    options = {"x264-params": "keyint=8:b-adapt=0"}
    path.write_bytes(
        b"".join(encode(path, pictures, "libx264", options, start).read_bytes() for pictures, start in parts)
    )
    return path


def assert_reads_in_any_order(path, frames):
    video = open_footage(path).video
    assert [frame_number(picture) for picture in video] == list(range(frames))
    assert [frame_number(video[i]) for i in range(frames)] == list(range(frames))
    order = np.random.default_rng(0).permutation(frames)
    assert [frame_number(picture) for picture in video[order]] == order.tolist()


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "libx264", {"x264-params": "b-adapt=0:keyint=10:scenecut=0"}),
        ("a.avi", "libx264", {"x264-params": "b-adapt=0:keyint=7:scenecut=0:open-gop=1"}),
        ("a.avi", "mpeg4", {"bf": "2", "g": "10", "b": "2M"}),
        ("a.wmv", "libx264", {"x264-params": "b-adapt=0:keyint=10"}),
        ("a.flv", "libx264", {"x264-params": "b-adapt=0:keyint=10"}),
        ("a.mpeg", "mpeg2video", {"bf": "2", "g": "10", "b": "2M"}),
        ("a.mpg", "mpeg1video", {"b": "2M"}),
        ("a.ts", "libx264", {"x264-params": "b-adapt=0:keyint=7:scenecut=0:open-gop=1"}),
    ],
)
def test_reordered_frames_come_once_each(tmp_path, name, codec, options):
    assert_reads_in_any_order(encode(tmp_path / name, numbered_frames(45), codec, options), 45)


def test_an_mp4_that_was_copied_from_an_avi_is_in_order_too(tmp_path):
    avi = encode(tmp_path / "a.avi", numbered_frames(45), options={"x264-params": "b-adapt=0:keyint=10"})
    with av.open(str(avi)) as source, av.open(str(tmp_path / "a.mp4"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.pts, packet.stream = packet.dts, stream
            copy.mux(packet)
    assert_reads_in_any_order(tmp_path / "a.mp4", 45)


@pytest.mark.parametrize("starts", [(0, 0, 0), (900, 0, 5), (0, 9000, 30)])
def test_a_clock_that_restarts_runs_on(tmp_path, starts):
    path = joined(tmp_path / "a.ts", *zip(np.split(numbered_frames(45), 3), starts, strict=True))
    assert_reads_in_any_order(path, 45)
    assert "clock restarts" in open_footage(path).remarks[0]


def test_a_change_of_resolution_keeps_the_crop_and_a_change_of_shape_is_refused(tmp_path):
    small, large = np.zeros((5, 48, 64, 3), np.uint8), np.zeros((5, 96, 128, 3), np.uint8)
    small[:, :24, 32:] = large[:, :48, 64:] = 200
    path = joined(tmp_path / "a.ts", (small, 0), (large, 5))
    assert_allclose(
        np.stack(list(open_footage(path, crop=(36, 2, 62, 20)).video)), np.full((10, 18, 26, 3), 200), atol=8
    )
    with pytest.raises(HandcastError, match=r"changes shape.*64×48 to 96×128"):
        list(open_footage(joined(path, (small, 0), (large.swapaxes(1, 2), 5))).video)


@pytest.mark.parametrize("name", ["a.mp4", "a.mts"])
@pytest.mark.parametrize(("aspect", "width"), [(Fraction(3, 2), 96), (Fraction(3, 4), 48)])
def test_pixels_are_made_square(tmp_path, name, aspect, width):
    def setup(stream):
        stream.codec_context.sample_aspect_ratio = aspect

    footage = open_footage(encode(tmp_path / name, numbered_frames(20), setup=setup), fov=90)
    assert footage.video.size == footage.video[1].shape[:2] == (48, width)
    assert_allclose(np.diag(footage.intrinsics), [width / 2, width / 2, 1])


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("x", "y"), [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_each_display_matrix_moves_a_mark_where_the_standard_says(tmp_path, x, y, swapped):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[4:12, 16:24] = 255
    data = bytearray(encode(tmp_path / "a.mp4", [stored]).read_bytes())
    matrix, at = np.array([[0, x], [y, 0]] if swapped else [[x, 0], [0, y]]), data.index(b"tkhd") + 44
    data[at : at + 36] = struct.pack(">9i", *matrix[0] << 16, 0, *matrix[1] << 16, 0, 0, 0, 1 << 30)
    (tmp_path / "a.mp4").write_bytes(data)
    picture = open_footage(tmp_path / "a.mp4").video[0]
    found = np.argwhere(picture[..., 0] > 128).mean(0) - (np.array(picture.shape[:2]) - 1) / 2
    assert_allclose(found[::-1], np.array([19.5 - 31.5, 7.5 - 23.5]) @ matrix, atol=0.5)


def hdr(path, light, transfer):
    """A flat picture of BT.709 light, as a multiple of the reference white."""
    wide = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]) @ light
    if transfer == "pq":
        y = (wide * 203 / 10000) ** (2610 / 16384)
        r, g, b = ((3424 / 4096 + 2413 / 128 * y) / (1 + 2392 / 128 * y)) ** (2523 / 32)
    else:
        e = (wide * 203 / 1000) ** (1 / 1.2)
        r, g, b = np.where(
            e < 1 / 12, np.sqrt(3 * e), 0.17883277 * np.log((12 * e - 0.28466892).clip(1e-9)) + 0.55991073
        )
    luma = 0.2627 * r + 0.678 * g + 0.0593 * b
    values = 64 + 876 * luma, 512 + 896 * (b - luma) / 1.8814, 512 + 896 * (r - luma) / 1.4746
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "0"})
        stream.width, stream.height, stream.pix_fmt, codec = 64, 48, "yuv420p10le", stream.codec_context
        codec.color_primaries, codec.colorspace, codec.color_trc = 9, 9, 16 if transfer == "pq" else 18
        frame = av.VideoFrame(64, 48, "yuv420p10le")
        for plane, value in zip(frame.planes, values, strict=True):
            plane.update(np.full(plane.buffer_size // 2, round(value), "<u2").tobytes())
        container.mux([*stream.encode(frame), *stream.encode()])
    return next(VideoFile.open(path).frames((24, 32)))[5, 5].astype(int)


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr_keeps_ordinary_colours_and_tells_highlights_apart(tmp_path, transfer):
    for colour in ([200, 150, 120], [40, 40, 40], [60, 140, 190]):
        assert_allclose(hdr(tmp_path / "a.mov", (np.array(colour) / 255) ** 2.4, transfer), colour, atol=4)
    white, brighter, peak = (hdr(tmp_path / "a.mov", np.full(3, light), transfer)[1] for light in (1, 2, 4.5))
    assert 220 < white < brighter - 5 < peak - 8


@pytest.mark.parametrize(("captured", "shown"), [("240.0", range(0, 57, 8)), ("60", range(57)), ("junk", range(57))])
def test_slow_motion_is_read_in_real_time(tmp_path, captured, shown):
    footage = open_footage(encode(tmp_path / "a.mp4", numbered_frames(57), tags={"com.android.capture.fps": captured}))
    assert [frame_number(picture) for picture in footage.video] == list(shown)
    assert_allclose(footage.times, np.arange(len(shown)) / 30, atol=1e-3)


def test_a_time_lapse_is_refused(tmp_path):
    with pytest.raises(HandcastError, match="time-lapse"):
        open_footage(encode(tmp_path / "a.mp4", numbered_frames(9), tags={"com.android.capture.fps": "0.5"}))


def test_tags_may_be_in_any_encoding(tmp_path):
    path = encode(tmp_path / "a.mov", numbered_frames(3))
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "Видео дорожк".encode("cp1251")))
    assert_reads_in_any_order(path, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_main_stream_is_read_and_not_a_preview(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        films = {
            container.add_stream("libx264", 30): p for p in (255 - numbered_frames(9, (24, 32)), numbered_frames(9))
        }
        for stream, pictures in films.items():
            stream.height, stream.width = pictures.shape[1:3]
        for stream, pictures in films.items():
            for picture in (*pictures, None):
                container.mux(stream.encode(None if picture is None else av.VideoFrame.from_ndarray(picture, "rgb24")))
    assert_reads_in_any_order(tmp_path / name, 9)
    assert "2 video streams" in open_footage(tmp_path / name).remarks[0]


def test_what_we_write_says_how_its_colours_are_coded_and_whether_it_is_footage(tmp_path):
    for result in (False, True):
        write_video(tmp_path / "a.mp4", [np.full((720, 64, 3), [200, 40, 90], np.uint8)], 30, result=result)
        assert is_result(tmp_path / "a.mp4") == result
    with av.open(str(tmp_path / "a.mp4")) as container:
        frame = next(container.decode())
    assert (frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc) == (6, 1, 1, 1)
    assert_allclose(frame.to_ndarray(format="rgb24")[9, 9], [200, 40, 90], atol=3)
