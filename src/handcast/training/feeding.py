"""Draws batches in other processes while the network trains on the last."""

import shutil
import sys
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from handcast.errors import HandcastError
from handcast.parallel import torch_threads

T = TypeVar("T")
_MOST_WORKERS = 8


def drawn_ahead(draw: Callable[[int], T], steps: range, on_cpu: bool) -> Generator[T]:
    """`map(draw, steps)`. Meanwhile torch leaves the workers their cores, or every thread would wait for them."""

    def drawn(step: Any) -> T | HandcastError:
        try:
            return draw(step)
        except HandcastError as error:  # The loader would put a traceback into its message.
            return error

    threads = torch.get_num_threads()
    # Workers are forked, so that they share the data, and they hand over their tensors in shared memory.
    possible = sys.platform == "linux" and shutil.disk_usage("/dev/shm").free > 2**30
    workers = min(threads // 2, 1 + threads // 8 if on_cpu else _MOST_WORKERS) if possible else 0
    loader: DataLoader = DataLoader(
        steps,  # type: ignore[arg-type]
        batch_size=None,
        num_workers=workers,
        collate_fn=drawn,
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),
    )
    with torch_threads(threads - workers):
        for batch in loader:
            if isinstance(batch, HandcastError):
                raise batch
            yield batch
