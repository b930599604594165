"""The result of an evaluation, as JSON or as a table."""

from dataclasses import asdict, dataclass
from typing import Any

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
    rows: list[Row]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def table(self) -> Table:
        """A column for each forecaster, so that it fits a narrow terminal."""
        protocol, k = self.protocol, self.samples
        caption = (
            f"{self.data}, split {self.split}, {' and '.join(self.sources)} hands: {self.windows} windows of "
            f"{self.episodes} episodes. Protocol {protocol.name}: {protocol.observed} frames observed, "
            f"{protocol.horizon} predicted, from {', '.join(protocol.inputs)}. K = {k}, seed {self.seed}. "
            f"Millimetres. The true motion's jerk is {_cell(self.true_jerk_mm)}."
        )
        table = Table(Column(no_wrap=True), caption=Text(caption), caption_justify="left")
        for row in self.rows:
            table.add_column(Text(row.name), justify="right", overflow="fold")
        labels = {
            "average_mm": "average distance",
            "final_mm": "final distance",
            "best_average_mm": f"average, best of {k}",
            "best_final_mm": f"final, best of {k}",
            "mpjpe_mm": "MPJPE",
            "mpjpe_pa_mm": "MPJPE-PA",
            "mpjpe_fa_mm": "MPJPE-FA",
            "jerk_mm": "jerk",
            "diversity_mm": "diversity",
            "contact_f1": "contact F1",
            "perplexity": "perplexity by level",
            "steps": "steps",
        }
        for field, label in labels.items():
            table.add_row(label, *(_cell(getattr(row, field), 3 if "f1" in field else 1) for row in self.rows))
        return table


def _cell(value: float | list[float] | None, digits: int = 1) -> str:
    if isinstance(value, list):
        return " ".join(_cell(item, 0) for item in value)
    return "–" if value is None else str(value) if isinstance(value, int) else f"{value:.{digits}f}"
