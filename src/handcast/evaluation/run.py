"""Scores models beside the baselines, on the same windows."""

import os
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from handcast.data import Dataset
from handcast.data.provenance import Provenance, marks
from handcast.data.splits import is_divided, split_by
from handcast.data.viewpoint import require_viewpoint
from handcast.errors import HandcastError, naming
from handcast.evaluation.forecasters import Outside, Saved
from handcast.evaluation.motion import MotionScorer
from handcast.evaluation.protocols import FPS, Protocol, Window, find_protocol
from handcast.evaluation.report import Overlap, Report
from handcast.files import PathLike
from handcast.models import load
from handcast.models.motion.model import MotionModel
from handcast.models.refine import Refine, chosen_refinements
from handcast.progress import with_progress

Counts = int | Sequence[int]
_DEFAULT_STEPS: Sequence[int | None] = (None,)


def evaluate(
    models: Any,
    data: Dataset | PathLike,
    protocol: Protocol | str | None = None,
    *,
    split: str | None = None,
    samples: Counts | None = None,
    steps: Counts | None = None,
    seed: int = 0,
    refine: Refine = None,
    ground: bool = False,
    include_trained: bool = False,
    **video_options: Any,
) -> Report:
    """Score models, with baselines that learn nothing always beside them.

    Args:
        models: One or a list: models, their names, functions from an episode to samples, or .npz files of samples.
        protocol: By default `history`, or `film` if every model is a world model.
        split: Score its test part. By default all of the data, unless that holds its publishers' train part too.
        samples: K, in place of the protocol's. Several give a row each, and so do several `steps`.
        refine: For every motion model, as for `predict`. Each row records its own.
        ground: Where a protocol gives a picture and a sentence but no point, look for the sentence's thing, as
            `predict` does. It takes seconds a window.
        include_trained: Score even the episodes that a model was trained on. By default they are left out for all.
        video_options: The fields of `VideoOptions`.
    """
    # Every model reads it, and it may be an iterator.
    refine = None if refine is None else chosen_refinements(refine, ())
    protocol = find_protocol(protocol) if isinstance(protocol, str) else protocol
    data = data if isinstance(data, Dataset) else Dataset(data)
    loaded = [forecaster(model) for model in (models if isinstance(models, list | tuple) else [models])]
    worlds = [model for model in loaded if not isinstance(model, MotionModel | Outside)]
    protocol = protocol or find_protocol("film" if worlds and worlds == loaded else "history")
    _check(loaded, worlds, protocol)
    dataset, description, overlap = scored_part(data, split, loaded, include_trained)
    ks, sweep = sorted(set(_listed(samples) or protocol.samples)), [*dict.fromkeys(_listed(steps))] or _DEFAULT_STEPS
    if not ks or ks[0] < 1:
        raise HandcastError(f"samples is {samples}; give 1 or more")

    def windows(description: str) -> Iterator[Window]:
        return protocol.windows(with_progress(dataset, description))

    motion, video = (
        MotionScorer(
            [(m, s) for m in loaded for s in (sweep[:1] if isinstance(m, Outside) else sweep)],
            protocol,
            ks,
            seed,
            refine,
            ground,
        ),
        None,
    )
    if worlds and protocol.makes_video:
        from handcast.evaluation.video import VideoOptions, VideoScorer

        video = VideoScorer(
            worlds[0].processor, VideoOptions(**video_options), windows("blur"), str(worlds[0].weights.device)
        )
    count, observed, unseen, sources, splits, remaining = 0, 0, 0, set(), set(), windows("evaluating")
    while group := list(islice(remaining, 32)):
        motion.add(group)
        for window in group:
            if video:
                video.add(window, [(m, s) for m in worlds for s in sweep], "motion" not in protocol.inputs, seed)
            count += 1
            observed, unseen = observed + bool(window.scored.any()), unseen + bool(window.unseen.any())
            sources.add(window.future.source)
            splits.add(window.future.labels.get("split", dataset.path.name))
    if not count:
        raise no_windows(dataset, protocol, overlap.left_out)
    return Report(
        protocol=protocol,
        data=dataset.path.name,
        fingerprint=dataset.fingerprint,
        split=description or "+".join(sorted(splits)),
        sources=sorted(sources),
        seed=seed,
        samples=ks[-1],
        episodes=len(dataset),
        windows=count,
        windows_with_observed_hands=observed,
        windows_with_unseen_hands=unseen,
        true_jerk_mm=motion.true_jerk(),
        rows=motion.rows(),
        video=video.report() if video else None,
        overlap=overlap,
    )


def no_windows(dataset: Dataset, protocol: Protocol, left_out: int = 0) -> HandcastError:
    return HandcastError(
        f"the {len(dataset)} episodes to score in {dataset.path} give no window for protocol {protocol.name}; "
        f"it needs an episode of {protocol.observed + protocol.horizon} frames at {FPS:g} fps, with a hand in it"
        + " and a video" * protocol.needs_video
        + " and a contact point" * ("hands" not in protocol.inputs)
        + " and object points" * ("object" in protocol.inputs)
        + " and a picture without hands" * protocol.painted_out
        + f"; {left_out} more were trained on" * bool(left_out)
    )


def scored_part(
    data: Dataset | PathLike, split: str | None, models: Sequence[Any] = (), include_trained: bool = False
) -> tuple[Dataset, str, Overlap]:
    """The episodes to score; if they are a split's, its description; and what the models have seen of them."""
    dataset, description = data if isinstance(data, Dataset) else Dataset(data), ""
    if split is not None or is_divided(dataset):
        dataset, description = split_by(dataset, split or "official")[2:]
    records = {model: model.learned_from for model in models if not isinstance(model, Outside)}
    learned = reduce(or_, filter(None, records.values()), Provenance())
    trained, validated = np.zeros((2, len(dataset)), bool)
    for number, episode in enumerate(dataset):
        with naming(f"{dataset.path}: episode {episode.name or number}"):
            require_viewpoint(episode)
        own = marks(episode)
        trained[number], validated[number] = bool(own & learned.trained), bool(own & learned.validated)
    unknown = tuple(dict.fromkeys(model.name for model, record in records.items() if record is None))
    counts = int((validated & ~trained).sum()), unknown
    if include_trained or not trained.any():
        return dataset, description, Overlap(0, int(trained.sum()), *counts)
    if trained.all():
        raise HandcastError(
            f"all {len(dataset)} episodes to score in {dataset.path} were trained on; give other data, train with the "
            "same --split, or pass --include-trained"
        )
    return dataset.subset(np.flatnonzero(~trained)), description, Overlap(int(trained.sum()), 0, *counts)


def forecaster(model: Any, **loading: Any) -> Any:
    if isinstance(model, str | os.PathLike):
        return Saved(Path(model)) if Path(model).suffix.lower() == ".npz" else load(model, **loading)
    return Outside(getattr(model, "__name__", type(model).__name__), model) if callable(model) else model


def _check(models: list[Any], worlds: list[Any], protocol: Protocol) -> None:
    for model in models:
        if not isinstance(model, Outside) and model.config.fps != FPS:
            raise HandcastError(f"{model.name} runs at {model.config.fps:g} fps; the protocols need {FPS:g}")
        if model not in worlds and {"motion", "video"} & set(protocol.inputs):
            raise HandcastError(f"protocol {protocol.name} is for world models, and {model.name} is not one")
    if protocol.makes_video and len({(model.config.size, model.config.architecture) for model in worlds}) > 1:
        raise HandcastError("these world models make pictures of different sizes; evaluate them one at a time")


def _listed(counts: Counts | None) -> list[int]:
    return [] if counts is None else list(counts) if isinstance(counts, Sequence) else [counts]
