"""Scores generated video beside a still picture, on the same windows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy import ndarray

from handcast.errors import HandcastError
from handcast.evaluation import video_metrics as metrics
from handcast.evaluation.boxes import found_boxes, known_boxes
from handcast.evaluation.intervals import intervals, mean_score, paired
from handcast.evaluation.protocols import Window
from handcast.evaluation.report import BLURRED, FIRST, VideoReport, VideoRow
from handcast.evaluation.video_metrics import Network, Pictures
from handcast.files import PathLike
from handcast.geometry import resize_intrinsics
from handcast.geometry.cameras import Intrinsics, Size
from handcast.media.images import fit_within, resize
from handcast.models.batching import Track
from handcast.models.encoders import ImageEncoder
from handcast.models.world_base.processor import Processor

if TYPE_CHECKING:
    from handcast.models.world.model import WorldModel

# The still baseline tries these, as shares of the picture's height.
_BLURS = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12]) / 64


@dataclass(frozen=True)
class VideoOptions:
    """How video is scored. docs/evaluation.md describes each metric."""

    # Encoders, by hub name or folder: for the Fréchet distance, and for the hand-region score.
    frame_encoder: str = "facebook/dinov2-small"
    hand_encoder: str = "facebook/dinov2-small"
    # The networks see every this many frames.
    frame_stride: int = 8
    # ONNX files, or functions of arrays.
    lpips: Network | PathLike | None = None
    fvd: Network | PathLike | None = None


class _Tally:
    def __init__(self) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)
        self.frames: list[ndarray] = []
        self.clips: list[ndarray] = []
        # Those that were found, in all frames.
        self.hands = 0


@dataclass(frozen=True)
class _Truth:
    pictures: Pictures
    intrinsics: Intrinsics
    boxes: ndarray
    # The frames that networks see, those of them with a hand in view, and the features of their hands.
    sampled: ndarray
    with_hands: ndarray
    hands: ndarray


class VideoScorer:
    def __init__(self, processor: Processor, options: VideoOptions, windows: Iterable[Window], device: str) -> None:
        if options.frame_stride < 1:
            raise HandcastError(f"the frame stride is {options.frame_stride}; give 1 or more")
        config, self._processor = processor.config, processor
        self.config, self.options = config, options
        # The first window's. Others may have another shape.
        self.size, self.blur = self._best_blur(windows)
        # DINOv2 takes any size, and gains nothing from a small picture being enlarged.
        self._frames = ImageEncoder(options.frame_encoder, min(224, 28 * -(-max(self.size) // 28)), device)
        same = options.hand_encoder == options.frame_encoder
        self._hands = self._frames if same else ImageEncoder(options.hand_encoder, 224, device)
        self._lpips, self._fvd = (n and metrics.supplied_network(n) for n in (options.lpips, options.fvd))
        self._true, self._tallies = _Tally(), defaultdict[tuple[str, int | None], _Tally](_Tally)
        self._episodes: list[int] = []

    def add(self, window: Window, runs: Iterable[tuple["WorldModel", int | None]], joint: bool, seed: int) -> None:
        self._episodes.append(window.episode)
        truth = self._truth(window)
        # A model that is listed twice is scored once.
        for model, steps in {(m.name, s or m.config.steps): (m, s) for m, s in runs}.values():
            if joint:
                made = model.generate(
                    window.past, horizon=len(window.future), steps=steps, seed=seed, motion_model=None
                )
            else:
                made = model.film(window.past, window.whole[len(window.past) - 1 :], steps=steps, seed=seed)
            tally = self._tallies[model.name, steps or model.config.steps]
            found = self._score(tally, made.video.pixels[made.observed_frames :], truth)
            if joint:
                own = known_boxes(Track.of(made.motion[0]), truth.intrinsics, truth.pictures.shape[1:3])
                tally.scores["own_iou"].append(metrics.hand_iou(found, own))
        for name, blur in {"still, sharp": 0.0, BLURRED: self.blur}.items():
            self._score(self._tallies[name, None], self._still(window, blur), truth)

    def report(self) -> VideoReport:
        def distance(made: list[ndarray], true: list[ndarray]) -> float | None:
            return mean_score([metrics.frechet(np.concatenate(made), np.concatenate(true))]) if made else None

        rivals = {BLURRED: self._tallies[BLURRED, None], FIRST: next(iter(self._tallies.values()))}
        rows = [
            VideoRow(
                name,
                steps,
                **{metric: mean_score(scores) for metric, scores in tally.scores.items()},
                frechet=distance(tally.frames, self._true.frames),
                fvd=distance(tally.clips, self._true.clips),
                hands_found=tally.hands / self._true.hands if self._true.hands else None,
                intervals=intervals(tally.scores, self._episodes),
                differences={
                    rival: paired(tally.scores, other.scores, self._episodes)
                    for rival, other in rivals.items()
                    if steps is not None and other is not tally
                },
            )
            for (name, steps), tally in self._tallies.items()
        ]
        options, true_iou = self.options, mean_score(self._true.scores["hand_iou"])
        encoders = options.frame_encoder, options.hand_encoder
        return VideoReport(self.size, *encoders, options.frame_stride, self.blur * self.size[0], true_iou, rows)

    def _best_blur(self, windows: Iterable[Window]) -> tuple[Size, float]:
        """The baseline may choose its blur on the very windows that it is scored on, which favours it."""
        sizes, totals = [], np.zeros(len(_BLURS))
        for window in windows:
            true = self._pictures(window)
            sizes.append(true.shape[1:3])
            totals += [metrics.psnr(self._still(window, blur), true) for blur in _BLURS]
        return next(iter(sizes), self.config.size), float(_BLURS[totals.argmax()])

    def _pictures(self, window: Window) -> Pictures:
        assert window.future.video is not None
        return self._processor.shown(window.future.video)

    def _still(self, window: Window, blur: float) -> Pictures:
        picture = self._processor.shown(window.last_picture)[0]
        picture = _blurred(picture, blur * len(picture)) if blur else picture
        return np.broadcast_to(picture, (len(window.future), *picture.shape))

    def _truth(self, window: Window) -> _Truth:
        pictures = self._pictures(window)
        K = resize_intrinsics(self._processor.intrinsics(window.past), self.config.size, pictures.shape[1:3])
        boxes = known_boxes(Track.of(window.future), K, pictures.shape[1:3])
        sampled = np.arange(len(pictures) - 1, -1, -self.options.frame_stride)
        with_hands = sampled[~np.isnan(boxes[sampled, :, 0]).all(-1)]
        truth = _Truth(pictures, K, boxes, sampled, with_hands, self._hand_features(pictures, boxes, with_hands))
        self._describe(self._true, pictures, truth)
        return truth

    def _describe(self, tally: _Tally, pictures: Pictures, truth: _Truth) -> ndarray:
        """Record what needs no true pictures, and return the hands' boxes."""
        found = found_boxes(pictures, truth.intrinsics)
        tally.hands += int(np.isfinite(found[..., 0]).sum())
        tally.scores["hand_iou"].append(metrics.hand_iou(found, truth.boxes))
        still = pictures.strides[0] == 0
        features = self._frames.embed(list(pictures[truth.sampled[: 1 if still else None]]))
        tally.frames.append(np.broadcast_to(features, (len(truth.sampled), features.shape[-1])))
        if self._fvd:
            tally.clips.append(self._fvd(_signed(pictures).swapaxes(0, 1)[None]).reshape(1, -1))
        return found

    def _score(self, tally: _Tally, pictures: Pictures, truth: _Truth) -> ndarray:
        scores = tally.scores
        scores["psnr"].append(metrics.psnr(pictures, truth.pictures))
        scores["ssim"].append(metrics.ssim(pictures, truth.pictures))
        scores["sharpness"].append(metrics.sharpness(pictures[-1], truth.pictures[-1]))
        hands = self._hand_features(pictures, truth.boxes, truth.with_hands)
        scores["hand_similarity"].append(float(metrics.cosine(hands, truth.hands).mean()) if len(hands) else np.nan)
        if self._lpips:
            distances = self._lpips(_signed(pictures[truth.sampled]), _signed(truth.pictures[truth.sampled]))
            scores["lpips"].append(float(distances.mean()))
        return self._describe(tally, pictures, truth)

    def _hand_features(self, pictures: Pictures, boxes: ndarray, frames: ndarray) -> ndarray:
        crops = [metrics.hand_region(pictures[frame], boxes[frame]) for frame in frames]
        return self._hands.embed(crops) if crops else np.zeros((0, 0))


def _blurred(picture: ndarray, spread: float) -> ndarray:
    """A wide blur is made in a smaller picture, which gives all but the same and takes a hundredth of the time."""
    small = resize(picture, fit_within(picture.shape[:2], round(max(picture.shape) * min(1, 4 / spread))))
    return resize(cv2.GaussianBlur(small, (0, 0), spread * len(small) / len(picture)), picture.shape[:2])


def _signed(pictures: Pictures) -> ndarray:
    return np.ascontiguousarray(pictures.transpose(0, 3, 1, 2), np.float32) / 127.5 - 1
