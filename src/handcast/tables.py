"""Text files and tables, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import ftfy

from handcast.errors import HandcastError
from handcast.files import require_file

# Another script's code page, read as Windows-1252, gives runs that no Western word has.
_GARBLED = re.compile(r"[^\x00-\x7f]{5}|(?:ƒ.){2}")
_DELIMITERS, _MOST_TITLE_ROWS = ",;\t|", 100


class Table(NamedTuple):
    # Each row that is not blank: its line in the file, and its cells of the columns that were asked for.
    rows: Iterator[tuple[int, list[str]]]
    delimiter: str
    # At least as many as there are rows.
    lines: int
    # The header's other names.
    unused: list[str]


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, so that is written after an apostrophe."""
    return "'" * (cell.lstrip().startswith(("=", "+", "-", "@", "'")) or cell[:1] == " ") + cell


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with its mark, or what Excel saves as plain CSV in Western Europe and the Americas."""
    with suppress(UnicodeDecodeError):
        text, encoding = ftfy.guess_bytes(require_file(path).read_bytes())
        if "\0" not in text and (encoding.startswith("utf") or not _GARBLED.search(text)):
            return text.removeprefix("\ufeff")
    raise HandcastError(f'{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as "CSV UTF-8"')


def read_columns(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """The header is the row that names most of the columns, in any letter case. Errors do not name the file.

    The cells of the `optional` columns follow the others, and are empty if there is no such column.
    """
    lines = io.StringIO(read_text(path), newline=None).readlines()
    headers = (
        (sum(name in cells for name in columns), -number, delimiter, cells)
        for number, line in enumerate(lines[:_MOST_TITLE_ROWS])
        for delimiter in _DELIMITERS
        if len(cells := [cell.strip().strip('"').strip().casefold() for cell in line.split(delimiter)]) > 1
    )
    found, above, delimiter, _ = max(headers, default=(0, 0, ",", []))
    if not found:
        wanted = " and ".join(columns) if len(columns) < 3 else f"{', '.join(columns[:3])} and so on"
        raise HandcastError(f"it has no header row with the columns {wanted}; add one")
    rows = _rows(lines, -above, delimiter)
    names = [cell.strip() for cell in next(rows)[1]]
    header, wanted_names = [name.casefold() for name in names], (*columns, *optional)
    for name in (name for name in wanted_names if header.count(name) > 1 or (name in columns and name not in header)):
        raise HandcastError(f"its header must name one column {name}, and names {header.count(name)}; mend it")
    places = [header.index(name) if name in header else None for name in wanted_names]

    def chosen() -> Iterator[tuple[int, list[str]]]:
        for line, cells in rows:
            if any(map(str.strip, cells[len(header) :])):
                raise HandcastError(f"line {line} has more cells than the header; put quotes around its text")
            cells += [""] * (len(header) - len(cells))
            yield line, ["" if place is None else cells[place] for place in places]

    unused = [name for name in names if name and name.casefold() not in wanted_names]
    return Table(chosen(), delimiter, len(lines) + above - 1, unused)


def _rows(lines: list[str], skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield skipped + reader.line_num, row
    except csv.Error as error:
        raise HandcastError(f"line {skipped + reader.line_num} is not valid CSV ({error}); check its quotes") from error
