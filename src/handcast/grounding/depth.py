"""How far away a thing in the last picture is, by Bayes' rule over a grid of depths.

Most things stand on a level surface, and so lie where their ray meets it. The hands are on or over that surface, and
have a known size, so they say how far below the camera it is. So do things whose names tell their size. Nothing here
is learned.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.special import ndtr

from handcast.data import Episode
from handcast.geometry import invert, project, transform_points, unit, unproject
from handcast.geometry.cameras import known_or_guessed
from handcast.grounding.parallax import parallax_odds
from handcast.grounding.sizes import usual_size
from handcast.grounding.up import likely_ups
from handcast.hands.skeleton import FINGERTIPS, MIDDLE_KNUCKLE, WRIST
from handcast.media.images import Picture


class _Posture(NamedTuple):
    """In metres: the surface's usual drop below the eyes, and the usual height of a hand that does not rest on it."""

    drop: float
    hovering: float
    # The chance that a hand does rest.
    resting: float


_POSTURES = _Posture(0.36, 0.08, 0.75), _Posture(0.6, 0.15, 0.25)  # Seated, and standing.
_DROP_SPREAD = 0.18
_DEPTHS, _DROPS = np.geomspace(0.12, 3, 128), np.geomspace(0.12, 1.4, 96)
# Medians in metres, and spreads of their logarithms: of the distance of a thing that someone is about to take, and
# of its size.
_DISTANCE, _SIZE = (0.6, 0.35), (0.12, 0.8)
# The chance that a thing is nothing like the usual size for its name.
_ODD = 0.1
# Metres ahead of the eyes, from which a hand may be on the surface and is not just in the lap or at the side.
_AHEAD = 0.12
# Metres that the wrist of a resting hand is over its lowest joint, at most.
_LYING = 0.06
# The chances that a thing stands on the surface, and that fingers over a thing touch it.
_STANDING, _TOUCHING = 0.92, 0.35
# The error in a hand's distance, as a share of it: of a tracked hand, and of any other.
_TRACKED_NOISE, _MEASURED_NOISE = 0.07, 0.02
# Seconds over which the hands' lowest place is taken.
_REMEMBERED = 2.0


class Placed(NamedTuple):
    """In the world."""

    point: Float[ndarray, "3"]
    depth: float
    up: Float[ndarray, "3"]


class Scene:
    """What an episode's last moment says of the surface under the hands."""

    def __init__(self, past: Episode, picture: Picture | None = None) -> None:
        """`picture` is the last one, for an episode that has no video."""
        self.past, self._camera = past, past.T_world_camera[-1].astype(float)
        self.picture = picture if past.video is None else past.video[-1]
        self.K = known_or_guessed(past.intrinsics, None if self.picture is None else self.picture.shape[:2])
        joints, valid = (values[-1 - int(_REMEMBERED * past.fps) :] for values in past.observed)
        joints = self.in_camera(joints)
        self._ups, weights = likely_ups(past, joints[-1, valid[-1]], self.picture, self.K)
        # Each seen hand's fingertips, by side.
        self.fingertips = {int(side): joints[-1, side, FINGERTIPS] for side in np.flatnonzero(valid[-1])}
        odds = np.array([weights[:, None] * _log_normal(_DROPS, posture.drop, _DROP_SPREAD) for posture in _POSTURES])
        noise = 0.008 + _DROPS * (_TRACKED_NOISE if past.source == "model-labelled" else _MEASURED_NOISE)
        # The second term is for a camera that lies on its side.
        forward = unit(np.cross(self._ups, [1, 0, 0]) + np.array([0, 0, 1e-3]))
        for side in np.flatnonzero(valid.any(0)):
            heights = (hand := joints[valid[:, side], side]) @ self._ups.T
            lowest, wrist = (
                np.quantile(values, 0.2, axis=0)[:, None] for values in (heights.min(1), heights[:, WRIST])
            )
            ahead = (hand[:, MIDDLE_KNUCKLE] @ forward.T).max(0)[:, None]
            lying = ndtr((_LYING - (wrist - lowest)) / 0.015)
            evidence = np.array([_over_surface(_DROPS + lowest, noise, posture, lying) for posture in _POSTURES])
            odds *= 1 + ndtr((ahead - _AHEAD) / 0.02) * (evidence - 1)
        # For each direction of up and each drop.
        self._surfaces = odds.sum(0)

    def place(self, pixel: Float[ndarray, "2"], box: Float[ndarray, "4"] | None = None, name: str = "") -> Placed:
        """The point behind a pixel, on a thing that has this box: left, top, right, bottom."""
        odds = self._odds(pixel, box, name)
        by_depth = odds.sum((0, 1))
        depth = float(np.interp(by_depth.sum() / 2, by_depth.cumsum() - by_depth / 2, _DEPTHS))
        up = self._camera[:3, :3] @ unit(odds.sum((1, 2)) @ self._ups)
        return Placed(self.in_world(depth * unproject(self.K, pixel)), depth, up)

    def knowing(self, box: Float[ndarray, "4"], name: str) -> "Scene":
        """With what one thing tells of the surface, for placing another."""
        scene, odds = copy(self), self._odds((box[:2] + box[2:]) / 2, box, name).sum(-1)
        scene._surfaces = odds / odds.sum()
        return scene

    def _odds(self, pixel: ndarray, box: ndarray | None, name: str) -> Float[ndarray, "ups drops depths"]:
        ray = unproject(self.K, pixel)
        extent = None if box is None else (box[2:] - box[:2]) / np.diag(self.K)[:2]
        fall = -self._ups @ ray
        height, spread = _height(extent, fall / np.linalg.norm(ray))
        # For each direction of up, drop and depth: the point's height over the surface.
        above = _DROPS[:, None] - (fall[:, None] * _DEPTHS)[:, None]
        standing = _normal(above, height[:, None], spread[:, None]) * (fall.clip(0)[:, None] * _DEPTHS)[:, None]
        odds = _STANDING * standing + (1 - _STANDING) * ndtr(above / 0.03)
        for side in self.hands_over(np.tile(pixel, 2) if box is None else box):
            odds = odds + _TOUCHING / (1 - _TOUCHING) * _log_normal(_DEPTHS, self.fingertips[side][:, 2].mean(), 0.1)
        odds = odds * self._surfaces[..., None] * _log_normal(_DEPTHS * np.linalg.norm(ray), *_DISTANCE)
        if box is not None and extent is not None:
            odds *= self._size_odds(box, extent, ray, name)
        if self.picture is not None:
            odds *= parallax_odds(self.past, self.picture, self.K, pixel, box, _DEPTHS)
        return odds

    def _size_odds(self, box: ndarray, extent: ndarray, ray: ndarray, name: str) -> Float[ndarray, " depths"]:
        anything = _log_normal(_DEPTHS * np.sqrt(extent.prod()), *_SIZE)
        if not (usual := usual_size(name)) or self.picture is None:
            return anything
        if box.min() < 1 or (box[2:] > np.array(self.picture.shape[1::-1]) - 2).any():  # Only a part of it is seen.
            return anything
        # A wide lens stretches what is off its axis.
        longest = (extent / np.sqrt(1 + ray[:2] ** 2)).max()
        return _ODD * anything + (1 - _ODD) * _log_normal(_DEPTHS * longest, *usual)

    def in_world(self, point: Float[ndarray, "3"]) -> Float[ndarray, "3"]:
        return transform_points(self._camera, point[None])[0]

    def in_camera(self, points: Float[ndarray, "*n 3"]) -> Float[ndarray, "*n 3"]:
        return transform_points(invert(self._camera), points[..., None, :])[..., 0, :]

    def hands_over(self, box: Float[ndarray, "4"]) -> list[int]:
        """The sides that have most of their fingertips within 2.5 cm of a box, across the picture."""

        def is_over(tips: ndarray) -> bool:
            pixels = project(self.K, tips)
            gaps = np.linalg.norm(pixels - pixels.clip(box[:2], box[2:]), axis=-1) * tips[:, 2] / self.K[0, 0]
            return bool(np.median(gaps) < 0.025)

        return [side for side, tips in self.fingertips.items() if tips[:, 2].min() > 0.05 and is_over(tips)]


def _over_surface(
    gap: Float[ndarray, "ups drops"], noise: ndarray, posture: _Posture, lying: ndarray
) -> Float[ndarray, "ups drops"]:
    """The likelihood of a hand's lowest joint being this high: it rests, it hovers, or it is somewhere else."""
    hovering = ndtr(gap / noise) * np.exp(-gap.clip(0) / posture.hovering) / posture.hovering
    resting = posture.resting * lying
    return resting * _normal(gap, 0.008, noise) + (1 - resting) * hovering + 0.15


def _height(extent: ndarray | None, sine: Float[ndarray, " ups"]) -> tuple[ndarray, ndarray]:
    """The mean and spread of the point's height over the surface, by direction of up and depth.

    The point is halfway up an upright cylinder that fills the box, seen from above at an angle with this sine.
    """
    if extent is None:
        return np.full((1, 1), 0.055), np.full((1, 1), 0.04)
    width, tall = extent
    upright = (tall - width * sine.clip(0)) / np.sqrt(1 - sine**2).clip(0.4)
    height = upright.clip(0.4 * extent.min())[:, None] * _DEPTHS
    return 0.012 + 0.5 * height, 0.015 + 0.2 * height


def _normal(x: ndarray, mean: ndarray | float, spread: ndarray | float) -> ndarray:
    return np.exp(-0.5 * ((x - mean) / spread) ** 2) / (spread * np.sqrt(2 * np.pi))


def _log_normal(x: ndarray, median: float, spread: float) -> ndarray:
    """The density of the logarithm."""
    return _normal(np.log(x), np.log(median), spread)
