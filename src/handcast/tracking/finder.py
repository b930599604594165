"""Our own small network, which finds the wearer's hands in a whole picture and tells them apart by their arms.

For each side and each cell it gives the log-odds of a hand's middle, the way there in cells, the logarithm of `RADIUS`
in cells, and the way from the wrist to the middle knuckle in `RADIUS`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnxruntime
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import project, resize_intrinsics, unproject
from handcast.geometry.cameras import Intrinsics
from handcast.media.images import Picture

WEIGHTS = Path(__file__).parent.parent / "weights"
# Pixels: the side of a picture in training, and of a cell. Metres: a little more than half a hand.
FINDER_SIZE, CELL, RADIUS = 160, 16, 0.125
# Pixels: the focal length that a picture is brought to, and the most that its longer side may then have.
_FOCAL, _LARGEST = 85, 256


class Sighting(NamedTuple):
    side: int
    log_odds: float
    # In metres, for a hand of average size.
    middle: Float[ndarray, "3"]
    pointing: Float[ndarray, "3"]


class Sightings(NamedTuple):
    """The finder's answer for one picture, with the camera of its cells."""

    cells: Float[ndarray, "2 6 rows columns"]
    K: Intrinsics

    def odds_near(self, point: Float[ndarray, "3"]) -> Float[ndarray, "2 rows columns"]:
        """The log-odds of a left and of a right hand in the cells about here. The others have none."""
        rows, columns = self.cells.shape[2:]
        apart = self._apart(project(self.K, point).clip(0, [columns - 1, rows - 1]))
        return np.where(apart <= 0.9, self.cells[:, 0], -np.inf)

    def near(self, point: Float[ndarray, "3"]) -> Sighting:
        """The likeliest hand whose middle is about here."""
        odds = self.odds_near(point)
        side = int(odds.max((1, 2)).argmax())
        return self._best(side, odds[side])

    def likeliest(self, count: int) -> Iterator[Sighting]:
        """So many for each side."""
        odds = self.cells[:, 0].copy()
        for _ in range(count):
            for side in np.argsort(-odds.max((1, 2))).tolist():
                yield (seen := self._best(side, odds[side]))
                odds[side, self._apart(project(self.K, seen.middle)) < 2] = -np.inf

    def _best(self, side: int, odds: Float[ndarray, "rows columns"]) -> Sighting:
        y, x = np.unravel_index(odds.argmax(), odds.shape)
        _, right, down, log_radius, *pointing = self.cells[side, :, y, x].tolist()
        middle = unproject(self.K, np.array([x + right, y + down])) * RADIUS * self.K[0, 0] / np.exp(log_radius)
        return Sighting(side, float(odds[y, x]), middle, np.array([*pointing, 0]))

    def _apart(self, place: ndarray) -> ndarray:
        rows, columns = self.cells.shape[2:]
        return np.hypot(np.arange(columns) - place[0], np.arange(rows)[:, None] - place[1])


def session(name: str) -> onnxruntime.InferenceSession:
    """Of a bundled network that is too small to share among threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(WEIGHTS / f"{name}.onnx", options, ["CPUExecutionProvider"])


class Finder:
    def __init__(self) -> None:
        self._network = session("hand-finder")
        self._last: tuple[ndarray, ndarray] = np.zeros(0), np.zeros(0)

    def look(self, picture: Picture, K: Intrinsics) -> Sightings:
        size = np.array(picture.shape[:2])
        scale = np.clip(_FOCAL / K[0, 0], FINDER_SIZE / size.max(), _LARGEST / size.max())
        rows, columns = (2 * (size * scale / 2 / CELL).round().clip(1)).astype(int).tolist()
        # By way of a whole factor, at which averaging is several times as fast.
        factor = int(np.clip(round(1 / scale), 1, 3))
        larger = cv2.resize(picture, (factor * CELL * columns, factor * CELL * rows))
        small = cv2.resize(larger, (CELL * columns, CELL * rows), interpolation=cv2.INTER_AREA)
        # Each hand in a picture asks in turn.
        if not np.array_equal(small, (last := self._last)[0]):
            last = self._last = small, self._network.run(None, {"pixels": small[None].astype(np.float32)})[0][0]
        return Sightings(last[1], resize_intrinsics(K, picture.shape[:2], (rows, columns)))
