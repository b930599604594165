"""From an episode and a user's other inputs to an observation, through the frozen encoders."""

import os
from functools import lru_cache
from math import isqrt
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Episode
from handcast.data.viewpoint import require_viewpoint
from handcast.errors import HandcastError
from handcast.grounding.sentence import without_names
from handcast.media.images import Picture, as_picture
from handcast.models.batching import Track
from handcast.models.encoders import STORED, ImageEncoder, TextEncoder
from handcast.models.inputs import INPUTS
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.pictures import picture_inputs, stored_inputs
from handcast.models.inputs.pointer import colour_histograms
from handcast.models.lost_hands import REMEMBERED, hand_caveats, with_lost_hands
from handcast.models.motion_base.config import MotionConfig


class Observer:
    def __init__(self, config: MotionConfig, device: str, graphed: bool = False) -> None:
        self.config = config
        self._image_encoder = ImageEncoder(config.image_encoder, config.image_size, device, graphed)
        text_encoder = TextEncoder(config.text_encoder, device, graphed)
        self._encode_text, self._unread = lru_cache(4096)(text_encoder), lru_cache(4096)(text_encoder.caveats)
        # Observers that agree in this make the same observation of an episode.
        reading = config.image_encoder, config.image_size, config.image_reader, config.text_encoder
        self.key = *reading, config.fps, config.history, *config.data.inputs.items()
        # The seconds of history that the network reads.
        self.span = (config.history - 1) / config.fps

    def __call__(self, past: Episode, text: str, goal: Any = None, **given: Any) -> Observation:
        """Still in the world's frame. `given` are values for inputs that need no frozen encoder."""
        inputs = {}
        if self.config.data.width("up") and given.get("up") is None:
            given["up"] = past.up
        for name, value in given.items():
            if value is not None:
                INPUTS[name].check(value, past)
                inputs[name] = INPUTS[name].to_array(value)
        require_viewpoint(past, slice(-self.config.history, None))
        read = self._stored if self.config.image_encoder == STORED else self._encoded
        return Observation(with_lost_hands(self._history(past), past), inputs | read(past, text, goal))

    def aimed(self, observation: Observation, text: str) -> Observation:
        """An action's geometry says what it is done to, so the sentence's names could only sway its verb."""
        if self.config.text_encoder == STORED or "text" not in observation.inputs or not text.strip():
            return observation
        return observation._replace(inputs=observation.inputs | {"text": self._encode_text(without_names(text))})

    def features(self, picture: Picture) -> Float[ndarray, "tokens width"]:
        features = self._image_encoder([picture])[0]
        if self.config.image_reader == "pointer":
            features = np.hstack([features, colour_histograms(picture, isqrt(len(features) - 1))])
        return features

    def ignored(self, last: Episode) -> list[str]:
        """What of the last frame's picture and sentence does not reach the model. Each follows the model's name."""
        data = self.config.data
        unused = {"pictures": last.video is not None and not data.width("image")}
        unused["sentences"] = bool(last.text) and not data.width("text")
        gaps = [f"was trained without {what}, so it ignores this one" for what in unused if unused[what]]
        return gaps + self.unread(last.text)

    def unread(self, text: str) -> list[str]:
        return self._unread(text) if self.config.data.width("text") else []

    def lost(self, past: Episode) -> list[str]:
        """On hands that the last frame lacks."""
        return hand_caveats(past, self.span if self._history(past).valid.any() else REMEMBERED)

    def _history(self, past: Episode) -> Track:
        return Track.observed(past, len(past) - 1, self.config.fps, self.config.history)

    def _encoded(self, past: Episode, text: str, goal: Any) -> dict[str, ndarray]:
        data = self.config.data
        inputs = {"text": self._encode_text(text)} if data.width("text") and text.strip() else {}
        pictures = {"image": past.video[-1]} if data.width("image") and past.video is not None else {}
        for name, picture in (pictures | ({} if goal is None else {"goal": as_picture(goal)})).items():
            K = past.intrinsics if past.size in (None, picture.shape[:2]) else None
            inputs |= picture_inputs(name, self.features(picture), K, picture.shape[:2], self.config)
        return inputs

    def _stored(self, past: Episode, text: str, goal: Any) -> dict[str, ndarray]:
        """For a model that was trained on the features that came with its data. Its goal is such a vector too."""
        new_image = past.video is not None and past.image_features is None
        new_goal = np.ndim(goal) > 1 or isinstance(goal, str | os.PathLike)
        new_text = text.strip() and (past.text_features is None or text != past.text)
        if new_image or new_goal or new_text:
            raise HandcastError("this model was trained on stored features, and cannot read new pictures or sentences")
        inputs = {"text": past.text_features} if text.strip() and past.text_features is not None else {}
        if past.image_features is not None:
            inputs |= stored_inputs("image", past.image_features[-1], self.config)
        return inputs | ({} if goal is None else stored_inputs("goal", goal, self.config))
