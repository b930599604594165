"""What `handcast inspect` reports."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from handcast.data.episode import Episode
from handcast.hands.skeleton import SIDES, hand_length

_OPTIONAL = (
    "video",
    "intrinsics",
    "contacts",
    "point",
    "destination",
    "object_points",
    "causal_joints",
    "confidence",
    "up",
)


def summarise(episodes: Iterable[Episode]) -> dict[str, Any]:
    """Counts and typical values, as JSON values."""
    count = frames = 0
    seconds, valid = 0.0, np.zeros(2, int)
    lengths: list[float] = []
    texts: list[str] = []
    rates, sources, having = Counter[str](), Counter[str](), Counter[str]()
    for episode in episodes:
        count, frames, seconds = count + 1, frames + len(episode), seconds + len(episode) / episode.fps
        valid += episode.valid.sum(0)
        rates[f"{episode.fps:g}"] += 1
        sources[episode.source] += 1
        having.update(name for name in _OPTIONAL if getattr(episode, name) is not None)
        having.update(["text"] if episode.text or episode.spans else [])
        if len(lengths) < 1000 and episode.valid.any():
            lengths.append(np.median(hand_length(episode.joints[episode.valid])))
        if episode.text and episode.text not in texts and len(texts) < 3:
            texts.append(episode.text)
    return {
        "episodes": count,
        "frames": frames,
        "seconds": round(seconds, 2),
        "episodes_by_fps": dict(rates),
        "episodes_by_source": dict(sources),
        "episodes_with": dict(having),
        "valid_share": {side: round(int(n) / max(frames, 1), 3) for side, n in zip(SIDES, valid, strict=True)},
        "hand_length_m": round(float(np.median(lengths)), 3) if lengths else None,
        "texts": texts,
    }
