"""Where the person is at the table, and how their hands are before they act."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from handcast.geometry import rigid, transform_points, unit
from handcast.simulation.grasps import UP, inward, palm_down, turn
from handcast.simulation.postures import FLAT, LOOSE_FIST, RELAXED, WIDE, Person, Posture

FOREARM = 0.27
# In the room's frame: the table's near edge, and the corners of the part that every table covers.
EDGE = -0.04
_TOP = np.array([[-0.55, EDGE], [0.55, 0.81]])
# A wrist's chance of each place, and the place's corners: outward, forward and up.
_PLACES = {
    "on the table": (0.22, (0.08, 0.05, 0), (0.36, 0.3, 0)),
    "over the table": (0.4, (0.02, 0.04, 0.05), (0.32, 0.42, 0.3)),
    "at the chest": (0.12, (0.05, -0.02, 0.12), (0.22, 0.12, 0.4)),
    "to the side": (0.12, (0.32, -0.08, 0.05), (0.52, 0.25, 0.3)),
    "below the edge": (0.14, (0.12, -0.1, -0.2), (0.36, 0.05, -0.03)),
}


class Seat:
    """The world is the person's: their eyes are over its origin, and the room is shifted and turned around them."""

    def __init__(self, rng: Generator) -> None:
        self.eye = rng.uniform([-0.04, -0.04, 0.3], [0.04, 0.04, 0.7])
        self.shoulders = np.array([[x, -0.16, self.eye[2] - 0.15] for x in (-0.2, 0.2)])
        shift = np.array([rng.uniform(-0.15, 0.15), rng.uniform(0, 0.14), 0])
        self.T_world_room = rigid(turn(UP, rng.uniform(-0.35, 0.35)), shift)

    def inside_table(self, places: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch"]:
        """How far places are from the nearest edge."""
        local = ((places - self.T_world_room[:3, 3]) @ self.T_world_room[:3, :3])[..., :2]
        return np.minimum(local - _TOP[0], _TOP[1] - local).min(-1)

    def table_gap(self, points: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch"]:
        """How far points are over the table or short of it. There is no room under it."""
        return np.maximum(points[..., 2], -self._past_edge(points))

    def sight_lines(self, places: Float[ndarray, "n 3"]) -> Float[ndarray, "n 24 3"]:
        """Points on the way from the eyes to each place."""
        return self.eye + np.linspace(0.1, 1, 24)[:, None] * (places - self.eye)[:, None]

    def elbows(self, side: int, wrists: Float[ndarray, "*batch 4 4"]) -> Float[ndarray, "*batch 3"]:
        """The forearm lies between the hand's own axis and the line to a relaxed elbow, clear of the table."""
        position = wrists[..., :3, 3]
        relaxed = unit(self.shoulders[side] * [1.5, 1, 1] - 0.2 * UP - position)
        elbows = position + FOREARM * unit(relaxed - [0.8, 0.8, 0.3] * wrists[..., :3, 1])
        elbows[..., 2] = np.logaddexp(50 * elbows[..., 2], 50 * 0.04) / 50
        return elbows

    def forearm(self, side: int, wrists: Float[ndarray, "*batch 4 4"]) -> Float[ndarray, "*batch 8 3"]:
        position = wrists[..., None, :3, 3]
        return position + np.linspace(0.1, 1, 8)[:, None] * (self.elbows(side, wrists)[..., None, :] - position)

    def idle_hand(self, person: Person, side: int, rng: Generator) -> tuple[Float[ndarray, "4 4"], Posture]:
        """A wrist's pose and a posture, anywhere that a hand waits."""
        place = str(rng.choice(list(_PLACES), p=[chance for chance, *_ in _PLACES.values()]))
        position = rng.uniform(*_PLACES[place][1:]) * np.array([inward(side), 1, 1])
        position[2] = min(position[2], self.eye[2] - 0.16)
        pitches = {"on the table": (0.05, 0.25), "below the edge": (-1.2, 0.1), "at the chest": (-0.3, 0.9)}
        # Palm down, thumb up or palm up.
        roll = rng.uniform(*[(-0.3, 0.7), (0.7, 1.9), (1.9, 2.8)][rng.choice(3, p=[0.5, 0.36, 0.14])])
        forward = turn(UP, inward(side) * rng.uniform(-0.2, 1.1)) @ [0, 1, 0]
        pose = rigid(palm_down(forward, rng.uniform(*pitches.get(place, (-0.5, 0.6))), inward(side) * roll), position)
        posture = _idle_posture(rng)
        if place == "on the table":
            pose[2, 3] -= transform_points(pose, person.one_skin(side, posture[None])[0])[:, 2].min()
            return pose, posture
        joints = transform_points(pose, person.one_joints(side, posture[None])[0])
        if place == "below the edge":
            pose[:3, 3] -= max(0, self._past_edge(joints).max() + 0.04) * self.T_world_room[:3, 1]
        else:
            pose[2, 3] += max(0, 0.03 - joints[:, 2].min())
        return pose, posture

    def _past_edge(self, points: ndarray) -> ndarray:
        return (points - self.T_world_room[:3, 3]) @ self.T_world_room[:3, 1] - EDGE


def _idle_posture(rng: Generator) -> Posture:
    """From flat to a loose fist, with no two fingers quite alike."""
    curl = (rng.uniform(-0.7, 1) + rng.normal(0, 0.08, (5, 1))).clip(-1, 1)
    flat = FLAT + rng.uniform(0, 0.6) * (WIDE - FLAT)
    flat[1:, 1:] *= 0.4
    return RELAXED + np.abs(curl) * (np.where(curl > 0, LOOSE_FIST, flat) - RELAXED) + rng.normal(0, 0.03, (5, 4))
