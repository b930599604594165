"""MediaPipe's palm and landmark networks, run directly in LiteRT."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from jaxtyping import Float
from numpy import ndarray
from scipy.special import expit

from handcast.files import PathLike
from handcast.geometry import unit, unproject
from handcast.geometry.cameras import Intrinsics
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.media.images import Picture
from handcast.tracking.association import separation
from handcast.tracking.crops import Crop, facing
from handcast.tracking.detector import Detection
from handcast.tracking.networks import LANDMARKS, PALM, network_files

_PALM_SIZE, _HAND_SIZE = 192, 224
# The palm network's anchors: two on each cell of a 24×24 grid, then six on each of a 12×12 one.
_ANCHORS = np.concatenate(
    [
        (np.stack(np.meshgrid(np.arange(cells), np.arange(cells)), -1).reshape(-1, 2).repeat(each, 0) + 0.5)
        * (_PALM_SIZE / cells)
        for cells, each in ((24, 2), (12, 6))
    ]
)
# The joints that frame the next crop. The outer ones are left out, since they move too much.
_FRAMING = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]
# The centre of each view that is searched, and its side, as shares of the picture. The palm network misses a hand
# that is small in its input, and a wearer's hands are mostly low in the picture.
_VIEWS = [(0.5, 0.5, 1.0), (0.3, 0.75, 0.48), (0.7, 0.75, 0.48), (0.5, 0.5, 0.5)]
PALM_SCORE, NEW_HAND_SCORE, KEPT_HAND_SCORE = 0.2, 0.8, 0.3
# Seen from the first person, the landmark network makes hands too flat, and draws the wrist and hidden
# fingers inside their joints. docs/footage.md says how these two corrections were set.
_RELIEF_GAIN, _SPAN = 2.5, 0.9
_WELL_LIT = 0.45
_QUIETING = threading.Lock()


class MediaPipeDetector:
    """The default `HandDetector`. `networks` is a folder that holds the two .tflite files."""

    def __init__(self, networks: PathLike | None = None, threads: int = 1) -> None:
        files = network_files(networks)
        self._palms, self._landmarks = _Network(files[PALM], threads), _Network(files[LANDMARKS], threads)

    def search(self, picture: Picture, K: Intrinsics, known: Sequence[Detection], turn: int | None) -> list[Detection]:
        views, found = _search_views(K, picture.shape[:2]), list(known)
        for view in views if turn is None else [views[turn % len(views)]]:
            for crop, palm in self._find_palms(picture, K, view):
                if any(separation(palm, hand.joints) < 0.6 for hand in found):
                    continue
                # A second look, framed by the first, is both more exact and a check.
                hand = self.measure(picture, K, crop)
                hand = hand and self.follow(picture, K, hand.joints)
                if hand and hand.score >= NEW_HAND_SCORE:
                    found.append(hand)
        return found[len(known) :]

    def follow(self, picture: Picture, K: Intrinsics, expected: Float[ndarray, "21 3"]) -> Detection | None:
        return self.measure(picture, K, framing(expected))

    def _find_palms(self, picture: Picture, K: Intrinsics, view: Crop) -> Iterator[tuple[Crop, ndarray]]:
        """For each of the likeliest palms, the crop that should hold its hand, and rays to its key points."""
        boxes, logits = self._palms(_exposed(view.pixels(picture, K, _PALM_SIZE)))
        boxes, scores = boxes.reshape(-1, 9, 2), expit(logits.ravel())
        centres = boxes[:, 0] + _ANCHORS
        for _ in range(3):
            if scores[best := scores.argmax()] < PALM_SCORE:
                return
            same = np.linalg.norm(centres - centres[best], axis=-1) <= 0.6 * abs(boxes[best, 1]).max()
            weights = scores[same] * (scores[same] >= PALM_SCORE)
            points = np.average(boxes[same] + _ANCHORS[same, None], 0, weights)
            side = np.average(boxes[same, 1].max(-1), 0, weights)
            scores[same] = 0
            up = points[4] - points[2]  # From the wrist to the middle knuckle.
            up *= side / 2 / (np.linalg.norm(up) + 1e-6)
            rays = view.rays(np.stack([points[0] + up, points[0] - up]), _PALM_SIZE)
            top, bottom = unit(rays)
            crop = Crop(facing(top, top - bottom), 1.3 * float(np.linalg.norm(top - bottom)))
            yield crop, view.rays(points[2:], _PALM_SIZE)

    def measure(self, picture: Picture, K: Intrinsics, crop: Crop, least: float = KEPT_HAND_SCORE) -> Detection | None:
        if not crop.is_possible:
            return None
        image, presence, handedness, _ = self._landmarks(_exposed(crop.pixels(picture, K, _HAND_SIZE)))
        if presence.item() < least:
            return None
        image = image.reshape(21, 3).astype(float)
        relief = _RELIEF_GAIN * (image[:, 2] - image[:, 2].mean()) * 2 * crop.reach / _HAND_SIZE
        joints = crop.rays(image[:, :2], _HAND_SIZE) * np.exp(relief)[:, None]
        return Detection(joints, presence.item(), handedness.item(), _SPAN)


class _Network:
    def __init__(self, contents: bytes, threads: int) -> None:
        with _quiet():
            self._interpreter = Interpreter(model_content=contents, num_threads=threads)
            self._interpreter.allocate_tensors()
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]

    def __call__(self, pixels: ndarray) -> list[ndarray]:
        self._interpreter.set_tensor(self._input, pixels)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


def framing(joints: Float[ndarray, "21 3"]) -> Crop:
    """The crop in which the landmark network expects this hand."""
    rays = unit(joints)
    knuckles = (rays[5] + 2 * rays[MIDDLE_KNUCKLE] + rays[13]) / 4
    R = facing(rays[_FRAMING].mean(0), knuckles - rays[WRIST])
    flat = (rays[_FRAMING] @ R)[:, :2] / (rays[_FRAMING] @ R)[:, 2:]
    extent, centre = np.ptp(flat, axis=0), (flat.min(0) + flat.max(0)) / 2
    middle = R @ [centre[0], centre[1] - 0.1 * extent[1], 1]
    return Crop(facing(middle, -R[:, 1]), extent.max())


def _exposed(crop: Picture) -> Float[ndarray, "1 size size 3"]:
    """From 0 to 1, and brightened if its middle is dark: the networks miss hands in shadow."""
    quarter = len(crop) // 4
    middle = np.maximum.reduce(cv2.split(crop[quarter:-quarter:4, quarter:-quarter:4]))
    gain = np.clip(200 / (middle.max() + 1.0), 1, 10)
    level = gain * middle[middle > 0].mean() / 255 if middle.any() else 1
    gamma = max(np.log(_WELL_LIT) / np.log(min(level, _WELL_LIT)), 0.4)
    return cv2.LUT(crop, (np.linspace(0, gain, 256).clip(0, 1) ** gamma).astype(np.float32))[None]


def _search_views(K: Intrinsics, size: tuple[int, ...]) -> list[Crop]:
    height, width = size
    views = []
    for x, y, share in _VIEWS:
        centre, edge = unproject(
            K, np.array([[x * width, y * height], [x * width + share * max(size) / 2, y * height]])
        )
        reach = np.linalg.norm(edge - centre) / np.linalg.norm(centre) ** 1.5
        views.append(Crop(facing(centre), float(reach)))
    return views


@contextmanager
def _quiet() -> Iterator[None]:
    """LiteRT announces its back end on the process's standard error, and has no setting to stop that."""
    with _QUIETING, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        sys.stderr.flush()
        saved = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
