"""A data set's episodes, worst first: as values, or as one page with pictures."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from handcast.data import Dataset, Episode
from handcast.data.quality import Quality, quality_of
from handcast.data.showing import episode_figure
from handcast.errors import HandcastError
from handcast.files import PathLike, atomic
from handcast.progress import with_progress
from handcast.readers import read_all

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 15px system-ui, sans-serif; max-width: 1170px; margin: 1em auto; padding: 0 1em }}
table {{ border-collapse: collapse; width: 100% }}
th {{ position: sticky; top: 0; background: Canvas }}
th, td {{ padding: 0.3em 0.5em; text-align: right; white-space: nowrap }}
th:first-child, td:first-child {{ text-align: left; white-space: normal; overflow-wrap: anywhere }}
tr.episode {{ border-top: 1px solid #8886; font-weight: 600 }}
td p {{ margin: 0.3em 0 }}
</style>
<h1>{title}</h1>
<p>{count} episodes, worst first. Under the pictures, blue shows when the left hand is tracked, purple the right, and
orange when the camera is lost. Gaps are stretches without a hand: how many, and the longest.</p>
<table>
"""


class Inspection(Sequence[Quality]):
    """Each episode's `Quality`, worst first. It keeps only their order, and works the rest out as it is asked."""

    def __init__(self, episodes: Sequence[Episode], title: str) -> None:
        scores = np.fromiter(map(quality_of, with_progress(episodes, "reading")), float, len(episodes))
        self.episodes, self._title, self._order = episodes, title, scores.argsort(kind="stable")

    def __len__(self) -> int:
        return len(self._order)

    def __repr__(self) -> str:
        return f"Inspection({self._title!r}, {len(self)} episodes)"

    def __getitem__(self, rank: Any) -> Any:
        if isinstance(rank, slice):
            return [self[each] for each in range(len(self))[rank]]
        return Quality.of(self.episodes[number := int(self._order[rank])], number)

    def __iter__(self) -> Iterator[Quality]:
        return (Quality.of(episode, number) for number, episode in self._numbered())

    def write_report(self, path: PathLike, thumbnails: int = 200, overwrite: bool = False) -> None:
        """One HTML page that needs no other file. The worst `thumbnails` episodes have pictures."""
        require_report_path(path := Path(path), overwrite)
        with atomic(path, overwrite) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(self._page(thumbnails))

    def _page(self, thumbnails: int) -> Iterator[str]:
        yield _HEAD.format(title=escape(self._title), count=len(self))
        for rank, (number, episode) in enumerate(with_progress(self._numbered(), "drawing", len(self))):
            cells = {"episode": episode.name or str(number)} | Quality.of(episode).cells()
            if rank == 0:
                yield f"<tr>{''.join(f'<th>{head}</th>' for head in cells)}</tr>\n"
            yield f'<tr class="episode">{"".join(f"<td>{escape(cell)}</td>" for cell in cells.values())}</tr>\n'
            if rank < thumbnails:
                yield f'<tr><td colspan="{len(cells)}">{episode_figure(episode)}</td></tr>\n'
        yield "</table></html>\n"

    def _numbered(self) -> Iterator[tuple[int, Episode]]:
        episodes, numbers = self.episodes, map(int, self._order)
        if isinstance(episodes, Dataset):
            return zip(numbers, episodes.stream(self._order), strict=True)
        return ((number, episodes[number]) for number in numbers)


def inspect(source: Sequence[Episode] | Episode | PathLike) -> Inspection:
    """Rank the episodes of a data set, a list or a file by how far they can be trusted."""
    if isinstance(source, Episode):
        return Inspection([source], source.name)
    if isinstance(source, Sequence) and not isinstance(source, str):
        return Inspection(source, source.path.name if isinstance(source, Dataset) else "episodes")
    return Inspection(read_all(source), Path(source).resolve().name)


def require_report_path(path: Path, overwrite: bool) -> None:
    """By its suffix, a report cannot be one of the inputs."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise HandcastError(f"{path} does not name a page; give an .html file")
    if path.is_dir() or (path.exists() and not overwrite):
        raise HandcastError(f"{path} already exists; choose another --report, or pass --overwrite")
