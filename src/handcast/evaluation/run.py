"""Scores models beside the baselines, on the same windows."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from handcast.data import Dataset
from handcast.data.splits import is_divided, split_by
from handcast.errors import HandcastError
from handcast.evaluation.forecasters import Outside, Saved
from handcast.evaluation.motion import MotionScorer
from handcast.evaluation.protocols import FPS, Protocol, Window, find_protocol
from handcast.evaluation.report import Report
from handcast.files import PathLike
from handcast.models import load
from handcast.models.motion.model import MotionModel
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
    **video_options: Any,
) -> Report:
    """Score models, with baselines that learn nothing always beside them.

    Args:
        models: One or a list: models, their names, functions from an episode to samples, or .npz files of samples.
        protocol: By default `history`, or `film` if every model is a world model.
        split: Score its test part. By default all of the data, unless that holds its publishers' train part too.
        samples: K, in place of the protocol's. Several give a row each, and so do several `steps`.
        video_options: The fields of `VideoOptions`.
    """
    protocol = find_protocol(protocol) if isinstance(protocol, str) else protocol
    dataset, description = scored_part(data, split)
    loaded = [forecaster(model) for model in (models if isinstance(models, list | tuple) else [models])]
    worlds = [model for model in loaded if not isinstance(model, MotionModel | Outside)]
    protocol = protocol or find_protocol("film" if worlds and worlds == loaded else "history")
    _check(loaded, worlds, protocol)
    ks, sweep = sorted(set(_listed(samples) or protocol.samples)), [*dict.fromkeys(_listed(steps))] or _DEFAULT_STEPS
    if not ks or ks[0] < 1:
        raise HandcastError(f"samples is {samples}; give 1 or more")

    def windows(description: str) -> Iterator[Window]:
        return protocol.windows(with_progress(dataset, description))

    motion, video = (
        MotionScorer(
            [(m, s) for m in loaded for s in (sweep[:1] if isinstance(m, Outside) else sweep)], protocol, ks, seed
        ),
        None,
    )
    if worlds and protocol.makes_video:
        from handcast.evaluation.video import VideoOptions, VideoScorer

        video = VideoScorer(
            worlds[0].config, VideoOptions(**video_options), windows("blur"), str(worlds[0].weights.device)
        )
    count, unseen, sources, splits, remaining = 0, 0, set(), set(), windows("evaluating")
    while group := list(islice(remaining, 32)):
        motion.add(group)
        for window in group:
            if video:
                video.add(window, [(m, s) for m in worlds for s in sweep], "motion" not in protocol.inputs, seed)
            count += 1
            unseen += bool((window.future.valid.any(0) & ~window.past.observed[1].any(0)).any())
            sources.add(window.future.source)
            splits.add(window.future.labels.get("split", dataset.path.name))
    if not count:
        raise HandcastError(
            f"{dataset.path} has no window for protocol {protocol.name}; it needs an episode of "
            f"{protocol.observed + protocol.horizon} frames at {FPS:g} fps, with a hand in it"
            + " and a video" * protocol.needs_video
            + " and a contact point" * ("hands" not in protocol.inputs)
            + " and object points" * ("object" in protocol.inputs)
            + " and a picture without hands" * protocol.painted_out
        )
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
        windows_with_unseen_hands=unseen,
        true_jerk_mm=motion.true_jerk(),
        rows=motion.rows(),
        video=video.report() if video else None,
    )


def scored_part(data: Dataset | PathLike, split: str | None) -> tuple[Dataset, str]:
    """The episodes to score and, if they are a split's, its description."""
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    if split is None and not is_divided(dataset):
        return dataset, ""
    return split_by(dataset, split or "official")[2:]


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
    if protocol.makes_video and len({(model.config.size, model.config.released) for model in worlds}) > 1:
        raise HandcastError("these world models make pictures of different sizes; evaluate them one at a time")


def _listed(counts: Counts | None) -> list[int]:
    return [] if counts is None else list(counts) if isinstance(counts, Sequence) else [counts]
