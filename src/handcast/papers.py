"""From a data set to a paper's table: train what it needs, then score that."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from handcast.data import Dataset
from handcast.data.splits import split_for_training
from handcast.errors import HandcastError
from handcast.evaluation import evaluate
from handcast.evaluation.protocols import Protocol, find_protocol
from handcast.evaluation.report import REPORT_FILES, Report, report_files, write_report
from handcast.evaluation.run import no_windows
from handcast.evaluation.tables import TextTable, cell, figure
from handcast.files import PathLike, atomic, atomic_outputs
from handcast.models import load
from handcast.models.baselines import BASELINES
from handcast.models.decoders import DECODERS
from handcast.models.encoders import ImageEncoder
from handcast.training import train
from handcast.training.presets import find_recipe
from handcast.training.processes import new_accelerator
from handcast.training.recipes import Recipe, WorldRecipe

TABLE = "table.md"


@dataclass(frozen=True)
class Paper:
    recipe: str
    splits: tuple[str, ...]
    protocols: tuple[str, ...]
    # The table's figures, by field.
    figures: dict[str, str]
    decoders: tuple[str | None, ...] = (None,)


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
) -> list[TextTable]:
    """Train a run for each of a paper's splits under `out`, and write its table there. Called again, it resumes.

    A motion recipe gives the sizes and the schedule; the method is the published one, whatever the recipe adds.
    """
    if paper not in PAPERS:
        raise HandcastError(f"there is no table {paper!r}; choose from {', '.join(PAPERS)}")
    plan, dataset, folder = PAPERS[paper], data if isinstance(data, Dataset) else Dataset(data), Path(out)
    recipe = recipe if isinstance(recipe, Recipe | WorldRecipe) else find_recipe(recipe or plan.recipe)
    if isinstance(recipe, WorldRecipe) != plan.recipe.startswith("world"):
        raise HandcastError(f"the table of {paper} needs a recipe like {plan.recipe}")
    splits, recipe = (split,) if split else plan.splits, for_protocols(recipe, *plan.protocols)
    recipe = recipe if steps is None else recipe.with_steps(steps)
    protocols = [find_protocol(name) for name in plan.protocols]
    if isinstance(recipe, Recipe):
        stages = {stage for decoder in plan.decoders for stage in DECODERS[decoder or "flow"].components}
        recipe = _for_data(recipe.as_published().with_stages(sorted(stages)), dataset, protocols)
    _check(dataset, splits, protocols, video_options)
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
    tables = [_summary(plan, reports), *(report.tables()[-1] for report in reports.values() if report.video)]
    if len(splits) > 1:
        tables.insert(0, _by_split(reports, splits, plan.protocols))
    with atomic(folder / (TABLE if split is None else f"{split}-{TABLE}")) as draft:
        draft.write_text("\n".join(table.markdown() for table in tables), "utf-8")
    return tables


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


def _for_data(recipe: Recipe, dataset: Dataset, protocols: list[Protocol]) -> Recipe:
    """LatentAct's data has its painted-out pictures as features alone. Its videos then serve only the VLM."""
    if recipe.model.vlm and all(episode.video is None for episode in dataset):
        raise HandcastError(
            f"{dataset.path} has no video, which CoherentHand's VLM has to see; import it again with --videos, "
            'or for a table without guidance give a recipe whose "vlm" is null'
        )
    if any(protocol.painted_out for protocol in protocols) and all(e.image_without_hands is None for e in dataset):
        return replace(recipe, model=recipe.model.on_stored_features())
    return recipe


def _check(dataset: Dataset, splits: tuple[str, ...], protocols: list[Protocol], video_options: dict[str, Any]) -> None:
    """All that the scoring needs, before any training."""
    for split in splits:
        test_part = split_for_training(dataset, split).test
        for protocol in protocols:
            if next(protocol.windows(test_part), None) is None:
                raise no_windows(test_part, protocol)
    if any(protocol.makes_video for protocol in protocols):
        from handcast.evaluation.video import VideoOptions

        options = VideoOptions(**video_options)
        for name in {options.frame_encoder, options.hand_encoder}:
            _ = ImageEncoder(name).network


def _by_split(reports: dict[str, Report], splits: tuple[str, ...], protocols: tuple[str, ...]) -> TextTable:
    """The layout of CoherentHand's Table 1."""
    lines = []
    for protocol in sorted(protocols, key=lambda name: find_protocol(name).painted_out):
        for rows in zip(*(reports[f"{split}, {protocol}"].rows for split in splits), strict=True):
            if rows[0].name not in BASELINES:
                figures = (f"{cell(row.mpjpe_mm)} / {cell(row.mpjpe_pa_mm)}" for row in rows)
                lines.append([protocol.partition("-")[2], rows[0].name, *figures])
    return TextTable(
        ["Setting", "Model", *splits], lines, "MPJPE / MPJPE-PA in millimetres, by what the split keeps apart."
    )


def _summary(plan: Paper, reports: dict[str, Report]) -> TextTable:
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
    return TextTable(["Setting", "Model", "K", *plan.figures.values()], lines, caption)
