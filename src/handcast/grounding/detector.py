"""The interface to whatever finds named things in a picture, and the default that is behind it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.special import expit, logsumexp

from handcast.geometry.boxes import box_iou
from handcast.geometry.cameras import Size
from handcast.grounding.colours import colour_share
from handcast.media.images import Picture

PROPOSER, VERIFIER = "google/owlvit-base-patch32", "google/siglip-base-patch16-224"
# The side of a closer view, as a share of the picture's longer one; and the pixels under which that shows no more.
_CLOSER, _SMALL = 0.63, 320
_PROPOSED, _VERIFIED = 12, 4
# Beside the proposer's log-odds, the weights of the verifier's, of a named colour, and of what the proposer gives the
# name all over the picture. Then the sum at which a thing is as likely there as not.
_VERIFIER_WEIGHT, _COLOUR_WEIGHT, _BACKGROUND_WEIGHT, _EVEN = 0.5, 1.3, -0.3, -3.6
# The log-odds of a view that proposes nothing there.
_UNSEEN = -9.0


class Candidate(NamedTuple):
    # Left, top, right and bottom, in pixels.
    box: Float[ndarray, "4"]
    # From 0 to 1. Under 0.5 it is not believed.
    score: float


class ThingDetector(Protocol):
    def __call__(self, picture: Picture, words: str) -> list[Candidate]:
        """Where a thing, such as "red mug", may be in an RGB picture. It is often asked about one picture again."""
        ...


class OpenVocabularyDetector:
    """A detector proposes boxes in three views, and an image-text model scores a crop of the best few.

    Both are hub ids or folders, and are loaded on first use. With `plain` they never run as graphs.
    """

    def __init__(
        self, proposer: str = PROPOSER, verifier: str = VERIFIER, device: str | None = None, plain: bool = False
    ) -> None:
        from handcast.grounding.networks import Proposer, Verifier

        self._proposer, self._verifier = Proposer(proposer, device, plain), Verifier(verifier, device, plain)
        # The last picture, its views as the proposer has read them, and the verifier's crops by their boxes.
        self._last: tuple[Picture, Callable[[str], list[tuple[ndarray, ndarray]]], dict[bytes, ndarray]] | None = None

    def __repr__(self) -> str:
        return f"{self._proposer.name} and {self._verifier.name}"

    def __call__(self, picture: Picture, words: str) -> list[Candidate]:
        scale, views = np.tile(picture.shape[1::-1], 2), _views(picture.shape[:2])
        if (last := self._last) is None or not np.array_equal(last[0], picture):
            last = self._last = picture.copy(), self._proposer.look([_cut(picture, view * scale) for view in views]), {}
        boxes, log_odds = _fused(views, proposals := last[1](words))
        if not len(boxes := boxes * scale):
            return []
        if new := {box.tobytes(): _cut(picture, _with_margin(box)) for box in boxes if box.tobytes() not in last[2]}:
            last[2].update(zip(new, self._verifier.look(list(new.values())), strict=True))
        crops = np.array([last[2][box.tobytes()] for box in boxes])
        log_odds = log_odds + _VERIFIER_WEIGHT * self._verifier.log_odds(crops, words)
        log_odds += _BACKGROUND_WEIGHT * np.quantile(proposals[0][1], 0.9)
        shares = [colour_share(picture, box, words) for box in boxes]
        log_odds += [0 if share is None else _COLOUR_WEIGHT * np.log((share + 0.05) / 0.3) for share in shares]
        return [Candidate(box, float(score)) for box, score in zip(boxes, expit(log_odds - _EVEN), strict=True)]


def _views(size: Size) -> Float[ndarray, "views 4"]:
    """As shares of a picture: the whole, and two squares of its lower part, where the things within reach are."""
    tall, wide = (_CLOSER * max(size) / np.array(size)).clip(max=1)
    second = [1 - wide, 1 - tall, 1, 1] if wide < 1 else [0, 0, 1, tall]
    return np.array([[0, 0, 1, 1], [0, 1 - tall, wide, 1], second][: 1 if max(size) < _SMALL else 3], float)


def _fused(
    views: Float[ndarray, "views 4"], proposals: list[tuple[ndarray, ndarray]]
) -> tuple[Float[ndarray, "n 4"], Float[ndarray, " n"]]:
    """The best few boxes that are apart, each with its mean odds over the views that hold it."""
    placed, best, own_odds = [], [], []
    for view, (boxes, log_odds) in zip(views, proposals, strict=True):
        placed.append(boxes := np.tile(view[:2], 2) + boxes * np.tile(view[2:] - view[:2], 2))
        is_cut = ((np.abs(boxes - view) < 0.012) & (view > 0) & (view < 1)).any(-1)
        usable = np.flatnonzero(~is_cut & (_area(boxes) > 0) & (_area(boxes) < 0.6 * _area(view)))
        top = usable[np.argsort(-log_odds[usable])[:_PROPOSED]]
        best.append(boxes[top])
        own_odds.append(log_odds[top])
    boxes = np.concatenate(best)
    by_view = [
        np.where(box_iou(boxes[:, None], others) > 0.5, log_odds, _UNSEEN).max(-1)
        for others, (_, log_odds) in zip(placed, proposals, strict=True)
    ]
    holds = ((boxes[:, :2] >= views[:, None, :2] - 0.02) & (boxes[:, 2:] <= views[:, None, 2:] + 0.02)).all(-1)
    # Of two boxes that every view takes for one, the one that scored more itself goes first.
    fused = logsumexp(by_view, 0, holds / holds.sum(0)) + 0.01 * np.concatenate(own_odds)
    kept: list[int] = []
    for index in np.argsort(-fused):
        if len(kept) < _VERIFIED and not (box_iou(boxes[index], boxes[kept]) >= 0.4).any():
            kept.append(index)
    return boxes[kept], fused[kept]


def _area(boxes: Float[ndarray, "*n 4"]) -> Float[ndarray, " *n"]:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def _with_margin(box: Float[ndarray, "4"]) -> Float[ndarray, "4"]:
    """A little larger, and not too thin to be squeezed to a square."""
    centre, sides = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
    half = 0.6 * sides.clip(0.6 * sides.max()) + 2
    return np.concatenate([centre - half, centre + half])


def _cut(picture: Picture, box: Float[ndarray, "4"]) -> Picture:
    left, top, right, bottom = box.clip(0).astype(int)
    return picture[top : bottom + 1, left : right + 1]
