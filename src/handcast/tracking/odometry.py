"""The camera's motion against the background, up to scale, in constant memory.

Corners are followed from a key picture, and their depths place each new picture. When they have moved far enough, that
picture becomes the key, and the depths are adjusted to agree with the last few keys. Lengths are in units of the
corners' median depth in the key.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from handcast.geometry import fit_rotation, invert, project, rigid, unit, unproject
from handcast.geometry.bundle import Prior, Sightings, adjusted, directions, misses
from handcast.geometry.cameras import Intrinsics, in_front
from handcast.tracking.corners import followed, new_corners

Pose = Float[ndarray, "4 4"]
# Corners: the most, the count under which more are looked for, and the fewest that can place a picture.
_CORNERS, _PLENTY, _FEWEST = 120, 96, 10
# The keys that are adjusted together, and the most pictures that one of them serves.
_KEYS, _LONGEST_KEY = 6, 30
# In pixels: the noise of a corner, the miss of one that agrees, the motion under which the camera is still, and that
# after which the key is replaced.
_NOISE, _AGREEMENT, _STILL, _KEY_REACH = 0.3, 2.0, 0.2, 12.0
# In dim or bare pictures corners jitter by up to this many pixels, so a smaller miss is taken for motion only if a new
# pose leaves less than this share of it.
_JITTER, _EXPLAINED = 1.0, 0.8
# Pixels within which a turn alone must explain the corners, for the camera not to have shifted.
_ONLY_TURNED = 0.2
# Standard deviations, in units of depth, which keep weak parallax from making up motion. A picture that hardly changes
# has hardly shifted, so that of its shift is the first, and the second for each radian by which the corners moved.
_LEAST_SHIFT, _SHIFT_BY_FLOW = 0.0005, 0.35
# Those of the later corrections: to a key's shift, and to that of another picture.
_KEY_SHIFT, _VIEW_SHIFT = 0.01, 0.003
# Those of a corner's inverse depth, as shares: about its neighbours', and about its own last estimate.
_AROUND, _AS_BEFORE = 0.5, 0.4
# Radians within which corners are close neighbours.
_NEAR = 0.1
# Where, in a list of corners, to take the pairs that each propose a rotation.
_PAIRS = np.random.default_rng(0).random((16, 2))


class Step(NamedTuple):
    """From one picture to the next."""

    T_before_camera: Pose
    lost: bool = False
    # The logarithm of the next step's unit of length, in this one's.
    rescaling: float = 0.0


class _View(NamedTuple):
    number: int
    T_camera_key: Pose
    places: Float[ndarray, "n 2"]
    agreeing: Bool[ndarray, " n"]


@dataclass
class _Key:
    """A key picture's corners, and the pictures that were placed by them."""

    # Rising numbers, by which a corner is known in other keys.
    names: Int[ndarray, " n"]
    rays: Float[ndarray, "n 3"]
    inverse_depths: Float[ndarray, " n"]
    # From the newest key's frame, in that key's unit; and that unit in this key's own.
    T_key_newest: Pose = field(default_factory=lambda: np.eye(4))
    unit: float = 1.0
    views: list[_View] = field(default_factory=list)


class Odometry:
    def __init__(self, K: Intrinsics, revise: Callable[[int, Pose], None] | None = None) -> None:
        """`revise` is given a picture's number and a better `T_before_camera`, once its depths are final."""
        self._K, self._pixel, self._revise = K, 1 / K[0, 0], revise
        self._keys: deque[_Key] = deque()
        self._grey: ndarray = np.zeros(0, np.uint8)
        self._T_camera_key, self._T_camera_before = np.eye(4), np.eye(4)
        self._number, self._named = -1, 0

    def step(self, grey: ndarray, mask: ndarray) -> Step:
        """Only what `mask` shows is followed. A camera that is still, or lost, makes a step of exactly nothing."""
        self._number += 1
        view = self._placed(grey, mask) if self._keys and len(self._keys[-1].names) >= _FEWEST else None
        self._T_camera_before = np.eye(4)
        if view is None:
            self.finish()
            self._add_key(grey, mask, _Key(np.zeros(0, int), np.zeros((0, 3)), np.zeros(0)))
            return Step(np.eye(4), lost=self._number > 0)
        key = self._keys[-1]
        if view.T_camera_key is not self._T_camera_key:
            self._T_camera_before = view.T_camera_key @ invert(self._T_camera_key)
            self._T_camera_key = view.T_camera_key
            key.views.append(view)
        travel = np.median(np.linalg.norm(view.places - key.rays[:, :2], axis=-1)[view.agreeing]) / self._pixel
        serves = travel < _KEY_REACH and view.agreeing.mean() > 0.6 and len(key.views) < _LONGEST_KEY
        return Step(invert(self._T_camera_before), rescaling=0.0 if serves else self._renew_key(grey, mask, view))

    def distances(self, towards: Float[ndarray, "m 3"]) -> Float[ndarray, " m"] | None:
        """How far off the background is around some directions in the last camera's frame, if that is known."""
        key = self._keys[-1]
        if len(key.names) < _FEWEST:
            return None
        points = directions(self._T_camera_key, key.rays, key.inverse_depths) / key.inverse_depths[:, None]
        return np.exp(_nearby(towards, points, np.log(np.linalg.norm(points, axis=-1))))

    def finish(self) -> None:
        """Revise the pictures that are still waiting."""
        while self._keys:
            self._retire()

    def _placed(self, grey: ndarray, mask: ndarray) -> _View | None:
        key, T = self._keys[-1], self._T_camera_key
        rho, tolerance = key.inverse_depths, _AGREEMENT * self._pixel
        expected = project(self._K, in_front(directions(self._T_camera_before @ T, key.rays, rho), 0.05))
        pixels, found = followed(self._grey, grey, project(self._K, key.rays), expected, mask)
        if found.sum() < _FEWEST:
            return None
        rays = unproject(self._K, pixels)
        sightings = Sightings(key.rays, rays[None, :, :2], found[None])
        errors = misses(T[None], sightings, rho)[0]
        if (flow := np.median(errors[found])) > _STILL * self._pixel:
            moved = self._solved(sightings, rays, flow)
            left = misses(moved, sightings, rho)[0]
            if flow > _JITTER * self._pixel or np.median(left[found]) < _EXPLAINED * flow:
                T, errors = moved[0], left
        agreeing = found & (errors < tolerance)
        return _View(self._number, T, rays[:, :2], agreeing) if agreeing.sum() >= _FEWEST else None

    def _solved(self, sightings: Sightings, rays: ndarray, flow: float) -> Float[ndarray, "1 4 4"]:
        """`T_camera_key` for a picture whose corners are on these rays, `flow` from where the last picture had them."""
        T, rho, (found,) = self._T_camera_key, self._keys[-1].inverse_depths, sightings.seen
        before, now = unit(directions(T, sightings.rays, rho)[found]), unit(rays[found])
        turn = _consensus(before, now, _AGREEMENT * self._pixel)
        start, noises = (rigid(turn, np.zeros(3)) @ T)[None], [_NOISE * self._pixel * wider for wider in (4, 2, 1, 1)]
        # Until a turn alone no longer explains the corners, a shift could only be made of their noise.
        if not T[:3, 3].any():
            turned, _ = adjusted(start, sightings, rho, noises[1:3], Prior(start[:, :3, 3], 1e16))
            turned[:, :3, 3] = 0
            if np.median(misses(turned, sightings, rho)[0, found]) < _ONLY_TURNED * self._pixel:
                return turned
        shift = Prior(start[:, :3, 3], (_LEAST_SHIFT + _SHIFT_BY_FLOW * flow) ** -2)
        return adjusted(start, sightings, rho, noises, shift)[0]

    def _renew_key(self, grey: ndarray, mask: ndarray, view: _View) -> float:
        """Make this picture the key, and adjust its depths and the earlier keys. Returns the rescaling."""
        keys, last, kept = self._keys, self._keys[-1], view.agreeing
        names, rays = last.names[kept], np.c_[view.places[kept], np.ones(kept.sum())]
        rho = _seen_from(view.T_camera_key, last.rays, last.inverse_depths)[kept]
        while len(keys) > _KEYS or np.isin(names, keys[0].names).sum() < _FEWEST:
            self._retire()
        rows = [np.searchsorted(key.names, names).clip(max=len(key.names) - 1) for key in keys]
        seen = np.array([key.names[row] == names for key, row in zip(keys, rows, strict=True)])
        sightings = Sightings(rays, np.array([key.rays[row, :2] for key, row in zip(keys, rows, strict=True)]), seen)
        T = np.array([key.T_key_newest for key in keys]) @ invert(view.T_camera_key)
        # A corner slips a little at each key, so older keys are trusted less.
        ages = np.arange(len(keys), 0, -1)[:, None]
        slips, shifts = self._pixel * np.sqrt(ages), Prior(T[:, :3, 3], _KEY_SHIFT**-2 / ages)
        T, adjusted_rho = adjusted(T, sightings, rho, [_NOISE * slips] * 4, shifts, _depth_prior(rays, rho))
        rho = adjusted_rho.clip(0.05 * np.median(rho), 5 * np.median(rho))

        length = 1 / np.median(rho)
        T[:, :3, 3], rho = T[:, :3, 3] / length, rho * length
        for key, pose, row, own in zip(keys, T, rows, seen, strict=True):
            key.T_key_newest, key.unit = pose, key.unit * length
            key.inverse_depths[row[own]] = _seen_from(pose, rays, rho)[own] / key.unit
        good = (misses(T, sightings, rho) * seen < _AGREEMENT * slips).all(0)
        self._add_key(grey, mask, _Key(names[good], rays[good], rho[good]))
        return float(np.log(length))

    def _add_key(self, grey: ndarray, mask: ndarray, key: _Key) -> None:
        if len(key.names) < _PLENTY:
            rays = unproject(self._K, new_corners(grey, mask, project(self._K, key.rays), _CORNERS - len(key.names)))
            rho = _nearby(rays, key.rays, key.inverse_depths) if len(key.names) else np.ones(len(rays))
            names, self._named = self._named + np.arange(len(rays)), self._named + len(rays)
            key = _Key(np.r_[key.names, names], np.r_[key.rays, rays], np.r_[key.inverse_depths, rho])
        self._keys.append(key)
        self._grey, self._T_camera_key = grey, np.eye(4)

    def _retire(self) -> None:
        """Drop the oldest key. Its pictures are placed again, by depths that later ones have improved."""
        key = self._keys.popleft()
        if self._revise is None or not key.views:
            return
        numbers, T, places, seen = map(np.array, zip(*key.views, strict=True))
        sightings, noises = Sightings(key.rays, places, seen), [_NOISE * self._pixel] * 3
        better, _ = adjusted(T, sightings, key.inverse_depths, noises, Prior(T[:, :3, 3], _VIEW_SHIFT**-2))
        T = np.where(T[:, :3, 3:].any(1, keepdims=True), better, T)  # One that only turned needs no depths.
        for number, step in zip(numbers, np.r_[np.eye(4)[None], T[:-1]] @ invert(T), strict=True):
            self._revise(number, step)


def _seen_from(T_view_key: Pose, rays: ndarray, inverse_depths: ndarray) -> ndarray:
    """The points' inverse depths in another view."""
    return inverse_depths / directions(T_view_key, rays, inverse_depths)[:, 2].clip(0.05)


def _depth_prior(rays: ndarray, inverse_depths: ndarray) -> Prior:
    around, weights = _nearby(rays, rays, inverse_depths), (_AROUND**-2, _AS_BEFORE**-2)
    return Prior(np.average([around, inverse_depths], 0, weights), sum(weights) / around**2)


def _nearby(at: Float[ndarray, "m 3"], rays: Float[ndarray, "n 3"], values: Float[ndarray, " n"]) -> ndarray:
    """For each direction, the mean of the values at the rays around it."""
    weights = 1 / (2 - 2 * unit(at) @ unit(rays).T + _NEAR**2) ** 2
    return weights @ values / weights.sum(-1)


def _consensus(source: ndarray, target: ndarray, tolerance: float) -> Float[ndarray, "3 3"]:
    """The rotation that most corners agree on, so that an arm or a held object does not count."""
    pairs = (_PAIRS * len(source)).astype(int)
    rotations = fit_rotation(source[pairs], target[pairs])
    errors = np.linalg.norm(source @ rotations.mT - target, axis=-1)
    return rotations[np.minimum(errors, tolerance).sum(-1).argmin()]
