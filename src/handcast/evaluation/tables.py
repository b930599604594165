"""A table of text, for a terminal or for Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from handcast.progress import printable

Figures = dict[str | tuple[str, str], tuple[str, int]]
# Characters: of the labels and of any other column, at most, and from one column to the next.
_LABELS, _WIDEST, _BETWEEN = 26, 28, 3


@dataclass(frozen=True)
class TextTable:
    heads: list[str]
    lines: list[list[str]]
    caption: str

    @staticmethod
    def of(rows: Sequence[Any], figures: Figures, caption: str) -> "TextTable":
        """A column for each model, so that it fits a narrow terminal."""
        lines = [
            [label, *(figure(row, name, digits) if isinstance(name, str) else _gap(row, *name, digits) for row in rows)]
            for name, (label, digits) in figures.items()
            if isinstance(name, str) or any(name[1] in row.differences for row in rows)
        ]
        return TextTable(["", *(row.name for row in rows)], lines, caption)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """No number is broken: an interval goes under its figure, and columns that do not fit go in another table."""
        labels, *columns = zip(*([*map(printable, row)] for row in (self.heads, *self.lines)), strict=True)
        label_width = min(_LABELS, max(map(cell_len, labels)))
        groups, used = list[list[tuple[Sequence[str], int]]](), options.max_width
        for head, *cells in columns:
            cells = [cell.replace(" (", "\n(") for cell in cells]
            # Only words are wrapped.
            parts = [part for cell in cells for part in cell.split("\n" if "(" in cell else " ")]
            width = min(_WIDEST, max(cell_len(part) for part in (*parts, *head.split())))
            if (used := used + width + _BETWEEN) > options.max_width:
                groups.append([])
                used = label_width + width + _BETWEEN
            groups[-1].append(([head, *cells], width))
        for group in groups:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            table.add_column(Text(labels[0]), width=label_width)
            for cells, width in group:  # type: ignore[assignment]
                table.add_column(Text(cells[0]), justify="right", width=width, overflow="fold")
            for row in list(zip(labels, *(cells for cells, _ in group), strict=True))[1:]:
                table.add_row(*map(Text, row))
            yield from (table, Text())
        yield Text(printable(self.caption))

    def _repr_markdown_(self) -> str:
        return self.markdown()

    def markdown(self) -> str:
        rows = [[*map(_escaped, row)] for row in (self.heads, *self.lines)]
        rows.insert(1, ["---", *["---:"] * (len(self.heads) - 1)])
        return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{_escaped(self.caption)}\n"


def figure(row: Any, name: str, digits: int = 1) -> str:
    """With its interval, if it has one."""
    low, high = row.intervals.get(name, (None, None))
    return cell(getattr(row, name), digits) + ("" if low is None else f" ({cell(low, digits)}–{cell(high, digits)})")


def _gap(row: Any, name: str, rival: str, digits: int) -> str:
    if (gap := row.differences.get(rival, {}).get(name)) is None:
        return cell(None)
    interval = "" if gap.low is None else f" ({gap.low:+.{digits}f} to {gap.high:+.{digits}f})"
    return f"{gap.mean:+.{digits}f}{interval}"


def cell(value: float | str | list | None, digits: int = 1) -> str:
    if isinstance(value, list):
        return " ".join(cell(item, digits) for item in value) or "none"
    if isinstance(value, str):
        return value
    return "–" if value is None else f"{value:.{digits}f}"


def _escaped(text: str) -> str:
    """Names of models and data sets stay text."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$]", r"\\\g<0>", printable(text))
