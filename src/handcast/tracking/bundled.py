"""Our own two networks, trained on first-person footage and on renders.

The finder sees the whole picture. For each side and each cell it gives the log-odds of a hand's middle, the way there
in cells, and the logarithm of `RADIUS` in cells. The reader sees an upright crop. For each side it gives 21 joints, as
a place from -1 to 1 and a depth within the hand in `RADIUS`; the logarithm of the crop's radius at the hand, in
`RADIUS`; those of the errors that it expects in the shape and in that radius; and the log-odds that the hand is there.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from jaxtyping import Float
from numpy import ndarray
from scipy.special import expit

from handcast.geometry import resize_intrinsics, unit, unproject
from handcast.geometry.cameras import Intrinsics
from handcast.media.images import Picture
from handcast.tracking.association import separation
from handcast.tracking.crops import MIDDLE, Crop, around
from handcast.tracking.detector import Detection

WEIGHTS = Path(__file__).parent.parent / "weights"
READER_SIZE, FINDER_SIZE, CELL = 128, 160, 16
# Metres on each side of a hand's middle that the reader is shown, and the logarithm of its usual error.
RADIUS, USUAL_DOUBT = 0.125, -2.5
# The finder's focal length in pixels, and the most that its picture's longer side may have.
_FOCAL, _LARGEST = 85, 256
FOUND_SCORE, NEW_HAND_SCORE, KEPT_HAND_SCORE = 0.05, 0.8, 0.3
_MIRROR = np.diag([-1.0, 1, 1])


class BundledDetector:
    """The default `HandDetector`."""

    def __init__(self, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._finder, self._reader = (
            onnxruntime.InferenceSession(WEIGHTS / f"hand-{name}.onnx", options, ["CPUExecutionProvider"])
            for name in ("finder", "reader")
        )

    def search(self, picture: Picture, K: Intrinsics, known: Sequence[Detection], turn: int | None) -> list[Detection]:
        found = list(known)
        for side, middle in self._find(picture, K, 3 if turn is None else 1):
            if any(round(hand.right) == side and separation(middle[None], hand.joints) < 1 for hand in found):
                continue
            # A second look, framed by the first, is both more exact and a check.
            hand = self._read(picture, K, around(middle, RADIUS))[side]
            for _ in range(2 if turn is None else 1):
                hand = hand and self._read(picture, K, around(MIDDLE @ hand.joints, RADIUS), turn is None)[side]
            if hand and hand.score >= NEW_HAND_SCORE:
                found.append(hand)
        return found[len(known) :]

    def follow(self, picture: Picture, K: Intrinsics, expected: Float[ndarray, "21 3"]) -> Detection | None:
        hands = filter(None, self._read(picture, K, around(MIDDLE @ expected, RADIUS)))
        return min(hands, key=lambda hand: separation(hand.joints, expected), default=None)

    def _find(self, picture: Picture, K: Intrinsics, peaks: int) -> Iterator[tuple[int, ndarray]]:
        """The sides and middles of likely hands, the likeliest first."""
        size = np.array(picture.shape[:2])
        scale = np.clip(_FOCAL / K[0, 0], FINDER_SIZE / size.max(), _LARGEST / size.max())
        rows, columns = (2 * CELL * (size * scale / 2 / CELL).round().clip(1)).astype(int).tolist()
        small = cv2.resize(picture, (columns, rows), interpolation=cv2.INTER_AREA)
        K = resize_intrinsics(K, picture.shape[:2], (rows, columns))
        answer = self._finder.run(None, {"pixels": small[None].astype(np.float32)})[0][0]
        scores, cells = expit(answer[:, 0]), np.mgrid[: rows // CELL, : columns // CELL][::-1] + 0.5
        for _ in range(peaks):
            for side in np.argsort(-scores.max((1, 2))).tolist():
                y, x = np.unravel_index(scores[side].argmax(), scores.shape[1:])
                if scores[side, y, x] >= FOUND_SCORE:
                    place, radius = cells[:, y, x] + answer[side, 1:3, y, x], np.exp(answer[side, 3, y, x])
                    scores[side, np.linalg.norm(cells - cells[:, y, x, None, None], axis=0) <= max(radius, 1.5)] = 0
                    yield side, unproject(K, CELL * place - 0.5) * RADIUS * K[0, 0] / (CELL * radius)

    def _read(self, picture: Picture, K: Intrinsics, crop: Crop, mirrored_too: bool = False) -> list[Detection | None]:
        """The left hand and the right one that this crop is of."""
        if not crop.is_possible:
            return [None, None]
        # Skipping over the pixels of a large hand would turn them to noise.
        finer = int(np.clip(round(2 * crop.reach * K[0, 0] / READER_SIZE - 0.2), 1, 4))
        pixels = cv2.resize(
            crop.pixels(picture, K, finer * READER_SIZE), (READER_SIZE,) * 2, None, 0, 0, cv2.INTER_AREA
        )
        answer = self._reader.run(None, {"pixels": pixels[None].astype(np.float32)})[0][0].astype(float)
        if mirrored_too:
            other = self._reader.run(None, {"pixels": pixels[None, :, ::-1].astype(np.float32)})[0][0, ::-1]
            other[:, :63:3] *= -1
            answer = (answer + other) / 2
        scores, hands = expit(answer[:, 66]), list[Detection | None]()
        for side, (own, score) in enumerate(zip(answer, scores, strict=True)):
            places, distance = own[:63].reshape(21, 3), RADIUS * np.exp(own[63]) / crop.reach
            rays = unit(crop.rays((places[:, :2] + 1) / 2, 1))
            shape_error, distance_error = np.exp(own[64:66] + USUAL_DOUBT) * [RADIUS, distance]
            joints = rays * np.maximum(distance + RADIUS * places[:, 2:], 0.01)
            hands.append(
                Detection(joints, score, side, errors=(shape_error, distance_error))
                if score >= KEPT_HAND_SCORE
                else None
            )
        return hands
