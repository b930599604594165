"""Statistics of a stream of rows, in bounded memory."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

_QUANTILES = 1, 10, 50, 90, 99
_MOST_KEPT = 200_000
_FURTHEST, _CONSTANT = 10, 1e-5


class Statistics:
    """Of each column. The quantiles come from evenly spaced rows once there are very many."""

    def __init__(self) -> None:
        self.rows, self._stride, self._kept = 0, 1, list[ndarray]()
        self._sums, self._least, self._most = np.zeros((3, 1)), np.array(np.nan), np.array(np.nan)

    def add(self, values: Float[ndarray, "rows columns"], counted: ndarray | bool = True) -> None:
        """NaNs are left out. What is not `counted` is too, but from the least and the most."""
        self._least = np.fmin(self._least, np.fmin.reduce(values))
        self._most = np.fmax(self._most, np.fmax.reduce(values))
        values = np.where(counted, values, np.nan)
        self._sums = self._sums + np.nansum([~np.isnan(values), values, values**2], 1)
        self._kept.append(values[-self.rows % self._stride :: self._stride].astype(np.float32))
        self.rows += len(values)
        while self.rows > _MOST_KEPT * self._stride:
            self._kept, self._stride = [np.concatenate(self._kept)[::2]], 2 * self._stride

    def figures(self) -> dict[str, Float[ndarray, " columns"]]:
        """A column with no values gives zeros, and a deviation of 1, which is safe to divide by."""
        count, total, squares = self._sums
        mean, ordered = total / count.clip(1), np.sort(np.concatenate(self._kept), 0)
        deviation = np.where(count > 0, np.sqrt((squares / count.clip(1) - mean**2).clip(0)), 1)
        ranks = np.outer(_QUANTILES, (np.isfinite(ordered).sum(0) - 1).clip(0)) / 100
        quantiles = np.take_along_axis(ordered, ranks.round().astype(int), 0).astype(float)
        figures = {"min": self._least, "max": self._most, "mean": mean, "std": deviation}
        figures |= {f"q{share:02d}": row for share, row in zip(_QUANTILES, quantiles, strict=True)}
        return {name: np.nan_to_num(values) for name, values in figures.items()}


def safe_to_divide_by(figures: dict[str, ndarray]) -> dict[str, ndarray]:
    """Widened where they must be, so that no value is over `_FURTHEST` once it is normalised by any of them."""
    least, most, safe = figures["min"], figures["max"], dict(figures)
    # A column that never changes here may yet do so in use, as a flag does.
    is_constant = most - least < _CONSTANT

    def reach(centre: ndarray) -> ndarray:
        return np.where(is_constant, 1, np.maximum(most - centre, centre - least) / _FURTHEST)

    safe["std"] = np.maximum(figures["std"], reach(figures["mean"]))
    for low, high in (("q10", "q90"), ("q01", "q99"), ("min", "max")):
        centre = (figures[low] + figures[high]) / 2
        safe[low], safe[high] = (
            np.minimum(safe[low], centre - reach(centre)),
            np.maximum(safe[high], centre + reach(centre)),
        )
    return safe
