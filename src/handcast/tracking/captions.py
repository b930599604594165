"""A table of `video,text`, as people and spreadsheets save one."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from handcast.errors import HandcastError, naming
from handcast.tables import read_columns


class Caption(NamedTuple):
    line: int
    video: str
    text: str


def read_captions(path: Path) -> list[Caption]:
    captions = []
    with naming(path):
        for line, cells in read_columns(path, ("video", "text")).rows:
            video, text = map(str.strip, cells)
            if text and not video:
                raise HandcastError(f"line {line} has a text and no video; name the video")
            if text:
                captions.append(Caption(line, video, " ".join(text.split())))
    return captions


def match_captions(captions: Sequence[Caption], names: Sequence[str]) -> tuple[dict[str, str], list[Caption]]:
    """The text for each of the files' relative paths that has one, and the captions that name no file.

    A caption may give more or less of a file's path, leave out its suffix, and differ in letter case.
    """
    whole, endings = defaultdict(set), defaultdict(set)
    for name in names:
        for parts in (_parts(name), _parts(str(PurePosixPath(name).with_suffix("")))):
            whole[parts].add(name)
            for start in range(len(parts)):
                endings[parts[start:]].add(name)
    chosen: dict[str, Caption] = {}
    unused, exact = [], set(names)
    for caption in captions:
        parts = _parts(caption.video)
        longer = (whole[parts[start:]] for start in range(len(parts)) if parts[start:] in whole)
        found = {caption.video} & exact or whole.get(parts) or endings.get(parts) or next(longer, set())
        if len(found) > 1:
            raise HandcastError(
                f"line {caption.line}: {caption.video} could be {' or '.join(sorted(found)[:2])}; give its whole path"
            )
        if not found:
            unused.append(caption)
        elif (earlier := chosen.setdefault(min(found), caption)).text != caption.text:
            raise HandcastError(
                f"lines {earlier.line} and {caption.line} give {caption.video} different texts; keep one"
            )
    return {name: caption.text for name, caption in chosen.items()}, unused


def _parts(name: str) -> tuple[str, ...]:
    # macOS stores accents apart from their letters, and Windows writes paths with backslashes.
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/")).parts
