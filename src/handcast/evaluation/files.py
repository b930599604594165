"""A report as files: JSON, Markdown, and a plot of error against horizon."""

from pathlib import Path

import numpy as np

from handcast.evaluation.protocols import FPS
from handcast.evaluation.report import Report
from handcast.files import write_json

JSON, MARKDOWN, PLOT = REPORT_FILES = "report.json", "report.md", "horizon.png"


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
