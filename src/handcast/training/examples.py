"""Draws training examples: a window of an episode, with inputs dropped at random, augmented."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.random import Generator

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.models.batching import Track
from handcast.models.motion.batches import Batch, Example, Query, View
from handcast.models.motion.config import MotionConfig, Seen
from handcast.models.motion.objects import thinned
from handcast.progress import Notes, with_progress
from handcast.training import augmentation
from handcast.training.features import Features
from handcast.training.recipes import Sampling
from handcast.training.sources import Part, Picker, own_first

# The fewest future frames that a window may have, where the episode is long enough to choose.
_SHORTEST_FUTURE = 10
_SIDE_WORDS = re.compile(r"left|right|clockwise|screw", re.IGNORECASE)


class Examples:
    def __init__(
        self, parts: Sequence[Part], config: MotionConfig, sampling: Sampling, features: Features, augment: bool
    ) -> None:
        self.picker = Picker(parts)
        self.config, self.sampling, self.features, self.augment = config, sampling, features, augment
        self._parts, self._guided, self._objects = parts, set[tuple[int, int]](), False
        self._notes = Notes()

    def with_objects(self) -> "Examples | None":
        """Examples that give the object's surface points, from the episodes that have them, if any do."""
        parts = [(data, at[[data[int(i)].object_points is not None for i in at]]) for data, at in self._parts]
        if not any(len(indices) for _, indices in parts):
            return None
        examples = copy(self)
        # A calmed hand would stop short of its object.
        examples.picker, examples.sampling, examples._objects = Picker(parts), replace(self.sampling, calm=0), True
        return examples

    def prepare(self, vlm_clips: int) -> Seen:
        """Fill the feature cache, and report what the data holds."""
        seen, features, meshes = Seen(), self.features, set()
        keys = self.picker.keys()
        keys = [keys[number] for number in np.random.default_rng(0).permutation(len(keys))]
        filmed = (key for key in keys if self.picker.episode(key).video is not None)
        self._guided = set(islice(filmed, vlm_clips if self.config.vlm else 0))
        for key in with_progress(own_first(keys), "features"):
            episode = self.picker.episode(key)
            for text in (episode.text, *(span.text for span in episode.spans)):
                if (vector := features.text(episode, text)) is not None:
                    seen = replace(seen, text_width=len(vector))
                    self._notes(*(f"the text encoder {caveat}" for caveat in features.unread(text)))
            if features.has_view(episode):
                seen = replace(seen, image_width=features.view(episode, 0).features.shape[-1])
                features.view_without_hands(episode, 0)
            if key in self._guided:
                seen = replace(seen, vlm_width=features.vlm(episode).shape[-1])
            if episode.contacts is not None:
                meshes.add(episode.hand_model)
            moves = seen.camera_motion or bool(np.ptp(episode.T_world_camera, axis=0).max() > 1e-4)
            seen = replace(seen, point=seen.point or episode.point is not None, camera_motion=moves)
        # A model has one contact head. Real contacts are rarer, so MANO's win.
        mesh = next((name for name in ("mano", "builtin") if name in meshes), self.config.hand_model)
        return replace(seen, contacts=mesh in meshes, contact_mesh=mesh * (mesh != self.config.hand_model))

    def batch(self, seed: Sequence[int], rows: range, pictures: bool = True) -> Batch:
        """Each row depends on the seed and its own number alone, however the rows are shared out."""
        examples = [self._draw(np.random.default_rng([*seed, row])) for row in rows]
        if not pictures:
            examples = [replace(e, query=replace(e.query, image=None, goal=None), vlm=None) for e in examples]
        return Batch.of(examples)

    def _draw(self, rng: Generator) -> Example:
        sampling = self.sampling
        example = self._window(rng, pictured=rng.random() >= sampling.no_image)
        past, one_hand = example.query.past, example.future.valid.any(0).sum() == 1
        kept = rng.choice(
            [0, 1, int(rng.integers(1, len(past.valid) + 1)), len(past.valid)],
            p=[sampling.no_history, sampling.one_frame, 0.05, 0.95 - (sampling.no_history + sampling.one_frame)],
        )
        if self.augment and kept and one_hand and not example.query.image and rng.random() < sampling.partner:
            # Half of the partners all but rest, as a second hand often does.
            other = self._window(rng, pictured=False, slowed=rng.choice([1.0, 0.05]))
            if other.future.valid.any(0).sum() == 1:
                example = augmentation.with_partner(example, other)
        moving = kept == len(past.valid) and past.valid[0].any() and np.ptp(past.camera, axis=0).max() > 1e-4
        if self.augment and moving and rng.random() < sampling.calm:
            example = augmentation.calmed(example, rng.random(2) ** 1.5)
        past = example.query.past
        hidden = np.arange(len(past.valid)) < len(past.valid) - kept
        camera = np.where(hidden[:, None, None], past.camera[-max(kept, 1)], past.camera)
        return replace(
            example, query=replace(example.query, past=Track(past.joints, past.valid & ~hidden[:, None], camera))
        )

    def _window(self, rng: Generator, pictured: bool, slowed: float = 1.0) -> Example:
        """A window with at least one hand in its future, in the frame of its last observed camera."""
        config, sampling = self.config, self.sampling
        for _ in range(1000):
            key = self.picker.pick(rng)
            episode = self.picker.episode(key)
            shown = pictured and self.features.has_view(episode)
            stride = self.features.stride(episode) if shown else 1
            now = stride * int(rng.integers(max(0, len(episode) - 1 - _SHORTEST_FUTURE) // stride + 1))
            # Most windows have their whole history and nearly all their future, as those in use do.
            first, last = config.history - 1, len(episode) - config.horizon + config.horizon // 6
            if not shown and first < last and rng.random() < 0.7:
                now = int(rng.integers(first, last))
            now = 0 if shown and rng.random() < sampling.first_frame else now
            varied = self.augment and not shown and rng.random() < 0.7
            fps = config.fps / slowed * (np.exp(rng.normal(0, sampling.speed)) if varied else 1)
            example = Example.of(Query(Track.observed(episode, now, fps, config.history)), episode, now, fps, config)
            if example.future.valid.any():
                break
        else:
            raise HandcastError("hardly any window of the data shows a hand; give data with more tracked hands")

        text = episode.text_at(now) if rng.random() >= sampling.no_text else ""
        image, goal = self._views(episode, now, rng) if shown else (None, None)
        query = Query(
            example.query.past,
            self.features.text(episode, text),
            image,
            goal,
            example.point if rng.random() >= sampling.no_point else None,
            thinned(surface) if self._objects and (surface := episode.object_at(now)) is not None else None,
        )
        vlm = self.features.vlm(episode) if key in self._guided else None
        example = replace(example, query=query, vlm=vlm)
        return self._augmented(example, episode, text, rng) if self.augment else example.in_camera()

    def _views(self, episode: Episode, now: int, rng: Generator) -> tuple[View, View | None]:
        features, stride = self.features, self.features.stride(episode)
        painted_out = features.view_without_hands(episode, now) if rng.random() < self.sampling.painted_out else None
        end = stride * round((now + self.config.horizon * episode.fps / self.config.fps) / stride)
        has_goal = now < end < len(episode) and rng.random() < self.sampling.goal
        return painted_out or features.view(episode, now), features.view(episode, end) if has_goal else None

    def _augmented(self, example: Example, episode: Episode, text: str, rng: Generator) -> Example:
        sampling, free = self.sampling, example.query.image is None
        if free and episode.up is not None and episode.video is None and rng.random() < sampling.head_view:
            view = augmentation.head_view(episode.joints[episode.valid], episode.up, rng)
            example = augmentation.refilmed(example, view)
        elif free:
            example = augmentation.refilmed(
                example, augmentation.nearby_view(example, sampling.turn, sampling.shift, rng)
            )
        example = augmentation.scaled(example.in_camera(), np.exp(rng.normal(0, sampling.size)) if free else 1)
        if free and not _SIDE_WORDS.search(text) and rng.random() < sampling.mirror:
            example = augmentation.mirrored(example)
        return example
