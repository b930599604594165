"""Work shared between processes."""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, TypeVar

from joblib import Parallel, delayed
from joblib.parallel import LokyBackend, get_active_backend

from handcast.errors import HandcastError

T = TypeVar("T")
R = TypeVar("R")
# What loky, Dask and Ray raise when a worker dies. The last two need not be installed.
_DEATHS = {"BrokenProcessPool", "KilledWorker", "RayActorError", "WorkerCrashedError"}


def in_parallel(
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None, died: Callable[[T], R] | None = None
) -> Generator[R]:
    """`map`, in order, on one process a core unless `workers` says. It runs a bounded way ahead.

    The cores are this machine's, or those of the cluster that joblib has been given.
    `died` gives the result of an item that kills its process; without it, that is an error.
    A caller that may fail must close it, or work is still being handed out as Python exits.
    """
    backend = get_active_backend()[0]
    workers = backend.effective_n_jobs(-1) if workers is None else workers
    if workers < 1:
        raise HandcastError(f"workers is {workers}; give 1 or more")
    remaining, group, crashed = iter(items), deque[T](), False
    # Ray gives a group's results all at once, or none of them.
    ahead = 32 if backend.supports_return_generator else 4
    while group or (group := deque(islice(remaining, ahead * workers))):
        try:
            with closing(_mapped(function, list(group), workers if len(group) > 1 or crashed else 1)) as results:
                for result in results:
                    group.popleft()
                    yield result
        except Exception as error:
            if not _is_death(error):
                raise
            if died is None:
                raise HandcastError("a worker process died, perhaps for lack of memory; try fewer --workers") from error
            # Any of those in progress may be to blame, so the first runs alone.
            suspect, crashed = group.popleft(), True
            try:
                yield from _mapped(function, [suspect], max(2, workers))
            except Exception as again:
                if not _is_death(again):
                    raise
                yield died(suspect)


def _is_death(error: Exception) -> bool:
    causes = error, getattr(error, "underlying", None)
    return any(kind.__name__ in _DEATHS for cause in causes for kind in type(cause).__mro__)


def _mapped(function: Callable[[T], R], items: list[T], workers: int) -> Generator[R]:
    options: dict[str, Any] = {"batch_size": 1}
    if isinstance(backend := get_active_backend()[0], LokyBackend):
        options = {"idle_worker_timeout": 30, "initializer": _end_with, "initargs": (os.getpid(),)}
    if not backend.supports_return_generator:
        yield from Parallel(workers, **options)(map(delayed(function), items))
        return
    results = Parallel(workers, return_as="generator", **options)(map(delayed(function), items))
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
