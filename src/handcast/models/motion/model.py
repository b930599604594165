"""The motion model as users meet it: episodes in, predictions out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_map_only

from handcast.data import Episode, Prediction
from handcast.data.provenance import Provenance
from handcast.data.target import Target
from handcast.data.viewpoint import viewpoint_caveats
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import transform_points
from handcast.grounding.depth import Scene
from handcast.grounding.detector import PROPOSER, OpenVocabularyDetector, ThingDetector
from handcast.grounding.sentence import read_instruction
from handcast.grounding.targets import Grounding, ground
from handcast.media.images import Picture
from handcast.models.batching import collate, to_device
from handcast.models.decoders import find_decoder
from handcast.models.inputs import AIMS, INPUTS
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.point import check_point
from handcast.models.motion.aiming import Aim, aim, finished
from handcast.models.motion.network import MotionNetwork
from handcast.models.motion.observer import Observer
from handcast.models.motion.rollout import roll_out
from handcast.models.motion.runners import runner_for
from handcast.models.motion.sampler import Sampler, Samples
from handcast.models.motion_base.config import Refinement
from handcast.models.motion_base.hand_choice import HAND_CHOICES, UNDECIDED
from handcast.models.motion_base.noise import Noise
from handcast.models.refine import Refine, chosen_refinements
from handcast.models.requests import LONGEST_ACTION, MOST_FRAMES, as_episodes, checked_counts, last_observed, one_each
from handcast.parallel import torch_threads
from handcast.progress import Notes, with_progress

# A hub id or a folder, any `ThingDetector`, None for the default, or False for none.
Detector = ThingDetector | PathLike | Literal[False] | None
Horizon = int | Literal["auto"] | None
_ROWS_AT_ONCE = 256


class MotionModel:
    """Made by `handcast.load`."""

    def __init__(
        self,
        network: MotionNetwork,
        name: str = "",
        decoder: str | None = None,
        dtype: torch.dtype | None = None,
        detector: Detector = None,
    ) -> None:
        self.network, self.config, self.notice, self.name = network, network.config, network.notice, name
        # Tells the user of what a forecast could not use.
        self.notes = Notes()
        self.decoder = self._decoder(decoder)
        self.device = network.space.mean_state.device
        plain = dtype == torch.float32 or self.device.type != "cpu"
        self.sampler, self.observer = (
            Sampler(network, self.decoder),
            Observer(self.config, str(self.device), not plain),
        )
        self._run = runner_for(self.sampler, dtype)
        # Finds the thing that a sentence names. With None, the model goes by its own reading of the picture.
        self.detector = self._detector(detector, plain)
        self.learned_from: Provenance | None = None

    def __repr__(self) -> str:
        return f"MotionModel({self.name!r}, decoder={self.decoder!r})"

    @overload
    def predict(self, episode: Episode | None = None, **options: Any) -> Prediction: ...
    @overload
    def predict(self, episode: Sequence[Episode], **options: Any) -> list[Prediction]: ...
    def predict(
        self,
        episode: Episode | Sequence[Episode] | None = None,
        *,
        text: str | Sequence[str | None] | None = None,
        point: ArrayLike | Sequence[ArrayLike | None] | None = None,
        destination: ArrayLike | Sequence[ArrayLike | None] | None = None,
        goal: Picture | PathLike | Sequence[Picture | PathLike | None] | None = None,
        object_points: ArrayLike | Sequence[ArrayLike | None] | None = None,
        hand: str | None = None,
        horizon: Horizon = None,
        samples: int = 1,
        steps: int | None = None,
        seed: int = 0,
        refine: Refine = None,
        **other_inputs: Any,
    ) -> Prediction | list[Prediction]:
        """Forecast what follows the last frame of an episode, or of each episode in a list.

        Args:
            episode: Gives the hands' history, the last picture and the sentence, as far as it has them.
                Without one, the world is the frame of a camera that sees no hands.
            text: A sentence in place of the episode's; "" for none.
            point: Where the fingertips should meet the object, in metres in the world. Without it, the thing
                that the sentence names is looked for in the last picture, and the result's `target` has it.
            destination: Where they should go from there, in place of any that the sentence names.
            goal: A picture of the last future frame, or its file.
            object_points: n×3 points on the surface of the object, in metres in the world, in the last frame.
            hand: "left", "right" or "both". By default the sentence, the point or the model decides.
            horizon: Frames to predict, at the model's rate. Past the model's own horizon it rolls out. "auto" runs
                until the action is done, for at most 6 s; where no end is foreseen, for the model's own horizon.
            samples: Sample 0 is the best single guess, and is the same for every seed.
            steps: Steps of the flow decoder, or of LatentActDiff.
            refine: True for all refinements, False for none, or some of "smooth", "limits", "reach" and "clear".
                By default, those that the model's recipe names.

        With a list of episodes, `text`, `point`, `destination`, `goal` and `object_points` may each be a list too.
        """
        episode = Episode.without_hands() if episode is None else episode
        episodes = as_episodes(episode)
        given = {"goal": one_each("goal", goal, episodes, not isinstance(goal, list | tuple))}
        for name, value in {"point": point, "object_points": object_points, **other_inputs}.items():
            if name not in INPUTS or not INPUTS[name].read:
                raise TypeError(f"predict() got an unexpected keyword argument {name!r}")
            given[name] = one_each(name, value, episodes, _is_one(value, len(INPUTS[name].shape)))
        texts = one_each("text", text, episodes, isinstance(text, str | None))
        lasts = [last_observed(past, sentence) for past, sentence in zip(episodes, texts, strict=True)]
        observations = [
            self.observe(past, last.text, **{name: values[row] for name, values in given.items()})
            for row, (past, last) in enumerate(zip(episodes, lasts, strict=True))
        ]
        destinations = one_each("destination", destination, episodes, _is_one(destination, 0))
        # Lazily, so that a slip in the options does not wait for the detector.
        groundings: Iterable[Grounding] = (
            self.ground(past, last.text, given["point"][row], destinations[row], given["object_points"][row])
            for row, (past, last) in enumerate(zip(episodes, lasts, strict=True))
        )
        if self.detector and sum(past.video is not None for past in episodes) > 1:
            groundings = with_progress(groundings, "finding things", len(episodes))
        predictions = self.forecast(observations, lasts, hand, horizon, samples, steps, seed, refine, groundings)
        for past, last, prediction in zip(episodes, lasts, predictions, strict=True):
            # An episode with neither hands nor pictures asks for hands to be made up.
            lost = self.observer.lost(past) if past.video is not None or past.observed[1].any() else []
            self.notes(*self._named(self.observer.ignored(last)), *lost, *viewpoint_caveats(past), *prediction.remarks)
        return predictions[0] if isinstance(episode, Episode) else predictions

    def ground(
        self,
        past: Episode,
        text: str,
        point: ArrayLike | None = None,
        destination: ArrayLike | None = None,
        object_points: ArrayLike | None = None,
        picture: Picture | None = None,
    ) -> Grounding:
        """What a request means. A point or an object leaves the detector out.

        `picture` is the last one, for an episode that has no video.
        """
        if destination is not None:
            check_point(destination, past, "destination")
            self._require("point")
        instruction = read_instruction(text)
        grounding, pictured = Grounding(hand=instruction.hand), past.video is not None or picture is not None
        if point is not None:
            grounding = grounding._replace(target=Target(np.asarray(point)))
        elif self.detector and instruction.names_anything and pictured and object_points is None:
            instruction = instruction if destination is None else replace(instruction, destination=None)
            grounding = ground(Scene(past, picture), instruction, self.detector)
        return grounding if destination is None else grounding._replace(destination=Target(np.asarray(destination)))

    @torch.no_grad()
    def guess_point(self, episode: Episode, text: str | None = None) -> np.ndarray:
        """The model's own guess of `point`, from the last picture and the sentence.

        It holds only for pictures like those that it was trained on with points, and it always points at something.
        """
        last = last_observed(episode, text)
        observation = self.observe(episode, last.text)
        if "image" not in observation.inputs or not self.config.data.pictured_points:
            raise HandcastError("a guess needs a picture, and a model that was trained on pictures with points")
        encodings = self.sampler.encode(to_device(collate([observation.in_camera()]), self.device))
        guess = encodings[self.sampler.decoder.readers[0]].guessed_point[:, :3].cpu().numpy()
        return transform_points(last.T_world_camera[0], guess)[0]

    def observe(self, past: Episode, text: str, **given: Any) -> Observation:
        """The first half of `predict`."""
        self._require(*(name for name, value in given.items() if value is not None))
        return self.observer(past, text, **given)

    @torch.no_grad()
    def forecast(
        self,
        observations: list[Observation],
        lasts: list[Episode],
        hand: str | None = None,
        horizon: Horizon = None,
        samples: int = 1,
        steps: int | None = None,
        seed: int = 0,
        refine: Refine = None,
        groundings: Iterable[Grounding] | None = None,
    ) -> list[Prediction]:
        """The second half, for a caller that keeps parts of its observations. `lasts` are their last frames."""
        config, refinements = self.config, chosen_refinements(refine, self.config.refine)
        until_done = isinstance(horizon, str) and horizon == "auto"
        horizon, samples, step_count, seed = checked_counts(
            config.horizon if until_done or horizon is None else horizon,
            samples,
            self.sampler.default_steps if steps is None else steps,
            seed,
        )
        if until_done and self.takes("schedule"):
            horizon = min(round(LONGEST_ACTION * config.fps), MOST_FRAMES // samples)
        if hand is not None and hand not in HAND_CHOICES:
            raise HandcastError(f"hand is {hand!r}; choose from {', '.join(HAND_CHOICES)}")
        meant, steered = [Grounding()] * len(lasts) if groundings is None else list(groundings), "reach" in refinements
        aims = [
            aim(row, grounding, hand, steered, config.data) for row, grounding in zip(observations, meant, strict=True)
        ]

        def sample(observation: Observation, hands: Tensor, noise: Noise) -> Samples:
            return self._sample(observation, hands, noise, step_count, refinements)

        predictions, size = [], max(1, _ROWS_AT_ONCE // samples)
        for start in range(0, len(aims), size):
            part = aims[start : start + size]
            choices = [UNDECIDED if aimed.hand is None else HAND_CHOICES.index(aimed.hand) for aimed in part]
            rows = [self._row(aimed, last) for aimed, last in zip(part, lasts[start:], strict=False)]
            arrays, all_ends = roll_out(sample, config, rows, choices, horizon, samples, seed, until_done)
            for row, (aimed, ends) in enumerate(zip(part, all_ends.reshape(-1, samples), strict=True)):
                frames = horizon if not until_done else ends.max() if ends.min() > 0 else config.horizon
                own: list[Any] = [array[row * samples : (row + 1) * samples, :frames] for array in arrays]
                own += [config.fps, lasts[start + row], config.contact_mesh]
                prediction = replace(Prediction(*own), ends=ends if self.takes("schedule") else None)
                predictions.append(finished(prediction, aimed, meant[start + row], steered))
        return predictions

    def takes(self, name: str) -> bool:
        """Whether it was trained with an input."""
        if name == "object_points":
            return "objects" in self.network.trained or self.takes("size")
        return self.config.data.width("image" if name == "goal" else name) > 0

    def caveats(self, episode: Episode, text: str | None = None) -> list[str]:
        """The terms of the weights, and what a forecast from this episode and sentence leaves out or makes up."""
        terms = [f"{self.name}: {self.notice}"] if self.notice else []
        gaps = [] if self.config.data.contacts else ["was trained without contacts, so they are all zero"]
        gaps += self.observer.ignored(last_observed(episode, text))
        return terms + self._named(gaps) + self.observer.lost(episode) + viewpoint_caveats(episode)

    def unread(self, text: str) -> list[str]:
        """What of a sentence does not reach the model."""
        return self._named(self.observer.unread(text))

    def _row(self, aimed: Aim, last: Episode) -> Observation:
        is_action = self.takes("schedule") and aimed.observation.inputs.keys() & AIMS
        return self.observer.aimed(aimed.observation, last.text) if is_action else aimed.observation

    def _require(self, *names: str) -> None:
        for name in (name for name in names if not self.takes(name)):
            phrase = "a goal image" if name == "goal" else INPUTS[name].phrase
            raise HandcastError(f"{self.name} was not trained with {phrase}; leave it out, or train one that is")

    def _detector(self, asked: Detector, plain: bool) -> ThingDetector | None:
        """A model with built-in encoders is one that must run offline, and so has none unless it is asked to."""
        offline = self.config.image_encoder.startswith("builtin/")
        if asked is False or (asked is None and (offline or not self.takes("point"))):
            return None
        self._require("point")
        if callable(asked):
            return asked
        return OpenVocabularyDetector(str(asked or PROPOSER), device=str(self.device), plain=plain)

    def _named(self, caveats: list[str]) -> list[str]:
        return [f"{self.name} {caveat}" for caveat in caveats]

    def _decoder(self, asked: str | None) -> str:
        """The paper's flow decoder and the planner's fill the same stage, so a model has one or the other."""
        own = self.config.decoder
        in_its_place = own == "planner" or (find_decoder(own).acts and "flow" not in self.network)
        if asked in ("flow", "planner") and asked != own and in_its_place:
            self.notes(f"{self.name} has the {own} in place of the paper's flow decoder, so that is used")
            return own
        if asked == "planner" != own:
            raise HandcastError("it was trained without the planner; leave the decoder out, or train motion-tiny")
        return asked or own

    def _sample(
        self, observation: Observation, hands: Tensor, noise: Noise, steps: int, refine: tuple[Refinement, ...]
    ) -> Samples:
        """On the CPU. Each row of the observation serves an equal run of the noise's."""
        observation, hands, noise = to_device((observation, hands, noise), self.device)
        with torch_threads(1 if len(hands) == 1 else torch.get_num_threads()):
            rows = observation.past, self.sampler.encode(observation), observation.inputs.get("object_points")
        if (repeats := len(hands) // len(observation.past.valid)) > 1:
            rows = tree_map_only(Tensor, lambda tensor: tensor.repeat_interleave(repeats, 0), rows)
        past, encodings, surface = rows
        samples = self._run(past, encodings, hands, noise, steps, refine)
        return to_device(self.sampler.kept_clear(samples, surface, refine), "cpu")


def _is_one(value: Any, row_axes: int) -> bool:
    """Whether it is one input for every episode, and not a list of them. The rows of one have so many axes."""
    return not np.iterable(value) or all(row is not None and np.ndim(row) <= row_axes for row in islice(value, 1))
