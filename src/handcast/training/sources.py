"""What training takes as data: data sets on disk, or episodes straight from Python, such as the simulator's."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from handcast.data import Dataset, Episode
from handcast.data.records import to_record
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.media.video import ArrayVideo
from handcast.training.features import Features

One = Dataset | PathLike | Iterable[Episode]
Data = One | Sequence[One]
MOST_IN_MEMORY = 50_000


class Episodes(list[Episode]):
    """Episodes in memory, with what training asks of a `Dataset`. Only pictures that it encodes are kept."""

    path = "the list of episodes"

    def __init__(self, episodes: Iterable[Episode], features: Features) -> None:
        digest = hashlib.sha256()
        for episode in episodes:
            if len(self) == MOST_IN_MEMORY:
                raise HandcastError(f"over {MOST_IN_MEMORY} episodes were given; write them with Dataset.write")
            if isinstance(episode.video, ArrayVideo):
                stride = features.stride(episode)
                kept = np.stack(list(episode.video[::stride]))
                episode = replace(episode, video=ArrayVideo(kept, np.arange(len(episode)) // stride))
            values, arrays = to_record(episode)
            for part in (repr(values).encode(), *(array.tobytes() for array in arrays.values())):
                digest.update(part)
            self.append(episode)
        self.fingerprint, self.lengths = digest.hexdigest(), np.array([len(episode) for episode in self])


Source = Dataset | Episodes


def open_sources(data: Data, features: Features) -> list[Source]:
    if isinstance(data, Dataset):
        return [data]
    if isinstance(data, str | os.PathLike):
        return [Dataset(data)]
    if isinstance(data, Episode):
        return [Episodes([data], features)]
    items: Iterator[Any] = iter(data)
    if (first := next(items, None)) is None:
        return []
    if isinstance(first, Episode):
        return [Episodes(chain([first], items), features)]
    return [source for item in chain([first], items) for source in open_sources(item, features)]
