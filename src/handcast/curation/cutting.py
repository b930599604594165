"""Parts of an episode."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from math import ceil
from typing import Literal, get_args

import numpy as np
from scipy.ndimage import gaussian_filter1d

from handcast.data import Episode
from handcast.data.quality import runs
from handcast.errors import HandcastError
from handcast.hands.skeleton import WRIST

Cut = Literal["captions", "gaps", "pauses"]
# Seconds over which a wrist's speed is smoothed, and the least between two pauses.
_SMOOTHED, _APART = 0.07, 0.5
# Metres a second by which the speed must rise on both sides of a pause, so that a resting hand is left whole.
_RISE = 0.1


def cut(episode: Episode, at: Cut | Iterable[Cut]) -> list[Episode]:
    """The pieces of an episode, which share its `recording`. Several kinds of cut are made in turn.

    `captions` gives a piece for each timed caption, `gaps` one for each stretch with a hand, and `pauses` cuts at the
    minima of the faster wrist's speed. A piece's name ends in the second at which it starts, such as `clip.mp4@1.50`.
    """
    pieces = [(0, episode)]
    for kind in kinds_of_cut(at):
        pieces = [(first + start, part) for first, piece in pieces for start, part in _CUTTERS[kind](piece)]
    if len(pieces) == 1 and len(pieces[0][1]) == len(episode):
        return [pieces[0][1]]
    whole, before = origin_of(episode.name)
    return [renamed(piece, f"{whole}@{before + start / episode.fps:.2f}") for start, piece in pieces]


def origin_of(name: str) -> tuple[str, float]:
    """What a piece was cut from, and at which second. Any other episode is its own origin."""
    match = re.fullmatch(r"(.*)@(\d+\.\d\d)", name, re.DOTALL)
    return (match[1], float(match[2])) if match else (name, 0)


def kinds_of_cut(at: Cut | Iterable[Cut]) -> list[Cut]:
    kinds = [at] if isinstance(at, str) else list(at)
    for kind in (kind for kind in kinds if kind not in get_args(Cut)):
        raise HandcastError(f"there is no cut at {kind!r}; choose from {', '.join(get_args(Cut))}")
    return kinds


def renamed(episode: Episode, name: str) -> Episode:
    """An episode without a `recording` has its name for one, so that is kept as its label."""
    labels = ({"recording": episode.name} if episode.name else {}) | episode.labels
    return replace(episode, name=name, labels=labels, _checked=True)


def trimmed(episode: Episode, seconds: tuple[float, float] | None = None) -> Episode | None:
    """Without so many seconds at its start and its end or, by default, without the ends that have no hand.

    None if nothing is left.
    """
    if seconds is None:
        frames = np.flatnonzero(episode.valid.any(1))
        start, stop = (frames[0], frames[-1] + 1) if len(frames) else (0, 0)
    else:
        start, stop = round(seconds[0] * episode.fps), len(episode) - round(seconds[1] * episode.fps)
    return episode[start:stop] if start < stop else None


def _at_captions(episode: Episode) -> Iterator[tuple[int, Episode]]:
    if not episode.spans:
        yield 0, episode
    for span in episode.spans:
        # The frames for which `text_at` gives it.
        start, stop = (max(0, ceil(min(time * episode.fps, len(episode)) - 1e-6)) for time in span[:2])
        if start < stop:
            yield start, replace(episode[start:stop], text=span.text, spans=(), text_features=None, _checked=True)


def _at_gaps(episode: Episode) -> Iterator[tuple[int, Episode]]:
    return ((start, episode[start:stop]) for start, stop in runs(episode.valid.max(1)).tolist())


def _at_pauses(episode: Episode) -> Iterator[tuple[int, Episode]]:
    from scipy.signal import find_peaks  # It takes a third of a second to import.

    speeds, known = np.zeros((2, len(episode))), np.zeros(len(episode), bool)
    for side in (0, 1):
        for start, stop in (run for run in runs(episode.valid[:, side]) if run[1] - run[0] > 2):
            wrist = episode.joints[start:stop, side, WRIST]
            velocity = gaussian_filter1d(np.gradient(wrist, axis=0), _SMOOTHED * episode.fps, 0, mode="nearest")
            speeds[side, start:stop], known[start:stop] = np.linalg.norm(velocity, axis=-1) * episode.fps, True
    apart = max(1, round(_APART * episode.fps))
    # A hand that is lost has not paused, so each stretch is searched by itself.
    pauses = [
        start + int(frame)
        for start, stop in runs(known).tolist()
        for frame in find_peaks(-speeds.max(0)[start:stop], distance=apart, prominence=_RISE)[0]
    ]
    bounds = [0, *(frame for frame in pauses if apart <= frame <= len(episode) - apart), len(episode)]
    return ((start, episode[start:stop]) for start, stop in pairwise(bounds))


_CUTTERS = {"captions": _at_captions, "gaps": _at_gaps, "pauses": _at_pauses}
