"""The world model as users meet it: episodes in, video and motion out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args, overload

import numpy as np
import torch
from numpy.typing import ArrayLike

from handcast.data import Episode, Prediction
from handcast.data.provenance import Provenance
from handcast.data.viewpoint import require_viewpoint, viewpoint_caveats
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import invert, resize_intrinsics
from handcast.geometry.cameras import Intrinsics, known_or_guessed
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import SIDES
from handcast.media.video import ArrayVideo, Video
from handcast.models.baselines import hold_still
from handcast.models.batching import Track, stacked
from handcast.models.lost_hands import hand_caveats
from handcast.models.motion.model import MotionModel
from handcast.models.requests import as_episodes, checked_counts, last_observed, one_each
from handcast.models.world.motions import following, handled, text_of, with_end_and_thing
from handcast.models.world.recovering import tracked_future
from handcast.models.world.weights import ARCHITECTURES, Weights
from handcast.models.world_base.clips import Pictures
from handcast.models.world_base.config import STAGES
from handcast.models.world_base.sampler import Request, Solver
from handcast.progress import Notes
from handcast.tracking.detector import HandDetector


@dataclass(frozen=True, eq=False)
class Generation:
    """A future as video and as motion."""

    # The observed pictures, then the generated ones.
    video: ArrayVideo
    observed_frames: int
    # One sample, with a frame for each generated picture.
    motion: Prediction
    # For the video's pixels.
    intrinsics: Intrinsics
    # Width over height, of the part of the input that the video shows.
    aspect: float


class WorldModel:
    """Made by `handcast.load`. docs/generating.md describes the options that its methods share."""

    def __init__(self, weights: Weights, name: str, load_motion: Callable[[PathLike], MotionModel]) -> None:
        """`load_motion` opens a model that is to propose the hands."""
        if missing := [stage for stage in STAGES if stage not in weights.trained]:
            raise HandcastError(f"its {missing[0]} stage is not trained yet; finish with `handcast train --resume`")
        self.weights, self.config, self.notice, self.name = weights, weights.config, weights.notice, name
        architecture, self._load_motion = ARCHITECTURES[self.config.architecture], load_motion
        # umT5 would take half as much of a GPU as the networks do, for one short pass.
        self.processor = architecture.processor(self.config, str(weights.device), text_device="cpu")
        self.sampler = architecture.sampler(self.processor, weights.network, weights.device)
        self.reads_video = architecture.network.reads_video
        # Tells the user of what a forecast could not use.
        self.notes = Notes()
        self.learned_from: Provenance | None = None

    def __repr__(self) -> str:
        return f"WorldModel({self.name!r})"

    def film(
        self,
        past: Episode,
        motion: Episode | Prediction,
        *,
        text: str | None = None,
        horizon: int | None = None,
        steps: int | None = None,
        solver: Solver | None = None,
        guidance: float | None = None,
        seed: int = 0,
        rows: int | None = None,
    ) -> Generation:
        """Video that starts from the last picture of `past` and follows a motion, for at most `horizon` frames.

        An episode's first frame, or a prediction's observed one, is the moment of that picture, and its camera
        is taken to be that picture's.
        """
        text = past.text_at(len(past) - 1) or text_of(motion) if text is None else text
        last = last_observed(past, text)
        future = following(last, motion, self.config.fps, horizon)
        request = self._request(last, len(future), 1, self.config.steps if steps is None else steps, solver, seed)
        request = replace(request, guidance=_checked_guidance(self.config.guidance if guidance is None else guidance))
        now = Track.of(last)
        if not isinstance(motion, Prediction):  # Where the picture's hands are unknown, they are the motion's.
            start = Track.of(motion[:1]).moved(last.T_world_camera[0] @ invert(motion.T_world_camera[0]))
            now = Track(
                np.where(now.valid[..., None, None], now.joints, start.joints), now.valid | start.valid, now.camera
            )
        first = self.processor.shown(self._video(last, 0, range(1)), rows)
        request = replace(
            request, thing=handled(last, motion, future, self._intrinsics(request, first), first.shape[1:3])
        )
        pictures = self.sampler.film(first, Track.joined([now, Track.of(future)]), request)
        followed = self._prediction([Track.of(future)], last)
        if isinstance(motion, Prediction) and np.array_equal(motion.observed.T_world_camera, last.T_world_camera):
            followed = replace(followed, target=motion.target, destination=motion.destination, remarks=motion.remarks)
        if isinstance(motion, Prediction):
            followed = with_end_and_thing(followed, motion, future)
        if (contacts := future.contacts_for(self.config.hand_model)) is not None:
            followed = replace(followed, contacts=contacts[None].astype(np.float32))
        return self._generation(last, pictures, 1, followed, request)

    def generate(
        self,
        past: Episode,
        *,
        text: str | None = None,
        horizon: int | Literal["auto"] | None = None,
        steps: int | None = None,
        solver: Solver | None = None,
        seed: int = 0,
        motion_model: MotionModel | PathLike | None = "motion-small",
        point: ArrayLike | None = None,
        destination: ArrayLike | None = None,
        hand: str | None = None,
        rows: int | None = None,
    ) -> Generation:
        """Forecast both the motion and its video from the last frames of an episode.

        With too little history, as in a photo, `motion_model` proposes the hands, unless it is None. It does so too
        when given a `point`, a `destination`, a `hand` or `horizon="auto"`, which are those of its `predict`.
        """
        aim: dict[str, Any] = {"point": point, "destination": destination, "hand": hand}
        if (aimed := any(value is not None for value in aim.values())) and motion_model is None:
            raise HandcastError("a point, a destination and a hand are for the motion model; give a motion_model")
        if past.size:  # A slip is not to wait for the detector.
            self.processor.video_size(past.size, rows)
        if motion_model is not None and (aimed or horizon == "auto" or not self.can_forecast(past)):
            proposal = self.propose(past, motion_model, text=text, horizon=horizon, **aim)
            return self.film(past, proposal, steps=steps, solver=solver, seed=seed, rows=rows)
        if horizon == "auto":
            raise HandcastError("only a motion model knows when an action is done; give a motion_model, or frames")
        config, last = self.config, last_observed(past, text)
        horizon = config.horizon if horizon is None else horizon
        history, video = self._history(past), self._video(past, len(past) - 1, range(1 - config.history, 1))
        request = self._request(last, horizon, 1, config.action_steps if steps is None else steps, solver, seed)
        ((future, filmed),) = self.sampler.forecast(self.processor.framed(video), history, request, horizon, 1, True)
        motion, pictures = self._prediction([future], last, history), self.processor.shown(video, rows)
        if filmed is None:
            request = replace(request, steps=config.steps if steps is None else steps, guidance=config.guidance)
            whole = Track.joined([history, Track.of(motion[0])])
            filmed = self.sampler.film(pictures, whole, request)[config.history :]
        return self._generation(last, np.concatenate([pictures, filmed]), config.history, motion, request)

    def propose(
        self,
        past: Episode,
        motion_model: MotionModel | PathLike,
        *,
        horizon: int | Literal["auto"] | None = None,
        **options: Any,
    ) -> Prediction:
        """A motion model's hands before a still camera: without history the head's turn would be a guess.

        The options are those of its `predict`.
        """
        proposer = motion_model if isinstance(motion_model, MotionModel) else self._load_motion(motion_model)
        proposal = proposer.predict(past, horizon=self.config.frames - 1 if horizon is None else horizon, **options)
        still = np.broadcast_to(past.T_world_camera[-1], proposal.T_world_camera.shape).copy()
        return replace(proposal, T_world_camera=still)

    @overload
    def predict(self, episode: Episode, **options: Any) -> Prediction: ...
    @overload
    def predict(self, episode: Sequence[Episode], **options: Any) -> list[Prediction]: ...
    def predict(  # type: ignore[misc]
        self,
        episode: Episode | Sequence[Episode],
        *,
        text: str | Sequence[str | None] | None = None,
        horizon: int | None = None,
        samples: int = 1,
        steps: int | None = None,
        solver: Solver | None = None,
        seed: int = 0,
    ) -> Prediction | list[Prediction]:
        """Forecast the motion alone, for an episode or each of a list. A compact model needs no pictures."""
        config, episodes, predictions = self.config, as_episodes(episode), []
        horizon = config.horizon if horizon is None else horizon
        for past, sentence in zip(
            episodes, one_each("text", text, episodes, isinstance(text, str | None)), strict=True
        ):
            last, history, pictures = last_observed(past, sentence), self._history(past), None
            if not history.valid.any():
                self.notes(f"no hand was observed in the last {config.history} frames, so none is forecast")
            if past.video is not None or not self.sampler.forecasts_without_pictures:
                pictures = self._pictures(past, len(past) - 1, range(1 - config.history, 1))
            request = self._request(
                last, horizon, samples, config.action_steps if steps is None else steps, solver, seed
            )
            futures = self.sampler.forecast(pictures, history, request, horizon, samples, decode=False)
            predictions.append(self._prediction([future for future, _ in futures], last, history))
        return predictions[0] if isinstance(episode, Episode) else predictions

    def recover(
        self,
        episode: Episode,
        now: int | None = None,
        *,
        text: str | None = None,
        samples: int = 1,
        steps: int | None = None,
        solver: Solver | None = None,
        seed: int = 0,
        detector: HandDetector | None = None,
    ) -> Prediction:
        """The motion that a video shows after frame `now`, given the hands until then: 13 frames by default.

        A small model leaves this to the tracker, whose `detector` that is. Its samples are then all the same.
        """
        config = self.config
        now = int(np.ceil((config.history - 1) * episode.fps / config.fps)) if now is None else now
        horizon = int((len(episode) - 1 - now) * config.fps / episode.fps + 1e-6)
        if now < 0 or horizon < 1:
            raise HandcastError(
                f"no frame follows frame {now} of {len(episode)}; give a longer video, or an earlier moment"
            )
        last, history = last_observed(episode[: now + 1], text), self._history(episode[: now + 1])
        request = self._request(last, horizon, samples, config.action_steps if steps is None else steps, solver, seed)
        if self.reads_video:
            tracks = self.sampler.recover(partial(self._pictures, episode, now), history, request, horizon, samples)
            return self._prediction(tracks, last, history)
        video = self._video(episode, now, range(1 - config.history, 1 + horizon))
        track, found = tracked_future(video, known_or_guessed(episode.intrinsics, video.size), history, detector)
        for side in np.flatnonzero((track.valid & ~found).any(0)):
            missed = f"{(track.valid & ~found)[:, side].sum()} of {horizon} frames"
            self.notes(f"the {SIDES[side]} hand was not found in {missed}, and is filled in from those around them")
        return self._prediction(
            [track] * samples, last, history if (track.valid <= history.valid.any(0)).all() else None
        )

    def can_forecast(self, past: Episode) -> bool:
        """Whether there is enough history, with a hand in it."""
        enough = (len(past) - 1) * self.config.fps / past.fps >= self.config.history - 1 - 1e-6
        return enough and bool(self._history(past).valid.any())

    def caveats(self) -> list[str]:
        """The terms of the weights, and what they expect that they are not given."""
        terms = [f"{self.name}: {self.notice}"] if self.notice else []
        if self.weights.authors and self.config.hand_model != "mano":
            terms.append(f"{self.name} expects renders of MANO, and is given the built-in hand's; set HANDCAST_MANO")
        return terms

    def _request(
        self, last: Episode, horizon: int, samples: int, steps: int, solver: Solver | None, seed: int
    ) -> Request:
        checked_counts(horizon, samples, steps, seed)
        if solver is not None and solver not in get_args(Solver):
            raise HandcastError(f"there is no solver {solver!r}; choose from {', '.join(get_args(Solver))}")
        self.notes(*(f"{self.name} {caveat}" for caveat in self.processor.caveats(last.text)))
        solver = solver or self.sampler.default_solver
        return Request(self.processor.intrinsics(last), last.up, last.text, steps, solver, seed)

    def _history(self, past: Episode) -> Track:
        config = self.config
        require_viewpoint(past, slice(-config.history, None))
        if (history := Track.observed(past, len(past) - 1, config.fps, config.history)).valid.any():
            self.notes(*hand_caveats(past, (config.history - 1) / config.fps), *viewpoint_caveats(past))
        return history

    def _pictures(self, episode: Episode, now: int, frames: range) -> Pictures:
        return self.processor.framed(self._video(episode, now, frames))

    def _video(self, episode: Episode, now: int, frames: range) -> Video:
        if (video := episode.around(now, frames, self.config.fps).video) is None:
            raise HandcastError(
                "this needs pictures, and the input has none; give a photo, a video or an episode with one"
            )
        return video

    def _prediction(self, futures: list[Track], last: Episode, history: Track | None = None) -> Prediction:
        """Sampled joints are free points, so they are fitted to a hand that has the observed one's bones."""
        hand = hand_model(self.config.hand_model)
        joints, valid, camera = (stacked(values) for values in zip(*futures, strict=True))
        with torch.no_grad():
            _, pose = hand.fit(joints, valid)
            if history is not None:
                joints = hand.joints(hand.fit(stacked([history.joints]), stacked([history.valid])).shape, pose)
        contacts = np.zeros((*valid.shape, hand.vertex_count), np.float32)
        placed = np.where(valid.numpy()[..., None, None], joints.numpy(), hold_still(last, 1).astype(np.float32))
        arrays = placed, valid.numpy(), contacts, camera.numpy(), pose.rotation.numpy()
        return Prediction(*arrays, self.config.fps, last, hand.name)

    def _generation(
        self, last: Episode, pictures: Pictures, observed: int, motion: Prediction, request: Request
    ) -> Generation:
        left, top, right, bottom = self.processor.crop_box(last.size or self.config.size)
        K, aspect = self._intrinsics(request, pictures), (right - left) / (bottom - top)
        return Generation(ArrayVideo(pictures), observed, motion, K, aspect)

    def _intrinsics(self, request: Request, pictures: Pictures) -> Intrinsics:
        return resize_intrinsics(request.intrinsics, self.config.size, pictures.shape[1:3])


def _checked_guidance(guidance: float) -> float:
    if not 0 <= guidance <= 30:
        raise HandcastError(f"guidance is {guidance:g}; give a number from 0 to 30")
    return guidance
