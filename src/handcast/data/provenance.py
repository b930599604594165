"""What a model has learned from, in a form that finds the same motion in any data set, under any name."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from handcast.data.episode import Episode
from handcast.media.video import VideoFile

# The key among a checkpoint's facts.
FACT = "learned_from"


def marks(episode: Episode) -> set[int]:
    """Hashes of its hands, its recording and its video file. Two episodes that share any are not independent."""
    video = episode.video.digest if isinstance(episode.video, VideoFile) else ""
    named = {"recording": episode.labels.get("recording"), "video": video}
    hands = _hashed(b"hands" + episode.joints[episode.valid].tobytes())
    return {hands, *(_hashed(ascii((kind, name)).encode()) for kind, name in named.items() if name)}


def marks_of(episodes: Iterable[Episode]) -> frozenset[int]:
    return frozenset(mark for episode in episodes for mark in marks(episode))


@dataclass(frozen=True)
class Provenance:
    """The marks of the episodes that a model was trained on, and of those that picked its checkpoint."""

    trained: frozenset[int] = frozenset()
    validated: frozenset[int] = frozenset()

    def __or__(self, other: Self) -> "Provenance":
        return Provenance(self.trained | other.trained, self.validated | other.validated)

    def facts(self) -> dict[str, Any]:
        packed = {name: np.array(sorted(values), "<u8").tobytes() for name, values in vars(self).items()}
        return {FACT: {name: base64.b64encode(data).decode() for name, data in packed.items()}}

    @classmethod
    def of(cls, facts: dict[str, Any]) -> Self | None:
        """None for a checkpoint that does not say."""
        if FACT not in facts:
            return None
        return cls(**{k: frozenset(np.frombuffer(base64.b64decode(v), "<u8").tolist()) for k, v in facts[FACT].items()})


def _hashed(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
