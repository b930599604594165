"""Progress bars and notes for people, on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing import parent_process
from types import SimpleNamespace
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

T = TypeVar("T")
_SECONDS_BETWEEN_LINES, _MOST_NOTES = 30, 12

# Markup is off because file names and captions pass through here.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Listener(Protocol):
    """Hears in one thread what the terminal is told. It may raise from `progress`, to stop the work."""

    def note(self, message: str) -> None: ...
    def progress(self, message: str) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def notes_kept() -> Iterator[list[str]]:
    """Yields a list, which gets this thread's notes too."""
    notes: list[str] = []
    before = listener.set(SimpleNamespace(note=notes.append, progress=lambda _: None))
    try:
        yield notes
    finally:
        listener.reset(before)


def tell_progress(message: str) -> None:
    if (own := listener.get()) is not None:
        own.progress(message)


def printable(text: str) -> str:
    """One line with no control characters, which a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)


def note(message: str) -> None:
    """Tell the user something, in one line."""
    console.print(printable(message))
    if (own := listener.get()) is not None:
        own.note(message)


class Notes:
    """Says each thing once, and only the first few: a batch or a stream would say them over and over."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, *messages: str) -> None:
        for message in messages:
            if message not in self._said and len(self._said) < _MOST_NOTES:
                self._said.add(message)
                note(message + " (further such notes are left out)" * (len(self._said) == _MOST_NOTES))


def progress_bar(count: ProgressColumn | None = None) -> Progress:
    """A bar that shows on a terminal, and stays out of logs."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        count or MofNCompleteColumn(),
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
                console.print(printable(f"{description} {done}/{total}"))
                noted = time.monotonic()
            tell_progress(f"{description} {done}/{total}")
            yield item


@contextmanager
def download_progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the bytes so far and in all, which it shows as a bar or as a line now and then."""
    console.print(printable(f"downloading {what}"))
    noted, shown = time.monotonic(), 0
    with progress_bar(DownloadColumn()) as bar:
        line = bar.add_task("downloading", total=None)

        def show(done: int, total: int) -> None:
            nonlocal noted, shown
            bar.update(line, completed=done, total=total or None)
            state = f"{done / 1e6:.0f} of {total / 1e6:.0f} MB" if total else "waiting for an answer"
            tell_progress(f"downloading {what}: {state}")
            # Where there is no bar: as the first bytes come, and then every few seconds.
            if not console.is_terminal and (time.monotonic() - noted > 10 or (done > 10**6 and not shown)):
                console.print(state)
                noted, shown = time.monotonic(), done

        yield show
