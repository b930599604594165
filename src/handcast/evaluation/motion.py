"""Scores forecasts of the hands beside holding still and constant velocity."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from handcast.data import Prediction
from handcast.errors import HandcastError
from handcast.evaluation import metrics
from handcast.evaluation.forecasters import Outside
from handcast.evaluation.intervals import intervals, mean_score, paired
from handcast.evaluation.protocols import FPS, Protocol, Window
from handcast.evaluation.report import FIRST, Row
from handcast.models.baselines import BASELINES, HOLD_STILL
from handcast.models.batching import Track, map_tensors
from handcast.models.encoders import STORED
from handcast.models.motion.batches import Batch, Example, Query
from handcast.models.motion.model import MotionModel
from handcast.models.motion.objects import thinned
from handcast.models.motion.quantiser import perplexity
from handcast.models.requests import last_observed


class MotionScorer:
    """`runs` are models, each with its steps. Every K is scored on the first K of the same samples."""

    def __init__(
        self, runs: Sequence[tuple[Any, int | None]], protocol: Protocol, ks: Sequence[int], seed: int
    ) -> None:
        given = "motion" in protocol.inputs
        self.protocol, self.most, self.seed = protocol, max(ks), seed
        self._runs = [] if given else [(model, steps, {k: _Tally() for k in ks}) for model, steps in runs]
        self._baselines = {} if given else {name: _Tally() for name in BASELINES}
        self._true_jerks: list[ndarray] = []

    def add(self, windows: list[Window]) -> None:
        asked: dict[object, list[Query]] = {}
        for model, steps, tallies in self._runs:
            if isinstance(model, Outside):
                for window in windows:
                    samples = model.samples(window, self.most)
                    for k, tally in tallies.items():
                        tally.add(samples[:k], window)
                continue
            predictions = self._predict(model, windows, steps, asked)
            codes = [_true_codes(model, windows)] if isinstance(model, MotionModel) else []
            for k, tally in tallies.items():
                tally.codes += codes
                for window, prediction in zip(windows, predictions, strict=True):
                    tally.add(prediction.joints[:k], window)
                    if codes and (true := window.future.contacts_for(prediction.hand_model)) is not None:
                        tally.contacts += metrics.contact_counts(prediction.contacts[0], true, window.scored)
        for window in windows:
            for name, tally in self._baselines.items():
                tally.add(BASELINES[name](window.past, self.protocol.horizon)[None], window)
            self._true_jerks.append(metrics.jerk(window.future.joints, window.scored))

    def rows(self) -> list[Row]:
        rows, first = [], dict[int, _Tally]()
        for model, steps, tallies in self._runs:
            name = model.name
            if isinstance(model, Outside):
                model.finish(len(self._true_jerks))
                steps = None
            elif not isinstance(model, MotionModel):
                steps = steps or model.config.action_steps
            else:
                name += f" ({model.decoder})" * (model.decoder != "flow")
                steps = None if model.decoder == "latentact" else steps or model.default_steps
            for k, tally in tallies.items():
                rivals = {HOLD_STILL: self._baselines[HOLD_STILL]} | ({FIRST: first[k]} if k in first else {})
                rows.append(tally.row(name, k, steps, rivals))
                first.setdefault(k, tally)
        return rows + [tally.row(name, 1, None, {}) for name, tally in self._baselines.items()]

    def true_jerk(self) -> float | None:
        return mean_score(self._true_jerks, 1000)

    def _predict(
        self, model: Any, windows: list[Window], steps: int | None, asked: dict[object, list[Query]]
    ) -> list[Prediction]:
        """`asked` keeps the queries, so that models with the same encoders share the work on each picture."""
        options: dict[str, Any] = {"samples": self.most, "steps": steps, "seed": self.seed}
        if "video" in self.protocol.inputs:
            return [model.recover(window.whole, len(window.past) - 1, **options) for window in windows]
        if not isinstance(model, MotionModel):
            return model.predict([window.past for window in windows], horizon=self.protocol.horizon, **options)
        lasts = [last_observed(window.past, None) for window in windows]
        if (key := model.query_key) not in asked:
            asked[key] = [self._query(model, window, last.text) for window, last in zip(windows, lasts, strict=True)]
        queries = [
            replace(query, object_points=thinned(window.object_points))
            if model.reads_objects and window.object_points is not None
            else query
            for query, window in zip(asked[key], windows, strict=True)
        ]
        return model.answer(queries, lasts, horizon=self.protocol.horizon, **options)

    def _query(self, model: MotionModel, window: Window, text: str) -> Query:
        """A model is given those of the protocol's inputs that it was trained with."""
        model.notes(*model.unread(text))
        seen, stored = model.config.seen, model.config.image_encoder == STORED
        if self.protocol.painted_out and not stored and window.past.video is None:
            raise HandcastError(f"the data has no painted-out pictures, only features, which {model.name} cannot read")
        goal = window.goal_features if stored else window.goal
        return model.query(window.past, text, window.point if seen.point else None, goal if seen.image_width else None)


class _Tally:
    """One forecaster's scores, window by window."""

    def __init__(self) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)
        self.contacts = np.zeros(3, int)
        self.codes: list[torch.Tensor] = []
        self.episodes: list[int] = []
        self.by_frame: list[ndarray] = []

    def add(self, samples: ndarray, window: Window) -> None:
        true, valid = window.future.joints, window.scored
        self.episodes.append(window.episode)
        self.by_frame.append(metrics.average_distance(samples[0][:, None], true[:, None], valid[:, None]))
        average, final = (metrics.average_distance(samples, true, valid), metrics.final_distance(samples, true, valid))
        scores = {
            "average_mm": average[0],
            "final_mm": final[0],
            "best_average_mm": average.min(),
            "best_final_mm": final.min(),
            "unseen_average_mm": metrics.average_distance(samples[0], true, window.unseen),
            "mpjpe_mm": metrics.mpjpe(samples[0], true, valid),
            "mpjpe_pa_mm": metrics.mpjpe_pa(samples[0], true, valid),
            "mpjpe_fa_mm": metrics.mpjpe_fa(samples[0], true, valid),
            "jerk_mm": metrics.jerk(samples, valid).mean(),
            "diversity_mm": metrics.diversity(samples, valid),
        }
        for name, score in scores.items():
            self.scores[name].append(float(score))

    def row(self, name: str, samples: int, steps: int | None, rivals: dict[str, "_Tally"]) -> Row:
        return Row(
            name,
            samples,
            steps,
            **{metric: mean_score(scores, 1000) for metric, scores in self.scores.items()},
            contact_f1=metrics.ContactCounts(*self.contacts.tolist()).f1 if self.contacts.any() else None,
            perplexity=perplexity(torch.cat(self.codes)).tolist() if self.codes else None,
            intervals=intervals(self.scores, self.episodes, 1000),
            by_frame_mm=[mean_score(frame, 1000) for frame in np.transpose(self.by_frame)],
            differences={
                name: paired(self.scores, rival.scores, self.episodes, 1000) for name, rival in rivals.items()
            },
        )


@torch.inference_mode()
def _true_codes(model: MotionModel, windows: list[Window]) -> torch.Tensor:
    """The codes that the codebook gives the true futures, without the VLM."""
    config, examples = model.config, []
    for window in windows:
        query = Query(Track.observed(window.past, len(window.past) - 1, FPS, config.history))
        examples.append(Example.of(query, window.future, -1, FPS, config).in_camera())
    batch = map_tensors(Batch.of(examples), lambda tensor: tensor.to(model.device))
    return model.network.true_codes(batch, torch.Generator()).cpu()
