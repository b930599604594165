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
from handcast.models.batching import Track, collate, to_device
from handcast.models.coherenthand.quantiser import perplexity
from handcast.models.encoders import STORED
from handcast.models.inputs import INPUTS
from handcast.models.inputs.observation import Example, Observation
from handcast.models.motion.model import MotionModel
from handcast.models.refine import Refine, chosen_refinements
from handcast.models.requests import last_observed


class MotionScorer:
    """`runs` are models, each with its steps. Every K is scored on the first K of the same samples."""

    def __init__(
        self,
        runs: Sequence[tuple[Any, int | None]],
        protocol: Protocol,
        ks: Sequence[int],
        seed: int,
        refine: Refine,
        ground: bool = False,
    ) -> None:
        given = "motion" in protocol.inputs
        self.protocol, self.most, self.seed, self.refine = protocol, max(ks), seed, refine
        self._ground = ground and not {"point", "object"} & set(protocol.inputs)
        self._runs = [] if given else [(model, steps, {k: _Tally() for k in ks}) for model, steps in runs]
        self._baselines = {} if given else {name: _Tally() for name in BASELINES}
        self._true_jerks: list[ndarray] = []

    def add(self, windows: list[Window]) -> None:
        asked: dict[object, list[Observation]] = {}
        for model, steps, tallies in self._runs:
            if isinstance(model, Outside):
                for window in windows:
                    samples = model.samples(window, self.most)
                    for k, tally in tallies.items():
                        tally.add(samples[:k], window)
                continue
            predictions = self._predict(model, windows, steps, asked)
            has_contacts = isinstance(model, MotionModel)
            codes = [_true_codes(model, windows)] if has_contacts and "codebook" in model.network else []
            for k, tally in tallies.items():
                tally.codes += codes
                for window, prediction in zip(windows, predictions, strict=True):
                    tally.add(prediction.joints[:k], window)
                    if has_contacts and (true := window.future.contacts_for(prediction.hand_model)) is not None:
                        tally.contacts += metrics.contact_counts(prediction.contacts[0], true, window.scored)
        for window in windows:
            for name, tally in self._baselines.items():
                tally.add(BASELINES[name](window.past, self.protocol.horizon)[None], window)
            self._true_jerks.append(metrics.jerk(window.future.joints, window.scored))

    def rows(self) -> list[Row]:
        rows, first = [], dict[int, _Tally]()
        for model, steps, tallies in self._runs:
            name, method = model.name, dict[str, Any]()
            if isinstance(model, Outside):
                model.finish(len(self._true_jerks))
                steps = None
            elif not isinstance(model, MotionModel):
                steps = steps or model.config.action_steps
            else:
                name += f" ({model.decoder})" * (model.decoder != model.config.decoder)
                steps = (default := model.sampler.decoder.default_steps) and (steps or default)
                method = {
                    "decoder": model.decoder,
                    "refine": list(chosen_refinements(self.refine, model.config.refine)),
                    "detector": str(model.detector) if self._ground and model.detector else None,
                }
            for k, tally in tallies.items():
                rivals = {HOLD_STILL: self._baselines[HOLD_STILL]} | ({FIRST: first[k]} if k in first else {})
                rows.append(replace(tally.row(name, k, steps, rivals), **method))
                first.setdefault(k, tally)
        return rows + [tally.row(name, 1, None, {}) for name, tally in self._baselines.items()]

    def true_jerk(self) -> float | None:
        return mean_score(self._true_jerks, 1000)

    def _predict(
        self, model: Any, windows: list[Window], steps: int | None, asked: dict[object, list[Observation]]
    ) -> list[Prediction]:
        """`asked` keeps the observations, so that models with the same encoders share the work on each picture."""
        options: dict[str, Any] = {"samples": self.most, "steps": steps, "seed": self.seed}
        if "video" in self.protocol.inputs:
            return [model.recover(window.whole, len(window.past) - 1, **options) for window in windows]
        if not isinstance(model, MotionModel):
            return model.predict([window.past for window in windows], horizon=self.protocol.horizon, **options)
        lasts = [last_observed(window.past, None) for window in windows]
        if (key := (model.observer.key, model.takes("object_points"))) not in asked:
            asked[key] = [self._observe(model, window, last.text) for window, last in zip(windows, lasts, strict=True)]
        if self._ground:
            options["groundings"] = map(
                model.ground, (window.past for window in windows), (last.text for last in lasts)
            )
        return model.forecast(asked[key], lasts, horizon=self.protocol.horizon, refine=self.refine, **options)

    def _observe(self, model: MotionModel, window: Window, text: str) -> Observation:
        """A model is given those of the protocol's inputs that it was trained with."""
        model.notes(*model.unread(text))
        stored, past = model.config.image_encoder == STORED, window.past
        if self.protocol.painted_out and not stored and past.video is None:
            raise HandcastError(f"the data has no painted-out pictures, only features, which {model.name} cannot read")
        readers = {name: read for name, kind in INPUTS.items() if name in self.protocol.inputs and (read := kind.read)}
        given = {name: read(past, len(past) - 1) for name, read in readers.items()}
        given |= {"point": window.point, "object_points": window.object_points}
        given["goal"] = window.goal_features if stored else window.goal
        return model.observe(past, text, **{name: value for name, value in given.items() if model.takes(name)})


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
        means: dict[str, Any] = {metric: mean_score(scores, 1000) for metric, scores in self.scores.items()}
        return Row(
            name,
            samples,
            steps,
            **means,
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
        past = Track.observed(window.past, len(window.past) - 1, FPS, config.history)
        examples.append(Example.of(window.future, -1, FPS, config)._replace(observation=Observation(past, {})))
    batch = to_device(collate([example.in_camera() for example in examples]), model.device)
    return model.network.true_codes(batch, torch.Generator()).cpu()
