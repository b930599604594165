"""Draws training examples: a window of an episode, with inputs dropped at random, augmented."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.grounding.sentence import without_names
from handcast.models.batching import Track, collate
from handcast.models.decoders import find_decoder
from handcast.models.inputs import AIMS, INPUTS
from handcast.models.inputs.observation import Example, Observation
from handcast.models.inputs.progress import Schedule, touches
from handcast.models.motion_base.config import DataSpec, MotionConfig
from handcast.progress import Notes, with_progress
from handcast.training import augmentation
from handcast.training.features import Features
from handcast.training.recipes import Augmentation
from handcast.training.sources import Part, Picker, is_trusted, own_first

# The fewest future frames that a window may have, where the episode is long enough to choose.
_SHORTEST_FUTURE = 10
_SIDE_WORDS = re.compile(r"left|right|clockwise|screw", re.IGNORECASE)
# The chance of leaving out an input for which the recipe gives none.
_DROPOUT = 0.5
# The share of a whole action's windows that start with it, and the fewest frames of a reach that can start otherwise.
_FROM_THE_START, _SHORTEST_REACH = 0.25, 12
# A whole action loses its point only this share as often as other data does.
_AIMLESS = 0.2
# An aimed action does not read its picture, so only this share of the pictured ones keep their aims.
_GEOMETRY, _AIMED_PICTURES = ("point", "destination", "size"), 0.08
# The shares of aimed actions that keep the names in their sentence, as an exported graph's do; and of those with two
# hands at work, that do not show the second, as a photo may not.
_NAMED, _SECOND_UNSEEN = 0.2, 0.25


class Examples:
    def __init__(
        self, parts: Sequence[Part], config: MotionConfig, sampling: Augmentation, features: Features, augment: bool
    ) -> None:
        self.picker = Picker(parts, sampling.balance)
        self.config, self.sampling, self.features, self.augment = config, sampling, features, augment
        self._parts, self._notes = parts, Notes()
        # For each episode, the frames that the VLM has seen.
        self._guided: dict[tuple[int, int], range] = {}
        self._dropout = {"point": sampling.no_point, "object_points": 1.0, "up": 0.15, "size": 0.4}
        self._acts = find_decoder(config.decoder).acts
        self._inputs = [name for name, kind in INPUTS.items() if self._acts or not kind.for_actor]

    def with_objects(self) -> "Examples | None":
        """Examples that give the object's surface points, from the episodes that have them, if any do."""
        parts = [(data, at[[data[int(i)].object_points is not None for i in at]]) for data, at in self._parts]
        if not any(len(indices) for _, indices in parts):
            return None
        examples = copy(self)
        # A calmed hand would stop short of its object.
        examples.picker, examples.sampling = Picker(parts), replace(self.sampling, calm=0)
        examples._dropout = self._dropout | {"object_points": 0.0}
        return examples

    def prepare(self, vlm_clips: int) -> DataSpec:
        """Fill the feature cache, and report what the data holds."""
        data, keys = DataSpec(dict.fromkeys(self._inputs, 0)), self.picker.keys()
        keys, meshes = [keys[number] for number in np.random.default_rng(0).permutation(len(keys))], set()
        filmed = ((key, episode) for key in keys if (episode := self.picker.episode(key)).video is not None)
        for key, episode in islice(filmed, vlm_clips if self.config.vlm else 0):
            self._guided[key] = self._starts(episode, pictured=True)[: self.sampling.vlm_windows]
        for key in with_progress(own_first(keys), "features"):
            episode = self.picker.episode(key)
            data.inputs.update({name: array.shape[-1] for name, array in self._survey(episode, data).items()})
            for frame in self._guided.get(key, ()):
                data = replace(data, vlm_width=self.features.vlm(episode, frame).shape[-1])
            if episode.contacts is not None:
                meshes.add(episode.hand_model)
            if not data.camera_motion and np.ptp(episode.T_world_camera, axis=0).max() > 1e-4:
                data = replace(data, camera_motion=True)
            if self.features.has_picture(episode) and episode.point_after(0) is not None:
                data = replace(data, pictured_points=True)
        # A model has one contact head. Real contacts are rarer, so MANO's win.
        mesh = next((name for name in ("mano", "builtin") if name in meshes), self.config.hand_model)
        return replace(data, contacts=mesh in meshes, contact_mesh=mesh * (mesh != self.config.hand_model))

    def batch(self, seed: Sequence[int], rows: range, pictures: bool = True) -> Example:
        """Each row depends on the seed and its own number alone, however the rows are shared out."""
        examples = [self._draw(np.random.default_rng([*seed, row])) for row in rows]
        if not pictures:
            examples = [e._replace(observation=e.observation.without("image", "goal"), vlm=None) for e in examples]
        return collate(examples)

    def _survey(self, episode: Episode, known: DataSpec) -> dict[str, ndarray]:
        """An array for each input that an episode has. Its sentences and pictures are in the cache from then on."""
        features, found = self.features, {}
        for text in (episode.text, *(span.text for span in episode.spans)):
            if (vector := features.text(episode, text)) is not None:
                found["text"] = vector
                self._notes(*(f"the text encoder {caveat}" for caveat in features.unread(text)))
                if self._acts and episode.point is not None:
                    features.text(episode, without_names(text))
        if features.has_picture(episode):
            found["image"] = features.picture(episode, 0)["image"]
            features.picture_without_hands(episode, 0)
        found |= self._progress(episode, 0, Example.of(episode, 0, self.config.fps, self.config))
        return found | _read(episode, 0, [name for name in self._inputs if not known.width(name)])

    def _progress(self, episode: Episode, now: int, example: Example) -> dict[str, ndarray]:
        """What a rollout would hand on, for an episode that shows an action to its end."""
        if not self._acts or example.schedule is None or episode.end_frame is None:
            return {}
        return {"schedule": example.schedule} | (
            {} if episode.contacts is None else {"touching": touches(episode.contacts[now])}
        )

    def _starts(self, episode: Episode, pictured: bool) -> range:
        frames = self.features.frames(episode) if pictured else range(len(episode))
        return range(0, min(frames[-1], max(0, len(episode) - 1 - _SHORTEST_FUTURE)) + 1, frames.step)

    def _draw(self, rng: Generator) -> Example:
        sampling = self.sampling
        example = self._window(rng, pictured=rng.random() >= sampling.no_image)
        past, one_hand = example.observation.past, example.future.valid.any(0).sum() == 1
        kept = rng.choice(
            [0, 1, int(rng.integers(1, len(past.valid) + 1)), len(past.valid)],
            p=[sampling.no_history, sampling.one_frame, 0.05, 0.95 - (sampling.no_history + sampling.one_frame)],
        )
        is_action = self._acts and example.schedule is not None
        aimed = is_action and example.observation.inputs.keys() & {"point", "destination"}
        if "schedule" in example.observation.inputs:  # A rollout has the whole history.
            kept = len(past.valid)
        if self.augment and sampling.restart and aimed and "image" not in example.observation.inputs:
            example = self._restarted(example, rng)
        can_have_partner = kept and one_hand and "image" not in example.observation.inputs
        if (
            self.augment
            and can_have_partner
            and "touching" not in example.observation.inputs
            and rng.random() < sampling.partner
        ):
            # Half of the partners all but rest, as a second hand often does.
            other = self._window(rng, pictured=False, slowed=rng.choice([1.0, 0.05]))
            if other.future.valid.any(0).sum() == 1:
                example = augmentation.with_partner(example, other)
        moving = kept == len(past.valid) and past.valid[0].any() and np.ptp(past.camera, axis=0).max() > 1e-4
        if self.augment and moving and not aimed and rng.random() < sampling.calm:
            example = augmentation.calmed(example, rng.random(2) ** 1.5)
        past, inputs = example.observation
        hidden = np.arange(len(past.valid)) < len(past.valid) - kept
        camera = np.where(hidden[:, None, None], past.camera[-max(kept, 1)], past.camera)
        past = Track(past.joints, past.valid & ~hidden[:, None], camera)
        return example._replace(observation=Observation(past, inputs))

    def _restarted(self, example: Example, rng: Generator) -> Example:
        assert example.schedule is not None
        if Schedule.of(example.schedule).hold[0] > _SHORTEST_REACH and rng.random() < self.sampling.restart:
            example = augmentation.restarted(example, self._window(rng, pictured=False).observation.past, rng)
        if "schedule" not in example.observation.inputs and rng.random() < _SECOND_UNSEEN:
            example = augmentation.without_helper(example)
        return augmentation.reshaped(example, rng)

    def _window(self, rng: Generator, pictured: bool, slowed: float = 1.0) -> Example:
        """A window with at least one hand in its future, in the frame of its last observed camera."""
        config, sampling, part = self.config, self.sampling, None
        for _ in range(1000):
            key = self.picker.pick(rng, part)
            episode = self.picker.episode(key)
            shown = pictured and self.features.has_picture(episode)
            starts = self._starts(episode, shown)
            now = starts[rng.integers(len(starts))]
            # Most windows have their whole history and nearly all their future, as those in use do.
            first, last = config.history - 1, len(episode) - config.horizon + config.horizon // 6
            if not shown and first < last and rng.random() < 0.7:
                now = int(rng.integers(first, last))
            # A whole action is most often asked for from its start.
            whole = episode.end_frame is not None and self._acts
            now = int(rng.integers(len(episode) - 1)) if whole and not shown else now
            now = 0 if (shown or whole) and rng.random() < (sampling.first_frame if shown else _FROM_THE_START) else now
            if not is_trusted(episode, now + 1, round(config.horizon * episode.fps / config.fps), rng):
                part = key[0]
                continue
            varied = self.augment and not shown and rng.random() < 0.7
            fps = config.fps / slowed * (np.exp(rng.normal(0, sampling.speed)) if varied else 1)
            example = Example.of(episode, now, fps, config)
            if example.future.valid.any():
                break
        else:
            raise HandcastError("hardly any window of the data shows a hand; give data with more tracked hands")

        text = episode.text_at(now) if rng.random() >= sampling.no_text else ""
        dropout = self._dropout | ({"point": _AIMLESS * sampling.no_point} if whole else {})
        kept = [name for name in self._inputs if rng.random() >= dropout.get(name, _DROPOUT)]
        inputs = _read(episode, now, kept) | (self._pictures(episode, now, rng) if shown else {})
        if whole:
            example, inputs = self._under_way(example, inputs, episode, now, rng)
        if "size" in inputs and self.augment:
            inputs["size"] = inputs["size"] * np.exp(rng.normal(0, 0.2, 2), dtype=np.float32)
        unnamed = self._acts and episode.point is not None and inputs.keys() & AIMS and rng.random() >= _NAMED
        if (vector := self.features.text(episode, without_names(text) if unnamed else text)) is not None:
            inputs["text"] = vector
        # The VLM's states describe one picture, so they go only with a window that starts there and is not altered.
        vlm = self.features.vlm(episode, now) if shown and now in self._guided.get(key, ()) else None
        example = example._replace(observation=example.observation._replace(inputs=inputs), vlm=vlm)
        return self._augmented(example, episode, text, rng) if self.augment and not shown else example.in_camera()

    def _under_way(
        self, example: Example, inputs: dict[str, ndarray], episode: Episode, now: int, rng: Generator
    ) -> tuple[Example, dict[str, ndarray]]:
        """A window of a whole action, as one of a rollout's chunks would meet it."""
        if "image" in inputs and rng.random() >= _AIMED_PICTURES:
            return example, {name: array for name, array in inputs.items() if name not in _GEOMETRY}
        if not (progress := self._progress(episode, now, example)) or rng.random() < self.sampling.no_progress:
            return example, inputs
        if now < self.config.history or "image" in inputs or rng.random() < 0.2:
            # A first chunk knows at most what is held.
            return example, inputs | {name: progress[name] for name in progress.keys() - {"schedule"}}
        if rng.random() < 0.8:
            example = augmentation.with_still_head(example, episode.T_world_camera[0])
        return example, inputs | progress | _read(episode, 0, ["point"] * (rng.random() < 0.85))

    def _pictures(self, episode: Episode, now: int, rng: Generator) -> dict[str, ndarray]:
        features, stride = self.features, self.features.stride(episode)
        painted_out = features.picture_without_hands(episode, now) if rng.random() < self.sampling.painted_out else {}
        end = stride * round((now + self.config.horizon * episode.fps / self.config.fps) / stride)
        has_goal = now < end and end in features.frames(episode) and rng.random() < self.sampling.goal
        goal = features.picture(episode, end, "goal") if has_goal else {}
        return (painted_out or features.picture(episode, now)) | goal

    def _augmented(self, example: Example, episode: Episode, text: str, rng: Generator) -> Example:
        sampling, past = self.sampling, example.observation.past
        if episode.up is not None and episode.video is None and past.valid.any() and rng.random() < sampling.head_view:
            view = augmentation.head_view(past, episode.up, rng)
        else:
            view = augmentation.nearby_view(past, sampling.turn, sampling.shift, rng)
        example = augmentation.refilmed(example, view).in_camera()
        example = augmentation.scaled(example, np.exp(rng.normal(0, sampling.size)))
        if not _SIDE_WORDS.search(f"{text} {episode.labels.get('action')}") and rng.random() < sampling.mirror:
            example = augmentation.mirrored(example)
        return example


def _read(episode: Episode, now: int, names: list[str]) -> dict[str, ndarray]:
    """Those of these inputs that the episode holds itself."""
    values = {name: read(episode, now) for name in names if (read := INPUTS[name].read)}
    return {name: INPUTS[name].to_array(value) for name, value in values.items() if value is not None}
