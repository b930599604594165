"""Work shared between processes."""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed
from joblib.externals.loky import BrokenProcessPool

from handcast.errors import HandcastError

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None, died: Callable[[T], R] | None = None
) -> Generator[R]:
    """`map`, in order, on one process a core unless `workers` says. It runs a bounded way ahead.

    `died` gives the result of an item that kills its process; without it, that is an error.
    A caller that may fail must close it, or work is still being handed out as Python exits.
    """
    workers = cpu_count() if workers is None else workers
    if workers < 1:
        raise HandcastError(f"workers is {workers}; give 1 or more")
    remaining, group, crashed = iter(items), deque[T](), False
    while group or (group := deque(islice(remaining, 32 * workers))):
        try:
            with closing(_mapped(function, list(group), workers if len(group) > 1 or crashed else 1)) as results:
                for result in results:
                    group.popleft()
                    yield result
        except BrokenProcessPool as error:
            if died is None:
                raise HandcastError("a worker process died, perhaps for lack of memory; try fewer --workers") from error
            # Any of those in progress may be to blame, so the first runs alone.
            suspect, crashed = group.popleft(), True
            try:
                yield from _mapped(function, [suspect], workers)
            except BrokenProcessPool:
                yield died(suspect)


def _mapped(function: Callable[[T], R], items: list[T], workers: int) -> Generator[R]:
    pool = Parallel(
        workers, return_as="generator", idle_worker_timeout=30, initializer=_end_with, initargs=(os.getpid(),)
    )
    results = pool(map(delayed(function), items))
    try:
        for result in results:  # noqa: UP028
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):  # It would scold a caller that stopped early.
            results.close()


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would otherwise wait for it for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
