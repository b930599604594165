"""The result of an evaluation, as JSON or as a table."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from rich.table import Column, Table
from rich.text import Text

from handcast.evaluation.protocols import Protocol


@dataclass(frozen=True)
class Row:
    """One forecaster. Distances are in millimetres, and a figure that does not apply is None.

    The `best_` figures are the best of K samples; the other errors are those of sample 0.
    """

    name: str
    samples: int
    steps: int | None
    average_mm: float | None
    final_mm: float | None
    best_average_mm: float | None
    best_final_mm: float | None
    mpjpe_mm: float | None
    mpjpe_pa_mm: float | None
    mpjpe_fa_mm: float | None
    jerk_mm: float | None
    diversity_mm: float | None
    contact_f1: float | None
    perplexity: list[float] | None


@dataclass(frozen=True)
class VideoRow:
    """One maker of video. A figure that does not apply is None."""

    name: str
    steps: int | None
    psnr: float | None = None
    ssim: float | None = None
    hand_similarity: float | None = None
    hand_iou: float | None = None
    # Against the boxes of the model's own forecast.
    own_iou: float | None = None
    frechet: float | None = None
    lpips: float | None = None
    fvd: float | None = None


@dataclass(frozen=True)
class VideoReport:
    size: tuple[int, int]
    frame_encoder: str
    hand_encoder: str
    frame_stride: int
    finder: str
    # The spread of the still baseline's blur, in pixels.
    blur: float
    # What the finder scores on the true video at this size, which a model can hardly beat.
    true_hand_iou: float | None
    rows: list[VideoRow]

    def table(self) -> Table:
        caption = (
            f"Future frames at {self.size[0]}×{self.size[1]}. Features of every {self.frame_stride} frames: "
            f"{self.frame_encoder} for the Fréchet distance, {self.hand_encoder} for the hand regions. "
            f"The best blur is {self.blur:g} px. Hands are found by the {self.finder} finder, whose IoU on the "
            f"true video is {_cell(self.true_hand_iou, 3)}."
        )
        lines = {
            "psnr": ("PSNR, dB", 2),
            "ssim": ("SSIM", 3),
            "hand_similarity": ("hand-region similarity", 3),
            "hand_iou": ("hand IoU", 3),
            "own_iou": ("IoU with its own motion", 3),
            "frechet": ("Fréchet distance", 1),
            "lpips": ("LPIPS", 3),
            "fvd": ("FVD", 1),
            "steps": ("steps", 0),
        }
        return _table(self.rows, lines, caption)


@dataclass(frozen=True)
class Report:
    protocol: Protocol
    data: str
    fingerprint: str
    split: str
    # How the true hands were made: measured, model-labelled or simulated.
    sources: list[str]
    seed: int
    samples: int
    episodes: int
    windows: int
    # Windows in which a scored hand was never observed, so that the baselines know nothing of it.
    windows_with_unseen_hands: int
    true_jerk_mm: float | None
    # Empty where the motion is given.
    rows: list[Row]
    video: VideoReport | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def tables(self) -> list[Table | Text]:
        return [self.table() if self.rows else Text(self._caption()), *([self.video.table()] if self.video else [])]

    def _caption(self) -> str:
        protocol, k = self.protocol, self.samples
        return (
            f"{self.data}, split {self.split}, {' and '.join(self.sources)} hands: {self.windows} windows of "
            f"{self.episodes} episodes. Protocol {protocol.name}: {protocol.observed} frames observed, "
            f"{protocol.horizon} predicted, from {', '.join(protocol.inputs)}. K = {k}, seed {self.seed}. "
            f"Millimetres. The true motion's jerk is {_cell(self.true_jerk_mm)}."
        )

    def table(self) -> Table:
        labels = {
            "average_mm": "average distance",
            "final_mm": "final distance",
            "best_average_mm": "average, best of K",
            "best_final_mm": "final, best of K",
            "mpjpe_mm": "MPJPE",
            "mpjpe_pa_mm": "MPJPE-PA",
            "mpjpe_fa_mm": "MPJPE-FA",
            "jerk_mm": "jerk",
            "diversity_mm": "diversity",
            "contact_f1": "contact F1",
            "perplexity": "perplexity by level",
            "steps": "steps",
            "samples": "K",
        }
        lines = {field: (label, 3 if "f1" in field else 1) for field, label in labels.items()}
        return _table(self.rows, lines, self._caption())


def mean_score(scores: Sequence[Any], scale: float = 1.0) -> float | None:
    """The mean over the windows that could be scored."""
    values = np.array(scores, float)
    return None if np.isnan(values).all() else float(scale * np.nanmean(values))


def _table(rows: Sequence[Row | VideoRow], lines: dict[str, tuple[str, int]], caption: str) -> Table:
    """A column for each model, so that it fits a narrow terminal."""
    table = Table(Column(no_wrap=True), caption=Text(caption), caption_justify="left")
    for row in rows:
        table.add_column(Text(row.name), justify="right", overflow="fold")
    for field, (label, digits) in lines.items():
        table.add_row(label, *(_cell(getattr(row, field), digits) for row in rows))
    return table


def _cell(value: float | list[float] | None, digits: int = 1) -> str:
    if isinstance(value, list):
        return " ".join(_cell(item, 0) for item in value)
    return "–" if value is None else str(value) if isinstance(value, int) else f"{value:.{digits}f}"
