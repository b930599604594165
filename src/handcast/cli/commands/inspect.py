from collections.abc import Iterable, Sequence
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from tyro.conf import Positional, arg

from handcast.errors import HandcastError
from handcast.progress import note, printable, with_progress

if TYPE_CHECKING:
    from handcast.data.quality import Quality


def main(
    path: Positional[Path],
    json: bool = False,
    worst: Annotated[int, arg(metavar="N")] = 50,
    report: Annotated[Path | None, arg(metavar="FILE")] = None,
    thumbnails: Annotated[int, arg(metavar="N")] = 200,
    overwrite: bool = False,
) -> None:
    """Describe an episode file, a prediction or a data set, and list its episodes, worst first.

    Args:
        path: The file, or the data set's folder.
        json: Print one JSON document, with every episode.
        worst: How many episodes the terminal lists.
        report: Also write one HTML page of every episode.
        thumbnails: How many of the worst have pictures there.
        overwrite: Replace that page.
    """
    from handcast.curation.inspecting import Inspection, require_report_path
    from handcast.data import Dataset, Prediction
    from handcast.data.summary import summarise
    from handcast.readers import read_all

    if min(worst, thumbnails) < 0:
        raise HandcastError("--worst and --thumbnails are counts; give 0 or more")
    if report:
        require_report_path(report, overwrite)
    summary: dict[str, Any]
    episodes = read_all(path)
    if isinstance(episodes, Dataset):
        summary = {"kind": "data set"} | summarise(with_progress(episodes, "reading"))
    elif isinstance(episodes, Prediction):
        summary = {"kind": "prediction", "samples": len(episodes)} | summarise([episodes[0]])
    else:
        summary = {"kind": "episode", "name": episodes[0].name, "size": episodes[0].size} | summarise(episodes)
    ranked = Inspection(episodes, path.resolve().name)
    if report:
        ranked.write_report(report, thumbnails, overwrite)
        note(f"wrote {report}")
    if json:
        return _print_json(summary, ranked)
    facts = Table.grid(Column(width=20), Column(overflow="fold"))
    for key, value in summary.items():
        facts.add_row(key.replace("_", " "), Text(printable(_plain(value))))
    Console().print(facts, *([Text(), _table(ranked[:worst], len(ranked))] if worst else []))


def _print_json(summary: dict[str, Any], ranked: Iterable["Quality"]) -> None:
    """An episode at a time."""
    print(dumps(summary | {"worst_first": []}, indent=2).removesuffix("]\n}"), end="")
    for rank, quality in enumerate(ranked):
        print("," * bool(rank), dumps(quality._asdict()), sep="\n    ", end="")
    print("\n  ]\n}")


def _table(worst: Sequence["Quality"], count: int) -> Table:
    caption = "Gaps are stretches without a hand: how many, and the longest."
    caption += f" These are the worst {len(worst)} of {count}; --worst lists more." * (len(worst) < count)
    columns = [Column(head, justify="right", no_wrap=True) for head in worst[0].cells()]
    table = Table(Column("episode", overflow="fold"), *columns, caption=caption, caption_justify="left")
    table.box, table.padding, table.pad_edge, table.show_edge = box.SIMPLE_HEAD, (0, 0, 0, 1), False, False
    for quality in worst:
        table.add_row(Text(printable(quality.name) or str(quality.number)), *quality.cells().values())
    return table


def _plain(value: object) -> str:
    if isinstance(value, dict):
        value = ", ".join(f"{key}: {item}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        value = (" | " if isinstance(value, list) else " × ").join(map(str, value))
    return "none" if value in (None, "") else str(value)
