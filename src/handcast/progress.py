"""Progress bars and notes for people, on standard error."""

import time
from collections.abc import Iterable, Iterator, Sized
from multiprocessing import parent_process
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 30

# Markup is off because file names and captions pass through here.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: str) -> str:
    """One line with no control characters, which a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)


def note(message: str) -> None:
    """Tell the user something, in one line."""
    console.print(printable(message))


def progress_bar() -> Progress:
    """A bar that shows on a terminal, and stays out of logs."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


def with_progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate under a progress bar or, away from a terminal, with a line now and then. Workers show neither."""
    if parent_process() is not None:
        yield from items
        return
    total, noted = len(items) if isinstance(items, Sized) else total, time.monotonic()
    with progress_bar() as bar:
        for done, item in enumerate(bar.track(items, total=total, description=description)):
            if not console.is_terminal and time.monotonic() - noted > _SECONDS_BETWEEN_LINES:
                note(f"{description} {done}/{total}")
                noted = time.monotonic()
            yield item
