"""Training, validation and test parts of a data set: those that its publishers gave, or our own."""

import hashlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from handcast.data.dataset import Dataset
from handcast.data.episode import Episode
from handcast.errors import HandcastError

PARTS = "train", "val", "test"
SPLITS = "official", "recording", "task", "object", "action", "scene"
PUBLISHED = "as published"
_VAL, _TEST = 0.1, 0.2


class Split(NamedTuple):
    train: Dataset
    val: Dataset
    test: Dataset
    # What a report should say of the test part.
    description: str


def recording_of(episode: Episode, index: int) -> str:
    """What no two parts may share."""
    return episode.labels.get("recording", episode.name or str(index))


def is_divided(dataset: Dataset) -> bool:
    """Whether it holds episodes both of its publishers' train part and of another."""
    parts = set()
    for episode in dataset:
        parts.add(episode.labels.get("split"))
        if "train" in parts and {"val", "test"} & parts:
            return True
    return False


def split_by(dataset: Dataset, name: str) -> Split:
    """`official` follows the episodes' `split` label. Any other name keeps that label's values apart.

    Where the episodes carry a published split at that level, it is used as it is.
    """
    if name not in SPLITS:
        raise HandcastError(f"there is no split {name!r}; choose from {', '.join(SPLITS)}")
    given = "split" if name == "official" else f"{name} split"
    recordings, values, parts = [], [], []
    for index, episode in enumerate(dataset):
        labels = episode.labels
        recordings.append(recording_of(episode, index))
        values.append(recordings[-1] if name == "recording" else labels.get(name))
        parts.append(labels.get(given))
    description = f"{name}, {PUBLISHED}"
    if not set(parts) & set(PARTS):
        if name == "official" or len(set(values) - {None}) < 2:
            raise HandcastError(f"{dataset.path} lacks the labels for a split by {name}; try the split `recording`")
        parts, description = _own_parts(values, recordings), f"{name}, our own: not comparable with any paper's"
    train, val, test = (dataset.subset(np.flatnonzero([own == part for own in parts])) for part in PARTS)
    if not test:
        train, val, test, description = train, dataset.subset(np.zeros(0, int)), val, f"{description} (its val part)"
    return Split(train, val, test, description)


def split_for_training(dataset: Dataset, name: str) -> Split:
    if not (split := split_by(dataset, name)).train:
        raise HandcastError(f"{dataset.path} has no train part in the split {name}; add more recordings")
    return split


def _own_parts(values: list[str | None], recordings: list[str]) -> list[str | None]:
    """A value's own hash gives its part, so it stays there as the data set grows. A recording then keeps its clips of
    one part, and loses the rest."""
    ranked = sorted({value for value in values if value is not None}, key=_hash)
    part_of = {value: _part(value) for value in ranked}
    # Among a handful, none may fall in the test part. The nearest stands in until one does, and never the other way.
    part_of[ranked[0]] = "test"
    present = defaultdict(set)
    for value, recording in zip(values, recordings, strict=True):
        if value is not None:
            present[recording].add(part_of[value])
    kept = {}
    for recording, parts in present.items():
        wanted = _part(recording)
        kept[recording] = wanted if wanted in parts else min(parts, key=PARTS.index)
    return [
        part if value is not None and (part := part_of[value]) == kept[recording] else None
        for value, recording in zip(values, recordings, strict=True)
    ]


def _part(name: str) -> str:
    chance = _hash(name) / 2**64
    return "test" if chance < _TEST else "val" if chance < _TEST + _VAL else "train"


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8])
