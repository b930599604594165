"""Scores motion models beside the baselines, on the same windows."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from numpy import ndarray

from handcast.data import Dataset, Episode
from handcast.errors import HandcastError
from handcast.evaluation import metrics
from handcast.evaluation.protocols import FPS, Protocol, Window, find_protocol
from handcast.evaluation.report import Report, Row
from handcast.files import PathLike
from handcast.models import load
from handcast.models.baselines import BASELINES
from handcast.models.motion.batches import Batch, Example, Query, Track, map_tensors
from handcast.models.motion.model import MotionModel
from handcast.models.motion.quantiser import perplexity
from handcast.progress import with_progress

Model = MotionModel | PathLike


def evaluate(
    models: Model | Sequence[Model],
    data: Dataset | PathLike,
    protocol: Protocol | str = "history",
    *,
    samples: int = 5,
    steps: int | None = None,
    seed: int = 0,
) -> Report:
    """Score models, with holding still and constant velocity always beside them."""
    protocol = protocol if isinstance(protocol, Protocol) else find_protocol(protocol)
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    given = models if isinstance(models, list | tuple) else [models]
    loaded = [model if isinstance(model, MotionModel) else load(model) for model in given]  # type: ignore[arg-type]
    for model in loaded:
        if model.config.fps != FPS:
            raise HandcastError(f"{model.name} runs at {model.config.fps:g} fps; the protocols need {FPS:g}")

    tallies, baselines = [_Tally() for _ in loaded], {name: _Tally() for name in BASELINES}
    true_jerks, unseen, sources, splits = [], 0, set(), set()
    windows = protocol.windows(with_progress(dataset, "evaluating"))
    while group := list(islice(windows, 32)):
        for model, tally in zip(loaded, tallies, strict=True):
            _score(model, group, tally, samples, steps, seed)
        for window in group:
            future = window.future
            for name, baseline in BASELINES.items():
                baselines[name].add(baseline(window.past, protocol.horizon)[None], future)
            true_jerks.append(metrics.jerk(future.joints, future.valid))
            unseen += bool((future.valid.any(0) & ~window.past.observed[1].any(0)).any())
            sources.add(future.source)
            splits.add(future.labels.get("split", dataset.path.name))
    if not true_jerks:
        raise HandcastError(
            f"{dataset.path} has no window for protocol {protocol.name}; it needs an episode of "
            f"{protocol.observed + protocol.horizon} frames at {FPS:g} fps, with a hand in it"
        )

    rows = [
        tally.row(model.name, samples, steps or model.config.steps)
        if model.decoder == "flow"
        else tally.row(f"{model.name} ({model.decoder})", samples, None)
        for model, tally in zip(loaded, tallies, strict=True)
    ]
    rows += [tally.row(name, 1, None) for name, tally in baselines.items()]
    return Report(
        protocol=protocol,
        data=dataset.path.name,
        fingerprint=dataset.fingerprint,
        split="+".join(sorted(splits)),
        sources=sorted(sources),
        seed=seed,
        samples=samples,
        episodes=len(dataset),
        windows=len(true_jerks),
        windows_with_unseen_hands=unseen,
        true_jerk_mm=_millimetres(true_jerks),
        rows=rows,
    )


class _Tally:
    """One forecaster's scores, window by window."""

    def __init__(self) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)
        self.contacts = np.zeros(3, int)
        self.codes: list[torch.Tensor] = []

    def add(self, samples: ndarray, future: Episode) -> None:
        true, valid = future.joints, future.valid
        average, final = (metrics.average_distance(samples, true, valid), metrics.final_distance(samples, true, valid))
        scores = {
            "average_mm": average[0],
            "final_mm": final[0],
            "best_average_mm": average.min(),
            "best_final_mm": final.min(),
            "mpjpe_mm": metrics.mpjpe(samples[0], true, valid),
            "mpjpe_pa_mm": metrics.mpjpe_pa(samples[0], true, valid),
            "mpjpe_fa_mm": metrics.mpjpe_fa(samples[0], true, valid),
            "jerk_mm": metrics.jerk(samples, valid).mean(),
            "diversity_mm": metrics.diversity(samples, valid),
        }
        for name, score in scores.items():
            self.scores[name].append(float(score))

    def row(self, name: str, samples: int, steps: int | None) -> Row:
        return Row(
            name,
            samples,
            steps,
            **{metric: _millimetres(scores) for metric, scores in self.scores.items()},
            contact_f1=metrics.ContactCounts(*self.contacts.tolist()).f1 if self.contacts.any() else None,
            perplexity=perplexity(torch.cat(self.codes)).tolist() if self.codes else None,
        )


def _score(
    model: MotionModel, windows: list[Window], tally: _Tally, samples: int, steps: int | None, seed: int
) -> None:
    seen = model.config.seen
    predictions = model.predict(
        [window.past for window in windows],
        point=[window.point for window in windows] if seen.point else None,
        goal=[window.goal for window in windows] if seen.image_width else None,
        horizon=len(windows[0].future),
        samples=samples,
        steps=steps,
        seed=seed,
    )
    for window, prediction in zip(windows, predictions, strict=True):
        tally.add(prediction.joints, window.future)
        if (contacts := window.future.contacts_for(prediction.hand_model)) is not None:
            tally.contacts += metrics.contact_counts(prediction.contacts[0], contacts, window.future.valid)
    tally.codes.append(_true_codes(model, windows))


@torch.inference_mode()
def _true_codes(model: MotionModel, windows: list[Window]) -> torch.Tensor:
    """The codes that the codebook gives the true futures, without the VLM."""
    config, examples = model.config, []
    for window in windows:
        query = Query(Track.observed(window.past, len(window.past) - 1, FPS, config))
        examples.append(Example.of(query, window.future, -1, FPS, config).in_camera())
    batch = map_tensors(Batch.of(examples), lambda tensor: tensor.to(model.device))
    return model.network.true_codes(batch, torch.Generator()).cpu()


def _millimetres(metres: Sequence[float | ndarray]) -> float | None:
    """The mean over the windows that could be scored."""
    values = np.array(metres)
    return None if np.isnan(values).all() else float(1000 * np.nanmean(values))
