"""Work shared between processes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed
from joblib.externals.loky import BrokenProcessPool

from handcast.errors import HandcastError

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """`map`, in order, on one process a core unless `workers` says. It runs a bounded way ahead."""
    workers = cpu_count() if workers is None else workers
    if workers < 1:
        raise HandcastError(f"workers is {workers}; give 1 or more")
    remaining = iter(items)
    try:
        while group := list(islice(remaining, 32 * workers)):
            pool = Parallel(workers if len(group) > 1 else 1, return_as="generator", idle_worker_timeout=30)
            yield from pool(map(delayed(function), group))
    except BrokenProcessPool as error:
        raise HandcastError("a worker process died, perhaps for lack of memory; try fewer --workers") from error


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
