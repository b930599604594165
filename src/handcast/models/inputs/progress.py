"""How far an action has come: which hands touch something, and the schedule that it follows.

A rollout hands both from one chunk to the next. Each has a row for either hand.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor

from handcast.data import Episode
from handcast.geometry import unit
from handcast.hands.skeleton import FINGERTIPS, MIDDLE_KNUCKLE, WRIST
from handcast.models.batching import Array
from handcast.models.inputs.base import Input

# The cosine between a palm's normal and the vertical, from which a grip is from above and not from the side.
_FROM_ABOVE = 0.55


class Schedule(NamedTuple):
    """Only `leads` differs between the hands. Times are in frames from the last observed one, and may be past."""

    has_hold: Float[Array, "*batch 2"]
    has_end: Float[Array, "*batch 2"]
    # Whether this hand goes to the point, and whether the one that does comes from above.
    leads: Float[Array, "*batch 2"]
    from_above: Float[Array, "*batch 2"]
    # When it gets there, and when the action is done.
    hold: Float[Array, "*batch 2"]
    end: Float[Array, "*batch 2"]

    @staticmethod
    def of(array: Float[Array, "*batch 2 6"]) -> "Schedule":
        return Schedule(*(array[..., column] for column in range(len(Schedule._fields))))

    def packed(self) -> Float[Tensor, "*batch 2 6"]:
        return torch.stack(self, -1)

    def after(self, frames: int) -> "Schedule":
        return self._replace(hold=self.hold - frames * self.has_hold, end=self.end - frames * self.has_end)


def true_schedule(episode: Episode, now: int, fps: float) -> Float[ndarray, "2 6"] | None:
    """For an episode that says when its point is reached."""
    hold, end = episode.point_frame, episode.end_frame
    if episode.point is None or hold is None or not 0 <= hold < len(episode) or not episode.valid[hold].any():
        return None
    gaps = np.linalg.norm(episode.joints[hold][:, FINGERTIPS].mean(1) - episode.point, axis=-1)
    if episode.contacts is not None:  # A hand with a tool may be further from its work than the idle one.
        gaps -= touches(episode.contacts[hold])[:, 0]
    side = np.where(episode.valid[hold], gaps, np.inf).argmin()
    hand, rate = episode.joints[hold, side], fps / episode.fps
    along, across = unit(hand[MIDDLE_KNUCKLE] - hand[WRIST]), unit(hand[17] - hand[5])
    from_above = abs(np.linalg.det([along, across, episode.upward])) > _FROM_ABOVE
    times = (hold - now) * rate, 0 if end is None else (end - now) * rate
    return np.array([(1, end is not None, own == side, from_above, *times) for own in (0, 1)], np.float32)


def touches(contacts: Float[Array, "*batch 2 vertices"]) -> Float[ndarray, "*batch 2 1"]:
    return np.asarray((contacts > 0.5).any(-1, keepdims=True), np.float32)


TOUCHING = Input("its own contacts", shape=(2,), for_actor=True, by_hand=True)
SCHEDULE = Input("a schedule", shape=(2,), for_actor=True, by_hand=True)
