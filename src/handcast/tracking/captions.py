"""A table of `video,text`, as people and spreadsheets save one."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from handcast.errors import HandcastError, naming
from handcast.files import require_file

_COLUMNS = ("video", "text")


class Caption(NamedTuple):
    line: int
    video: str
    text: str


def read_captions(path: Path) -> list[Caption]:
    with naming(path):
        try:
            return _parse(require_file(path).read_text("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise HandcastError('it is not UTF-8 text; save it as "CSV UTF-8"') from error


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


def _parse(table: str) -> list[Caption]:
    lines = io.StringIO(table).readlines()
    for skipped, line in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            header = [cell.strip().strip('"').casefold() for cell in line.split(delimiter)]
            if set(_COLUMNS) <= set(header):
                return _rows(lines[skipped:], skipped, delimiter)
    raise HandcastError("it has no header row with the columns video and text; add one")


def _rows(lines: list[str], skipped: int, delimiter: str) -> list[Caption]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    captions = []
    try:
        header = [cell.strip().casefold() for cell in next(reader)]
        if any(header.count(column) != 1 for column in _COLUMNS):
            raise HandcastError("its header must name the columns video and text once each")
        for row in reader:
            line, cells = skipped + reader.line_num, [cell.strip() for cell in row] + [""] * len(header)
            if any(cells[len(header) :]):
                raise HandcastError(f"line {line} has more cells than the header; put quotes around its text")
            video, text = (cells[header.index(column)] for column in _COLUMNS)
            if text and not video:
                raise HandcastError(f"line {line} has a text and no video; name the video")
            if text:
                captions.append(Caption(line, video, " ".join(text.split())))
    except csv.Error as error:
        raise HandcastError(f"line {skipped + reader.line_num} is not valid CSV ({error}); check its quotes") from error
    return captions


def _parts(name: str) -> tuple[str, ...]:
    # macOS stores accents apart from their letters, and Windows writes paths with backslashes.
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/")).parts
