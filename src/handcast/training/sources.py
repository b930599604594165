"""What training takes as data: data sets on disk, or episodes straight from Python, such as the simulator's."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator
from torch import distributed

from handcast.data import Dataset, Episode
from handcast.data.records import to_record
from handcast.data.splits import recording_of
from handcast.data.viewpoint import require_viewpoint
from handcast.errors import HandcastError, naming
from handcast.files import PathLike
from handcast.media.video import ArrayVideo
from handcast.progress import note
from handcast.readers.latentact import corrected, is_as_published

One = Dataset | PathLike | Iterable[Episode]
Data = One | Sequence[One]
T = TypeVar("T")
MOST_IN_MEMORY, _REMEMBERED = 50_000, 10_000


class Episodes(list[Episode]):
    """Episodes in memory, with what training asks of a `Dataset`. `slimmed` drops the pixels that it will not use."""

    path = "the list of episodes"

    def __init__(self, episodes: Iterable[Episode], slimmed: Callable[[Episode], Episode]) -> None:
        digest = hashlib.sha256()
        for episode in episodes:
            if len(self) == MOST_IN_MEMORY:
                raise HandcastError(f"over {MOST_IN_MEMORY} episodes were given; write them with Dataset.write")
            if isinstance(episode.video, ArrayVideo):
                episode = slimmed(episode)
            values, arrays = to_record(episode)
            for part in (repr(values).encode(), *(array.tobytes() for array in arrays.values())):
                digest.update(part)
            self.append(episode)
        self.fingerprint, self.lengths = digest.hexdigest(), np.array([len(episode) for episode in self])


class Corrected(Sequence[Episode]):
    """A source whose HoloAssist clips from LatentAct have their true cameras and frame rates."""

    def __init__(self, source: "EpisodeSet") -> None:
        self._source = source
        self.path: PathLike = source.path
        self.lengths: np.ndarray = source.lengths
        self.fingerprint: str = f"{source.fingerprint}, corrected"

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Episode:  # type: ignore[override]
        return corrected(episode) if is_as_published(episode := self._source[index]) else episode


# Even data that nobody trusts has to give a window in the end.
_LEAST_TRUST = 0.05
EpisodeSet = Dataset | Episodes | Corrected
# A data set, and the indices of the episodes to use from it.
Part = tuple[EpisodeSet, np.ndarray]


def own_first(keys: list[T]) -> list[T]:
    """Each process starts elsewhere in a list, and later finds the others' work in the cache."""
    start = distributed.get_rank() * len(keys) // distributed.get_world_size() if distributed.is_initialized() else 0
    return keys[start:] + keys[:start]


class Picker:
    """A data set's chance follows its frames to the power `balance`. Within one, an episode's follows its length."""

    def __init__(self, parts: Sequence[Part], balance: float = 0.0) -> None:
        self._parts = parts
        self._ends = {
            part: data.lengths[indices].cumsum() for part, (data, indices) in enumerate(parts) if len(indices)
        }
        # An episode's arrays are views of its file, so this holds little.
        self._episode = lru_cache(_REMEMBERED)(lambda part, index: parts[part][0][index])
        weights = np.array([float(ends[-1]) ** balance for ends in self._ends.values()])
        self._shares = weights / weights.sum() if balance else None

    def keys(self) -> list[tuple[int, int]]:
        return [(part, int(index)) for part, (_, indices) in enumerate(self._parts) for index in indices]

    def pick(self, rng: Generator, part: int | None = None) -> tuple[int, int]:
        part = list(self._ends)[rng.choice(len(self._ends), p=self._shares)] if part is None else part
        ends = self._ends[part]
        return part, int(self._parts[part][1][np.searchsorted(ends, rng.integers(ends[-1]), side="right")])

    def episode(self, key: Sequence[int]) -> Episode:
        return self._episode(*key)


def is_trusted(episode: Episode, start: int, frames: int, rng: Generator) -> bool:
    """Keeps a window with the chance of its hands' mean confidence, which weighs its loss by that.

    One that is not kept should be replaced from the same data set, so that the sets keep their shares.
    """
    window = slice(start, start + frames)
    if episode.confidence is None or not episode.valid[window].any():
        return True
    return bool(rng.random() < max(_LEAST_TRUST, episode.confidence[window][episode.valid[window]].mean()))


def open_sources(data: Data, slimmed: Callable[[Episode], Episode]) -> list[EpisodeSet]:
    if isinstance(data, Dataset):
        return [data]
    if isinstance(data, str | os.PathLike):
        return [Dataset(data)]
    if isinstance(data, Episode):
        return [Episodes([data], slimmed)]
    items: Iterator[Any] = iter(data)
    if (first := next(items, None)) is None:
        return []
    if isinstance(first, Episode):
        return [Episodes(chain([first], items), slimmed)]
    return [source for item in chain([first], items) for source in open_sources(item, slimmed)]


def mixable(data: list[EpisodeSet], validation: list[EpisodeSet]) -> tuple[list[EpisodeSet], list[EpisodeSet]]:
    """LatentAct's HoloAssist clips agree among themselves. Beside other data, their faults would be learned."""
    if {is_as_published(episode) for source in data for episode in source} != {True, False}:
        return data, validation
    note("LatentAct's HoloAssist clips are mixed with other data, so their cameras and frame rates are corrected")
    return [*map(Corrected, data)], [*map(Corrected, validation)]


def hold_out(dataset: EpisodeSet, share: float) -> tuple[Part, Part]:
    """The episodes that show a hand, as a training and a validation part that share no recording."""
    usable, keys = [], []
    for index, episode in enumerate(dataset):
        if episode.valid[1:].any():
            with naming(f"{dataset.path}: episode {episode.name or index}"):
                require_viewpoint(episode)
            usable.append(index)
            keys.append(zlib.crc32(recording_of(episode, index).encode(errors="surrogatepass")))
    if not usable:
        raise HandcastError(f"{dataset.path} has no episode with a hand after its first frame; give other data")
    recordings = np.unique(keys)
    held = np.isin(keys, recordings[: min(int(np.ceil(share * len(recordings))), len(recordings) - 1)])
    return (dataset, np.array(usable)[~held]), (dataset, np.array(usable)[held])
