"""The motion model as users meet it: episodes in, predictions out."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import isqrt
from typing import Any, get_args, overload

import numpy as np
import torch
from numpy import ndarray
from numpy.typing import ArrayLike
from torch import Tensor

from handcast.data import Episode, Prediction
from handcast.data.provenance import Provenance
from handcast.data.viewpoint import require_viewpoint, viewpoint_caveats
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import transform_points
from handcast.geometry.cameras import Intrinsics
from handcast.hands.skeleton import FINGERTIPS
from handcast.media.images import Picture, as_picture
from handcast.models.batching import Track, map_tensors
from handcast.models.encoders import STORED, ImageEncoder, TextEncoder
from handcast.models.lost_hands import REMEMBERED, hand_caveats, with_lost_hands
from handcast.models.motion.batches import HAND_CHOICES, Observation, Query, View
from handcast.models.motion.config import Decoder
from handcast.models.motion.network import BUILDS_ON, Draws, MotionNetwork, Request, Samples
from handcast.models.motion.objects import thinned
from handcast.models.motion.pointer import colour_histograms
from handcast.models.motion.runners import runner_for
from handcast.models.requests import as_episodes, checked_counts, last_observed, one_each
from handcast.parallel import torch_threads
from handcast.progress import Notes

# Metres from the camera. A point further off is taken for a slip of units.
FURTHEST_POINT = 10.0
_LARGEST_OBJECT, _NEAREST_OBJECT = 2.0, 0.1
_ROWS_AT_ONCE = 256
_REACHED = 0.05
# The stage after which each decoder works.
LAST_STAGE = {"flow": "flow", "latentact": "indexer", "latentactdiff": "diffusion"}


class MotionModel:
    """Made by `handcast.load`."""

    def __init__(
        self, network: MotionNetwork, name: str = "", decoder: Decoder = "flow", dtype: torch.dtype | None = None
    ) -> None:
        if decoder not in get_args(Decoder):
            raise HandcastError(f"there is no decoder {decoder!r}; choose from {', '.join(get_args(Decoder))}")
        needed = (*BUILDS_ON[LAST_STAGE[decoder]], LAST_STAGE[decoder])
        if missing := [stage for stage in needed if stage not in network.trained]:
            raise HandcastError(
                f"its {missing[0]} is not trained yet; finish with `handcast train --resume`, or add it with "
                f"`handcast train --reuse MODEL --stages {' '.join(missing)}`"
            )
        self.network, self.config, self.notice = network.eval(), network.config, network.notice
        self.name, self.decoder = name, decoder
        self.default_steps = self.config.diffusion_steps if decoder == "latentactdiff" else self.config.steps
        self.reads_objects = "objects" in network.trained and decoder != "latentactdiff"
        self.device = network.space.mean_state.device
        self._run = runner_for(self.network, dtype)
        self._image_encoder = ImageEncoder(self.config.image_encoder, self.config.image_size, str(self.device))
        text_encoder = TextEncoder(self.config.text_encoder, str(self.device))
        self._encode_text, self._unread = lru_cache(4096)(text_encoder), lru_cache(4096)(text_encoder.caveats)
        # Tells the user of what a forecast could not use.
        self.notes = Notes()
        self.learned_from: Provenance | None = None

    def __repr__(self) -> str:
        return f"MotionModel({self.name!r}, decoder={self.decoder!r})"

    @overload
    def predict(self, episode: Episode | None = None, **options: Any) -> Prediction: ...
    @overload
    def predict(self, episode: Sequence[Episode], **options: Any) -> list[Prediction]: ...
    def predict(  # type: ignore[misc]
        self,
        episode: Episode | Sequence[Episode] | None = None,
        *,
        text: str | Sequence[str | None] | None = None,
        point: ArrayLike | Sequence[ArrayLike | None] | None = None,
        goal: Picture | PathLike | Sequence[Picture | PathLike | None] | None = None,
        object_points: ArrayLike | Sequence[ArrayLike | None] | None = None,
        hand: str | None = None,
        horizon: int | None = None,
        samples: int = 1,
        steps: int | None = None,
        seed: int = 0,
    ) -> Prediction | list[Prediction]:
        """Forecast what follows the last frame of an episode, or of each episode in a list.

        Args:
            episode: Gives the hands' history, the last picture and the sentence, as far as it has them.
                Without one, the world is the frame of a camera that sees no hands.
            text: A sentence in place of the episode's; "" for none.
            point: Where the fingertips should meet the object, in metres in the world.
            goal: A picture of the last future frame, or its file.
            object_points: n×3 points on the surface of the object, in metres in the world, in the last frame.
            hand: "left", "right" or "both". By default the model decides.
            horizon: Frames to predict, at the model's rate. Past the model's own horizon it rolls out.
            samples: Sample 0 is the best single guess, and is the same for every seed.
            steps: Steps of the flow decoder, or of LatentActDiff.

        With a list of episodes, `text`, `point`, `goal` and `object_points` may each be a list too.
        """
        episode = Episode.without_hands() if episode is None else episode
        episodes = as_episodes(episode)
        one_point = point is None or all(np.isscalar(value) for value in point)  # type: ignore[union-attr]
        one_object = object_points is None or all(np.ndim(row) == 1 for row in object_points[:1])  # type: ignore
        options = zip(
            episodes,
            one_each("text", text, episodes, isinstance(text, str | None)),
            one_each("point", point, episodes, one_point),
            one_each("goal", goal, episodes, not isinstance(goal, list | tuple)),
            one_each("object_points", object_points, episodes, one_object),
            strict=True,
        )
        lasts, queries = [], []
        for past, sentence, target, picture, surface in options:
            lasts.append(last_observed(past, sentence))
            queries.append(self.query(past, lasts[-1].text, target, picture, surface))
        predictions = self.answer(queries, lasts, hand, horizon, samples, steps, seed)
        for past, last in zip(episodes, lasts, strict=True):
            # An episode with neither hands nor pictures asks for hands to be made up.
            lost = self._lost(past) if past.video is not None or past.observed[1].any() else []
            self.notes(*self._ignored(last), *lost, *viewpoint_caveats(past))
        return predictions[0] if isinstance(episode, Episode) else predictions

    def answer(
        self,
        queries: list[Query],
        lasts: list[Episode],
        hand: str | None = None,
        horizon: int | None = None,
        samples: int = 1,
        steps: int | None = None,
        seed: int = 0,
    ) -> list[Prediction]:
        """The second half of `predict`, for a caller that keeps parts of its queries. `lasts` are their last frames."""
        horizon, samples, steps, seed = checked_counts(
            self.config.horizon if horizon is None else horizon,
            samples,
            self.default_steps if steps is None else steps,
            seed,
        )
        if hand is not None and hand not in HAND_CHOICES:
            raise HandcastError(f"hand is {hand!r}; choose from {', '.join(HAND_CHOICES)}")
        predictions, size = [], max(1, _ROWS_AT_ONCE // samples)
        for start in range(0, len(queries), size):
            futures = self._roll_out(queries[start : start + size], hand, horizon, samples, steps, seed)
            for i, last in enumerate(lasts[start : start + size]):
                joints, valid, contacts, camera, rotations = (
                    x[i * samples : (i + 1) * samples, :horizon] for x in futures
                )
                predictions.append(
                    Prediction(
                        joints, valid, contacts, camera, rotations, self.config.fps, last, self.config.contact_mesh
                    )
                )
        return predictions

    @property
    def query_key(self) -> tuple[object, ...]:
        """Models that agree in this make the same query of an episode."""
        config, seen = self.config, self.config.seen
        reading = config.image_encoder, config.image_size, config.pointer, config.text_encoder
        return *reading, config.fps, config.history, seen.text_width, seen.image_width, seen.point

    def view(self, picture: Picture, K: Intrinsics | None) -> View:
        features = self._image_encoder([picture])[0]
        if self.config.pointer:
            features = np.hstack([features, colour_histograms(picture, isqrt(len(features) - 1))])
        return View(features, K, picture.shape[:2])

    def caveats(self, episode: Episode, text: str | None = None) -> list[str]:
        """The terms of the weights, and what a forecast from this episode and sentence leaves out or makes up."""
        terms = [f"{self.name}: {self.notice}"] if self.notice else []
        if not self.config.seen.contacts:
            terms.append(f"{self.name} was trained without contacts, so they are all zero")
        return terms + self._ignored(last_observed(episode, text)) + self._lost(episode) + viewpoint_caveats(episode)

    def _ignored(self, last: Episode) -> list[str]:
        seen = self.config.seen
        unused = {
            "pictures": last.video is not None and not seen.image_width,
            "sentences": last.text and not seen.text_width,
        }
        gaps = [f"{self.name} was trained without {what}, so it ignores this one" for what in unused if unused[what]]
        return gaps + self.unread(last.text)

    def unread(self, text: str) -> list[str]:
        """What of a sentence does not reach the model."""
        return [f"{self.name} {caveat}" for caveat in self._unread(text)] if self.config.seen.text_width else []

    def _lost(self, past: Episode) -> list[str]:
        return hand_caveats(past, self.span if self._history(past).valid.any() else REMEMBERED)

    @property
    def span(self) -> float:
        """The seconds of history that the network reads."""
        return (self.config.history - 1) / self.config.fps

    def _history(self, past: Episode) -> Track:
        return Track.observed(past, len(past) - 1, self.config.fps, self.config.history)

    def query(
        self,
        past: Episode,
        text: str,
        point: ArrayLike | None = None,
        goal: Picture | PathLike | None = None,
        object_points: ArrayLike | None = None,
    ) -> Query:
        """What the model takes from an episode, still in the world's frame."""
        config, seen = self.config, self.config.seen
        if point is not None:
            point = _checked_point(point, past)
        surface = None if object_points is None else thinned(_checked_surface(object_points, past))
        for given, known, name in (
            (point, seen.point, "a point"),
            (goal, seen.image_width, "a goal image"),
            (surface, self.reads_objects, "object points"),
        ):
            if given is not None and not known:
                raise HandcastError(f"{self.name} was not trained with {name}; leave it out, or train one that is")

        def view(picture: Picture) -> View:
            same_camera = past.size is None or past.size == picture.shape[:2]
            return self.view(picture, past.intrinsics if same_camera else None)

        require_viewpoint(past, slice(-config.history, None))
        track = with_lost_hands(self._history(past), past)
        if config.image_encoder == STORED:
            return _stored_query(Query(track, point=point, object_points=surface), past, text, goal, self.name)
        return Query(
            track,
            text=self._encode_text(text) if seen.text_width and text.strip() else None,
            image=view(past.video[-1]) if seen.image_width and past.video is not None else None,
            goal=None if goal is None else view(as_picture(goal)),
            point=point,
            object_points=surface,
        )

    @torch.no_grad()
    def _roll_out(
        self, queries: list[Query], hand: str | None, horizon: int, samples: int, steps: int, seed: int
    ) -> list[ndarray]:
        """A prediction's arrays, with `samples` rows for each query in turn. Each chunk is observed for the next."""
        config, count, pieces = self.config, len(queries), []
        hands = torch.full((count * samples,), -1 if hand is None else list(HAND_CHOICES).index(hand))
        for chunk, start in enumerate(range(0, horizon, config.horizon)):
            last, repeats = start + config.horizon >= horizon, len(hands) // len(queries)
            # The goal shows the very end, so only the last chunk aims at it.
            asked = [(q if last else replace(q, goal=None)).in_camera() for q in queries]
            # This is too little work to share, and idle threads would spin against the graph's.
            with torch_threads(1):
                observation, draws = Observation.of(asked), Draws.of(config, samples, (seed, chunk), count)
            out = self._sample(observation, hands, draws, steps)
            T_world_camera = np.stack([query.past.camera[-1] for query in queries]).repeat(repeats, 0)[:, None]
            joints = transform_points(T_world_camera[:, 0], out.joints.flatten(1, 3).numpy()).reshape(out.joints.shape)
            valid, camera = out.active[:, None].numpy().repeat(config.horizon, 1), T_world_camera @ out.camera.numpy()
            rotations = T_world_camera[:, None, :, :3, :3] @ out.wrist_rotations.numpy()
            pieces.append((joints, valid, out.contacts.numpy(), camera, rotations))
            if not last:
                tracks = map(Track, joints, valid, camera)
                hands, queries = out.hands, [_continued(queries[row // repeats], t) for row, t in enumerate(tracks)]
        return [parts[0] if len(parts) == 1 else np.concatenate(parts, 1) for parts in zip(*pieces, strict=True)]

    def _sample(self, observation: Observation, hands: Tensor, draws: Draws, steps: int) -> Samples:
        """On the CPU. Each row of the observation serves an equal run of the draws."""
        network, repeats = self.network, len(hands) // len(observation.past.valid)
        observation = map_tensors(observation, lambda tensor: tensor.to(self.device))
        diffusion = network.diffusion if self.decoder == "latentactdiff" else None

        def rows(batch: Any) -> Any:
            return batch if repeats == 1 else map_tensors(batch, lambda tensor: tensor.repeat_interleave(repeats, 0))

        with torch_threads(1 if len(hands) == 1 else torch.get_num_threads()):
            extras = diffusion.inputs.read(observation)[0] if diffusion else network.extras(observation)
        request = map_tensors(
            Request(rows(observation.past), rows(extras), hands, draws), lambda tensor: tensor.to(self.device)
        )
        if self.decoder == "flow":
            result = network.kept_clear(self._run(request, steps), rows(observation.object_points))
        else:
            for_decoder = rows(network.codebook.inputs.read(observation)[0])
            result = network.baseline(request, for_decoder, steps if diffusion else None)
        return map_tensors(result, Tensor.cpu)


def _stored_query(query: Query, past: Episode, text: str, goal: Any, name: str) -> Query:
    """For a model that was trained on the features that came with its data. Its goal is such a vector too."""
    new_picture = (
        (past.video is not None and past.image_features is None)
        or np.ndim(goal) > 1
        or isinstance(goal, str | os.PathLike)
    )
    if new_picture or (text.strip() and (past.text_features is None or text != past.text)):
        raise HandcastError(f"{name} was trained on stored features, and cannot read new pictures or sentences")
    image = None if past.image_features is None else View.pooled(past.image_features[-1])
    return replace(
        query,
        text=past.text_features if text.strip() else None,
        image=image,
        goal=None if goal is None else View.pooled(goal),
    )


def _continued(query: Query, future: Track) -> Query:
    """The query for the next chunk. The picture is out of date by then, and so is a point or an object once reached."""
    past = Track.joined([query.past, future]).at(slice(-len(query.past.valid), None))
    tips = future.joints[future.valid][:, FINGERTIPS].mean(1, keepdims=True)

    def unless_reached(points: ndarray | None) -> ndarray | None:
        return None if points is None or np.linalg.norm(tips - points, axis=-1).min() < _REACHED else points

    point, surface = unless_reached(query.point), unless_reached(query.object_points)
    return replace(query, past=past, image=None, point=point, object_points=surface)


def _checked_point(point: ArrayLike, past: Episode) -> ndarray:
    point = np.asarray(point, np.float32)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise HandcastError(f"point is {point.tolist()}; give x, y and z in metres, in the episode's world")
    _require_within_reach("the point", point[None], past)
    return point


def _checked_surface(points: ArrayLike, past: Episode) -> ndarray:
    points = np.asarray(points, np.float32)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise HandcastError(f"object_points has shape {points.shape}; give n×3 finite values, in metres in the world")
    if (size := np.ptp(points, axis=0).max()) > _LARGEST_OBJECT:
        raise HandcastError(f"the object is {size:.3g} across; give it alone, and in metres")
    if np.linalg.norm(points.mean(0) - past.T_world_camera[-1, :3, 3]) < _NEAREST_OBJECT:
        raise HandcastError("the object is where the camera is; move its points to where it stands in the scene")
    _require_within_reach("the object", points, past)
    return points


def _require_within_reach(name: str, points: ndarray, past: Episode) -> None:
    distance = np.linalg.norm(points - past.T_world_camera[-1, :3, 3], axis=-1).max()
    if distance > FURTHEST_POINT:
        raise HandcastError(f"{name} is {distance:.0f} m from the camera; give it in metres, within reach")
