"""Statistics of a stream of rows, in bounded memory."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

_QUANTILES = 1, 10, 50, 90, 99
_MOST_KEPT = 200_000


class Statistics:
    """Of each column, without its NaNs. The quantiles come from evenly spaced rows once there are very many."""

    def __init__(self) -> None:
        self.rows, self._stride, self._kept = 0, 1, list[ndarray]()
        self._sums, self._least, self._most = np.zeros((3, 1)), np.array(np.nan), np.array(np.nan)

    def add(self, values: Float[ndarray, "rows columns"]) -> None:
        self._sums = self._sums + np.nansum([~np.isnan(values), values, values**2], 1)
        self._least = np.fmin(self._least, np.fmin.reduce(values))
        self._most = np.fmax(self._most, np.fmax.reduce(values))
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
