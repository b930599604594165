"""A table of text, for a terminal or for Markdown."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rich.table import Column, Table
from rich.text import Text

from handcast.progress import printable

Figures = dict[str | tuple[str, str], tuple[str, int]]


class TextTable(NamedTuple):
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

    def for_terminal(self) -> Table:
        columns = [Column(Text(printable(head)), justify="right", overflow="fold") for head in self.heads[1:]]
        table = Table(
            Column(self.heads[0], no_wrap=True), *columns, caption=Text(printable(self.caption)), caption_justify="left"
        )
        for line in self.lines:
            table.add_row(*map(Text, line))
        return table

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
