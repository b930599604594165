"""The focal length that a phone writes into a video.

An iPhone keeps it in the video track's own `meta` atom, which FFmpeg passes over, so the atoms are walked here.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from handcast.media.decoding import opened

_KEY = "com.apple.quicktime.camera.focal_length.35mm_equivalent"
# Millimetres. Anything else is a placeholder or damage.
_SHORTEST, _LONGEST = 8, 1000
# Bounds on the work for a file that is not made of atoms.
_MOST_ATOMS, _LONGEST_VALUE = 1000, 256


class _Atom(NamedTuple):
    kind: bytes
    # Of its contents, in the file.
    start: int
    stop: int


def tagged_focal_length(path: Path, stream: int = 0) -> float | None:
    """In millimetres on 35 mm film, for one of a file's video streams."""
    with opened(path) as container:
        video = container.streams.video[stream]
        # Other apps, and copies into other containers, have it among the ordinary tags.
        values = [value for key, value in (container.metadata | video.metadata).items() if key.lower() == _KEY]
        track = video.index
    with suppress(struct.error), path.open("rb") as file:
        values = [*_track_values(file, _Atom(b"", 0, path.stat().st_size), track), *values]
    for value in values:
        number = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:mm)?[\s\0]*", value.replace(",", "."))
        if number and _SHORTEST <= float(number[1]) <= _LONGEST:
            return float(number[1])
    return None


def _track_values(file: BinaryIO, whole: _Atom, number: int) -> Iterator[str]:
    """`keys` lists the names, and each item of `ilst` has its name's number, from 1, for a kind."""
    for track in _find(file, whole, b"moov", b"trak")[number : number + 1]:
        for meta in _find(file, track, b"meta"):
            # MP4's `meta` starts with a version, and QuickTime's does not.
            contents = meta._replace(start=meta.start + 4 * _read(file, meta).startswith(bytes(4)))
            for keys in _find(file, contents, b"keys"):
                for place, key in enumerate(_children(file, keys._replace(start=keys.start + 8)), 1):
                    if _read(file, key) == _KEY.encode():
                        items = _find(file, contents, b"ilst", place.to_bytes(4), b"data")
                        yield from (_text(_read(file, item)) for item in items)


def _text(data: bytes) -> str:
    """A `data` atom holds a type, a locale and the value."""
    kind, value = int.from_bytes(data[:4]), data[8:]
    if kind in (21, 22):
        return str(int.from_bytes(value))
    if kind in (23, 24):
        return str(*struct.unpack(">f" if kind == 23 else ">d", value))
    return value.decode(errors="replace")


def _find(file: BinaryIO, parent: _Atom, *kinds: bytes) -> list[_Atom]:
    """The atoms at the end of a path of kinds."""
    found = [parent]
    for kind in kinds:
        found = [atom for outer in found for atom in islice(_children(file, outer), _MOST_ATOMS) if atom.kind == kind]
    return found


def _children(file: BinaryIO, parent: _Atom) -> Iterator[_Atom]:
    at = parent.start
    while at + 8 <= parent.stop:
        file.seek(at)
        size, kind = struct.unpack(">I4s", file.read(8))
        # A size of 1 is followed by the real one, and 0 means all that is left.
        size = int.from_bytes(file.read(8)) if size == 1 else size or parent.stop - at
        if not file.tell() <= at + size <= parent.stop:
            return
        yield _Atom(kind, file.tell(), at := at + size)


def _read(file: BinaryIO, atom: _Atom) -> bytes:
    file.seek(atom.start)
    return file.read(min(atom.stop - atom.start, _LONGEST_VALUE))
