"""Means over windows, and how sure they are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 1000


class Difference(NamedTuple):
    """The mean of one forecaster's scores less another's, window by window, and its interval if it has one."""

    mean: float
    low: float | None = None
    high: float | None = None


def paired(
    scores: dict[str, list[float]], others: dict[str, list[float]], episodes: Sequence[int], scale: float = 1.0
) -> dict[str, Difference]:
    """Windows differ far more than forecasters do, so two intervals can overlap where this one excludes zero."""
    gaps = {name: np.subtract(own, others[name]).tolist() for name, own in scores.items() if name in others}
    means, bounds = {name: mean_score(gap, scale) for name, gap in gaps.items()}, intervals(gaps, episodes, scale)
    return {name: Difference(mean, *bounds.get(name, ())) for name, mean in means.items() if mean is not None}


def mean_score(scores: Sequence[Any], scale: float = 1.0) -> float | None:
    """The mean over the windows that could be scored."""
    values = np.array(scores, float)
    return None if np.isnan(values).all() else float(scale * np.nanmean(values))


def intervals(
    scores: dict[str, list[float]], episodes: Sequence[int], scale: float = 1.0
) -> dict[str, tuple[float, float]]:
    """95% bootstrap intervals of the means. Whole episodes are drawn, since their windows overlap."""
    _, owners = np.unique(episodes, return_inverse=True)
    values, count = np.array(list(scores.values())).reshape(len(scores), len(owners)), owners.max(initial=0) + 1
    sums, counts = (
        np.array([np.bincount(owners, row, count) for row in table])
        for table in (np.nan_to_num(values), ~np.isnan(values))
    )
    rng, means = np.random.default_rng(0), np.empty((_RESAMPLES, len(scores)))
    for mean in means:
        drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        mean[:] = sums @ drawn / np.where(counts @ drawn > 0, counts @ drawn, np.nan)
    return {
        name: tuple((scale * np.nanpercentile(column, [2.5, 97.5])).tolist())
        for name, column, scored in zip(scores, means.T, counts, strict=True)
        if np.count_nonzero(scored) > 1
    }
