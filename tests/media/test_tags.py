"""Focal lengths in videos, laid out as QuickTime's metadata atoms are."""

import struct

import av
import numpy as np
import pytest

from handcast.media.footage import open_footage
from handcast.media.tags import tagged_focal_length

KEY = "com.apple.quicktime.camera.focal_length.35mm_equivalent"


def atom(kind, *parts):
    return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)


def meta(kind, value, version=b""):
    names = atom(b"mdta", b"com.apple.quicktime.camera.lens_model"), atom(b"mdta", KEY.encode())
    values = (1, 1, b"back camera 5.1mm f/1.6"), (2, kind, value)
    items = [atom(n.to_bytes(4), atom(b"data", struct.pack(">II", t, 0x15C7), v)) for n, t, v in values]
    handler, keys = atom(b"hdlr", bytes(8), b"mdta", bytes(14)), atom(b"keys", struct.pack(">II", 0, 2), *names)
    return atom(b"meta", version, handler, keys, atom(b"ilst", *items))


def film(path, in_track=b"", tags=None, rotation=0):
    """96×72, whose diagonal is 120."""
    with av.open(str(path), "w", options={"movflags": "use_metadata_tags"} if tags else {}) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream("libx264", 30, width=96, height=72)
        stream.set_display_rotation(rotation)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((72, 96, 3), np.uint8), "rgb24")))
        container.mux(stream.encode())
    if in_track:
        data = path.read_bytes()
        movie = data.rindex(b"moov") - 4
        track = data.index(b"trak", movie) - 4
        end = track + int.from_bytes(data[track : track + 4])
        longer = atom(b"trak", data[track + 8 : end], in_track)
        path.write_bytes(data[:movie] + atom(b"moov", data[movie + 8 : track], longer, data[end:]))
    return path


@pytest.mark.parametrize(
    "tag",
    [
        meta(1, b"26"),
        meta(1, b"26.00mm"),
        meta(1, b"26", version=bytes(4)),
        meta(21, b"\x1a"),
        meta(22, struct.pack(">Q", 26)),
        meta(23, struct.pack(">f", 26)),
    ],
    ids=["text", "unit", "mp4", "byte", "long", "float"],
)
@pytest.mark.parametrize("rotation", [0, 90])
def test_a_tracks_own_tag_gives_the_focal_length_either_way_up(tmp_path, tag, rotation):
    footage = open_footage(film(tmp_path / "a.mov", tag, rotation=rotation))
    assert footage.intrinsics[0, 0] == pytest.approx(26 * 120 / np.hypot(36, 24), rel=1e-3)
    assert not footage.caveat and "26 mm" in footage.remarks[0]
    assert open_footage(tmp_path / "a.mov", fov=90).intrinsics[0, 0] == pytest.approx(36 if rotation else 48)


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_an_ordinary_tag_counts_too(tmp_path, name):
    assert tagged_focal_length(film(tmp_path / name, tags={KEY: "13"})) == 13


@pytest.mark.parametrize("tag", [b"", meta(1, b"0"), meta(1, b"wide"), meta(23, b"\1"), meta(1, b"26")[:-9]])
def test_a_missing_or_damaged_tag_leaves_the_guess(tmp_path, tag):
    assert "is a guess" in open_footage(film(tmp_path / "a.mov", tag)).caveat
