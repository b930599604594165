"""From a data set to a paper's table: train what it needs, then score that."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from handcast.data import Dataset
from handcast.errors import HandcastError
from handcast.evaluation import evaluate
from handcast.evaluation.files import REPORT_FILES, report_files, write_report
from handcast.evaluation.protocols import find_protocol
from handcast.evaluation.report import Report
from handcast.evaluation.sheets import Sheet, cell, figure
from handcast.files import PathLike, atomic, atomic_outputs
from handcast.models import load
from handcast.models.baselines import BASELINES
from handcast.models.motion.config import Decoder
from handcast.models.motion.network import STAGES
from handcast.training import train
from handcast.training.recipes import Recipe, WorldRecipe, find_recipe
from handcast.training.run import new_accelerator

TABLE = "table.md"


@dataclass(frozen=True)
class Paper:
    recipe: str
    splits: tuple[str, ...]
    protocols: tuple[str, ...]
    # The table's figures, by field.
    figures: dict[str, str]
    decoders: tuple[Decoder, ...] = ("flow",)


_DISTANCES = {"best_average_mm": "Average distance", "best_final_mm": "Final distance"}
PAPERS = {
    "egodex": Paper("motion-paper", ("official",), ("egodex",), _DISTANCES),
    "handworld": Paper("world-paper", ("official",), ("handworld", "film"), _DISTANCES),
    "coherenthand": Paper(
        "motion-paper",
        ("task", "object", "action", "scene"),
        tuple(f"coherenthand-{task}{hand}" for task in ("forecasting", "interpolation") for hand in ("", "-no-hand")),
        {"mpjpe_mm": "MPJPE", "mpjpe_pa_mm": "MPJPE-PA", "mpjpe_fa_mm": "MPJPE-FA", "contact_f1": "Contact F1"},
        ("latentact", "latentactdiff", "flow"),
    ),
}


def reproduce(
    paper: str,
    data: Dataset | PathLike,
    out: PathLike,
    *,
    recipe: Recipe | WorldRecipe | PathLike | None = None,
    split: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    **video_options: Any,
) -> list[Sheet]:
    """Train a run for each of a paper's splits under `out`, and write its table there. Called again, it resumes."""
    if paper not in PAPERS:
        raise HandcastError(f"there is no table {paper!r}; choose from {', '.join(PAPERS)}")
    plan, dataset, folder = PAPERS[paper], data if isinstance(data, Dataset) else Dataset(data), Path(out)
    recipe = recipe if isinstance(recipe, Recipe | WorldRecipe) else find_recipe(recipe or plan.recipe)
    if isinstance(recipe, WorldRecipe) != plan.recipe.startswith("world"):
        raise HandcastError(f"the table of {paper} needs a recipe like {plan.recipe}")
    splits, recipe = (split,) if split else plan.splits, for_protocols(recipe, *plan.protocols)
    recipe = recipe if steps is None else recipe.with_steps(steps)
    if isinstance(recipe, Recipe):
        recipe = recipe.with_stages((*STAGES, *["diffusion"] * ("latentactdiff" in plan.decoders)))
    runs = {
        name: train(recipe, dataset, folder / name, seed=seed, split=name, resume=True, as_published=True)
        for name in splits
    }
    if not new_accelerator().is_main_process:
        return []

    reports: dict[str, Report] = {}
    for name, run in runs.items():
        models = [load(run, decoder=decoder) for decoder in plan.decoders]
        for model in models:
            model.name = "handcast"
        for protocol in plan.protocols:
            reports[f"{name}, {protocol}"] = report = evaluate(models, dataset, protocol, split=name, **video_options)
            with atomic_outputs(run.parent / protocol, report_files(bool(report.rows)), True, REPORT_FILES) as draft:
                write_report(draft, report)
    sheets = [_summary(plan, reports), *(report.sheets()[-1] for report in reports.values() if report.video)]
    if len(splits) > 1:
        sheets.insert(0, _by_split(reports, splits, plan.protocols))
    with atomic(folder / (TABLE if split is None else f"{split}-{TABLE}")) as draft:
        draft.write_text("\n".join(sheet.markdown() for sheet in sheets), "utf-8")
    return sheets


def for_protocols(recipe: Recipe | WorldRecipe, *names: str) -> Recipe | WorldRecipe:
    """A recipe with the horizon that some protocols need, and mostly their inputs."""
    protocols = [find_protocol(name) for name in names]
    if isinstance(recipe, WorldRecipe):
        frames = max(protocol.observed + protocol.horizon for protocol in protocols)
        return replace(recipe, model=replace(recipe.model, frames=max(17, -(-(frames - 1) // 4) * 4 + 1)))
    inputs, sampling = {name for protocol in protocols for name in protocol.inputs}, recipe.sampling
    if "hands" not in inputs:
        sampling = replace(sampling, no_history=0.85, one_frame=0.05, no_image=0.05, no_text=0.05, painted_out=0.5)
    elif all(protocol.observed == 1 for protocol in protocols):
        sampling = replace(sampling, no_history=0.05, one_frame=0.8)
    sampling = replace(
        sampling,
        no_point=0.1 if "point" in inputs else sampling.no_point,
        goal=0.5 if "goal" in inputs else sampling.goal,
    )
    return replace(recipe, model=replace(recipe.model, horizon=max(p.horizon for p in protocols)), sampling=sampling)


def _by_split(reports: dict[str, Report], splits: tuple[str, ...], protocols: tuple[str, ...]) -> Sheet:
    """The layout of CoherentHand's Table 1."""
    lines = []
    for protocol in sorted(protocols, key=lambda name: find_protocol(name).painted_out):
        for rows in zip(*(reports[f"{split}, {protocol}"].rows for split in splits), strict=True):
            if rows[0].name not in BASELINES:
                figures = (f"{cell(row.mpjpe_mm)} / {cell(row.mpjpe_pa_mm)}" for row in rows)
                lines.append([protocol.partition("-")[2], rows[0].name, *figures])
    return Sheet(
        ["Setting", "Model", *splits], lines, "MPJPE / MPJPE-PA in millimetres, by what the split keeps apart."
    )


def _summary(plan: Paper, reports: dict[str, Report]) -> Sheet:
    lines = [
        [setting, row.name, str(row.samples), *(figure(row, name, 3 if "f1" in name else 1) for name in plan.figures)]
        for setting, report in reports.items()
        for row in report.rows
        if row.name != "constant velocity" and (row.name != "hold still" or "hands" in report.protocol.inputs)
    ]
    first, splits = next(iter(reports.values())), "; ".join(dict.fromkeys(report.split for report in reports.values()))
    caption = (
        f"{first.data}, {' and '.join(first.sources)} hands. Splits: {splits}. Millimetres, with 95% bootstrap "
        "intervals over episodes."
    )
    return Sheet(["Setting", "Model", "K", *plan.figures.values()], lines, caption)
