"""The result of an evaluation, and its files: JSON, Markdown, and a plot of error against horizon."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from handcast.evaluation.intervals import Difference
from handcast.evaluation.protocols import FPS, Protocol
from handcast.evaluation.tables import Figures, TextTable, cell
from handcast.files import write_json
from handcast.models.baselines import HOLD_STILL

Intervals = dict[str, tuple[float, float]]
# By what a row is compared with, and then by figure.
Differences = dict[str, dict[str, Difference]]
FIRST, BLURRED = "the first model", "still, best blur"

# For each figure, its label and its decimal places. A pair names a figure and what it is compared with.
_MOTION: Figures = {
    "average_mm": ("average distance", 1),
    ("average_mm", HOLD_STILL): ("  less hold still's", 1),
    ("average_mm", FIRST): ("  less the first model's", 1),
    "final_mm": ("final distance", 1),
    "best_average_mm": ("average, best of K", 1),
    "best_final_mm": ("final, best of K", 1),
    "mpjpe_mm": ("MPJPE", 1),
    "mpjpe_pa_mm": ("MPJPE-PA", 1),
    "mpjpe_fa_mm": ("MPJPE-FA", 1),
    "jerk_mm": ("jerk", 1),
    "diversity_mm": ("diversity", 1),
    "unseen_average_mm": ("unseen hands, average", 1),
    "contact_f1": ("contact F1", 3),
    "perplexity": ("perplexity by level", 0),
    "decoder": ("decoder", 0),
    "detector": ("things found by", 0),
    "refine": ("refined by", 0),
    "steps": ("steps", 0),
    "samples": ("K", 0),
}
_VIDEO: Figures = {
    "psnr": ("PSNR, dB", 2),
    ("psnr", BLURRED): ("  less the blurred still's", 2),
    ("psnr", FIRST): ("  less the first model's", 2),
    "ssim": ("SSIM", 3),
    "sharpness": ("last frame's sharpness", 2),
    "hand_similarity": ("hand-region similarity", 3),
    "hand_iou": ("hand IoU", 3),
    "hands_found": ("hands found, of the true video's", 2),
    "own_iou": ("IoU with its own motion", 3),
    "frechet": ("Fréchet distance", 1),
    "lpips": ("LPIPS", 3),
    "fvd": ("FVD", 1),
    "steps": ("steps", 0),
}
JSON, MARKDOWN, PLOT = REPORT_FILES = "report.json", "report.md", "horizon.png"


@dataclass(frozen=True)
class Row:
    """One forecaster. Distances are in millimetres, and a figure that does not apply is None.

    The `best_` figures are the best of K samples; the other errors are those of sample 0. All but
    `unseen_average_mm` are of the hands that were observed.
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
    intervals: Intervals = field(default_factory=dict)
    # The distance in each future frame.
    by_frame_mm: list[float | None] = field(default_factory=list)
    unseen_average_mm: float | None = None
    differences: Differences = field(default_factory=dict)
    # Of a motion model: its decoder, and the refinements that followed it.
    decoder: str | None = None
    refine: list[str] | None = None
    # What looked for each sentence's thing, if anything did.
    detector: str | None = None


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
    # As shares of the true video's.
    sharpness: float | None = None
    hands_found: float | None = None
    intervals: Intervals = field(default_factory=dict)
    differences: Differences = field(default_factory=dict)


@dataclass(frozen=True)
class VideoReport:
    size: tuple[int, int]
    frame_encoder: str
    hand_encoder: str
    frame_stride: int
    # The spread of the still baseline's blur, in pixels.
    blur: float
    # What MediaPipe's networks score on the true video at this size.
    true_hand_iou: float | None
    rows: list[VideoRow]

    def caption(self) -> str:
        return (
            f"Future frames at {self.size[0]}×{self.size[1]}. Features of every {self.frame_stride} frames: "
            f"{self.frame_encoder} for the Fréchet distance, {self.hand_encoder} for the hand regions. "
            f"The best blur is {self.blur:g} px. Hands are found by MediaPipe's networks, whose IoU on the "
            f"true video is {cell(self.true_hand_iou, 3)}."
        )


@dataclass(frozen=True)
class Overlap:
    """Between the data and what the models learned from, in episodes."""

    left_out: int = 0
    # Of those that are scored.
    trained_on: int = 0
    validated_on: int = 0
    # Models whose checkpoints do not say.
    unknown: tuple[str, ...] = ()

    def sentences(self) -> list[str]:
        said = {
            f"{self.left_out} episodes that a model was trained on are left out.": self.left_out,
            f"{self.trained_on} of the scored episodes were trained on.": self.trained_on,
            f"{self.validated_on} of the scored episodes picked a model's checkpoint.": self.validated_on,
            f"There is no record of the training data of {', '.join(self.unknown)}.": self.unknown,
        }
        return [sentence for sentence, applies in said.items() if applies]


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
    # Windows with a hand that was observed, which give the headline figures; and with one that never was.
    windows_with_observed_hands: int
    windows_with_unseen_hands: int
    true_jerk_mm: float | None
    # Empty where the motion is given.
    rows: list[Row]
    video: VideoReport | None = None
    overlap: Overlap = Overlap()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def _repr_markdown_(self) -> str:
        return "\n".join(table.markdown() for table in self.tables())

    def table(self) -> TextTable:
        """The first of the tables. `rich` prints it, and a notebook shows it."""
        return self.tables()[0]

    def tables(self) -> list[TextTable]:
        """The motion's figures and the video's, as far as there are any."""
        protocol = self.protocol
        caption = (
            f"{self.data}, split {self.split}; {' and '.join(self.sources)} hands: {self.windows} windows of "
            f"{self.episodes} episodes. Protocol {protocol.name}: {protocol.observed} frames observed, "
            f"{protocol.horizon} predicted, from {', '.join(protocol.inputs)}. Seed {self.seed}. "
        )
        caption += "".join(f"{sentence} " for sentence in self.overlap.sentences())
        if self.rows and self.windows_with_unseen_hands:
            caption += (
                f"Figures are of the observed hands, in {self.windows_with_observed_hands} windows; "
                f"{self.windows_with_unseen_hands} have an unseen hand, which is shown apart. "
            )
        if any(row.intervals for row in self.rows or (self.video.rows if self.video else [])):
            caption += "Brackets hold 95% bootstrap intervals over episodes; differences are paired by window. "
        tables = []
        if self.rows:
            units = f"Millimetres. The true motion's jerk is {cell(self.true_jerk_mm)}."
            tables.append(TextTable.of(self.rows, _MOTION, caption + units))
        if self.video:
            tables.append(TextTable.of(self.video.rows, _VIDEO, caption * (not self.rows) + self.video.caption()))
        return tables


def report_files(plotted: bool) -> tuple[str, ...]:
    """Where the motion is given, there is no error to plot."""
    return REPORT_FILES if plotted else (JSON, MARKDOWN)


def write_report(folder: Path, report: Report) -> None:
    write_json(folder / JSON, report.to_json())
    pages = [table.markdown() for table in report.tables()]
    if report.rows:
        _plot(folder / PLOT, report)
        pages.append(f"![Error against horizon]({PLOT})\n")
    (folder / MARKDOWN).write_text("\n".join(pages), "utf-8")


def _plot(path: Path, report: Report) -> None:
    from matplotlib.figure import Figure

    axes = Figure((6.4, 4), layout="constrained").subplots()
    # Sample 0 is the same for every K.
    curves = {row.name + f", {row.steps} steps" * ((row.steps or 1) > 1): row.by_frame_mm for row in report.rows}
    lines = [axes.plot(np.arange(1, len(curve) + 1) / FPS, np.array(curve, float))[0] for curve in curves.values()]
    for text in axes.legend(lines, list(curves)).get_texts():
        text.set_parse_math(False)
    axes.set_title(f"{report.data}, {report.protocol.name}", parse_math=False)
    axes.set(xlabel="seconds ahead", ylabel="distance of wrist and fingertips, mm", xlim=0, ylim=0)
    axes.figure.savefig(path, dpi=120)  # type: ignore[union-attr]
