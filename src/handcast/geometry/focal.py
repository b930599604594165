"""A camera's focal length, from how corners move as it turns.

A turn moves the edge of a wide picture faster than its middle, and that of a narrow one no faster. A head also travels
as it turns, so each view gets a whole pose and each corner a depth: a small bundle adjustment.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from handcast.geometry.cameras import Intrinsics
from handcast.geometry.transforms import fit_rotation, unit

# Where the same corners lie in several views, in pixels.
Trails = Float[ndarray, "views corners 2"]

# Pixels: a corner's drift from one view to the next, and the motion under which trails say nothing.
_DRIFT, _LEAST_MOTION = 0.3, 10
# How far the camera is expected to travel, as a share of the scene's depth.
_TRAVEL = 0.1
# The second start: its share of the guessed focal length, and the camera's lever in the scene's depths.
_WIDER, _NECK = 0.6, 0.25
# The distortion, as in `_Fit`, over which a pinhole is no answer.
_FISHEYE = 0.1
# How far allowing for distortion may move the focal length, as a share of it.
_SHIFT = 0.15
# Misses count as no smaller than this share of the drift's variance, since a smooth bias does not show in them.
_LEAST_NOISE = 0.25
_MOST_FITS, _ROUNDS, _STEPS = 6, 3, 6
# As shares of the focal length: the standard error of one fit and of their mean, and the spread among them.
_USABLE, _SURE, _AGREEING = 0.03, 0.012, 0.08


class _Fit(NamedTuple):
    log_focal: float
    error: float
    # How far the corners furthest out are moved by distortion, as a share of their radius.
    bend: float
    cost: float


def focal_from_trails(stretches: Iterable[Trails], guess: Intrinsics) -> float | None:
    """In pixels, or None unless the trails agree on it. `guess` gives the principal point, and where to start."""
    moving = [trails - guess[:2, 2] for trails in stretches if len(trails) > 2 and _motion(trails) > _LEAST_MOTION]
    fits = [(_fit(trails, guess[0, 0]), trails) for trails in sorted(moving, key=_motion)[-_MOST_FITS:]]
    if not (usable := [fit for fit, _ in fits if fit.error < _USABLE]):
        return None
    logs, errors, *_ = np.array(usable).T
    weights = np.maximum(errors, 1e-4) ** -2
    mean = np.average(logs, weights=weights)
    if weights.sum() ** -0.5 > _SURE or np.average((logs - mean) ** 2, weights=weights) > _AGREEING**2:
        return None
    # A fisheye's edge moves no faster than its middle either, so it would pass for a narrow lens.
    _, best = min(fits, key=lambda pair: pair[0].error)
    bent = _fit(best, guess[0, 0], may_bend=True)
    if bent.bend > _FISHEYE or abs(bent.log_focal - mean) > max(_SHIFT, 2 * bent.error):
        return None
    return float(np.exp(mean))


def _motion(trails: Trails) -> float:
    return float(np.median(np.linalg.norm(trails - trails[0], axis=-1), -1).max())


def _fit(trails: Trails, guess: float, may_bend: bool = False) -> _Fit:
    """A nearly flat scene has two solutions, so the search starts twice, the second time wider and from a neck."""
    fits = _adjusted(trails, guess, 0, may_bend), _adjusted(trails, _WIDER * guess, _NECK, may_bend)
    return min(fits, key=lambda fit: fit.cost)


def _adjusted(trails: Trails, guess: float, neck: float, may_bend: bool) -> _Fit:
    """The unknowns are the logarithm of the zoom from `guess`, a radial distortion, and each later view's pose."""
    rays = unit(_rays(trails / guess))
    seen = Rotation.from_matrix(fit_rotation(np.broadcast_to(rays[0], rays[1:].shape), rays[1:]))
    turns, ahead = seen.as_rotvec() / (1 + neck), np.array([0, 0, neck])
    unknowns = np.append([0, 0], np.hstack([turns, Rotation.from_rotvec(turns).apply(ahead) - ahead]))
    radii = ((trails / guess) ** 2).sum(-1, keepdims=True)

    def misses(x: ndarray) -> ndarray:
        zoom, bend = np.exp(x[0]), x[1] * may_bend * radii
        # Sideways motion is in pixels, so that it need not change with the zoom. The search is much shorter so.
        poses = x[2:].reshape(-1, 6) / [zoom, zoom, 1, zoom, zoom, 1]
        return _misses(_rays(trails * (1 + bend) / guess / zoom), poses, guess * zoom / (1 + 2 * bend[1:]))

    def residuals(x: ndarray, weights: ndarray) -> ndarray:
        travel = x[2:].reshape(-1, 6)[:, 3:] / _TRAVEL
        return np.concatenate([(misses(x) * weights).ravel(), travel.ravel(), x[:2]])

    for _ in range(_ROUNDS):
        # Corners on hands, and those that slid along an edge, count for less each time.
        squares = (misses(unknowns) ** 2).sum(-1, keepdims=True)
        weights = 1 / (1 + squares / (2 * np.median(squares) + 1e-12))
        fit = least_squares(residuals, unknowns, ftol=1e-3, max_nfev=_STEPS, args=(weights,))
        unknowns = fit.x
    # A plain pan about the neck fits many focal lengths. The pull on the depths picks one, but is no evidence for it.
    pulls = np.arange(misses(unknowns).size).reshape(len(weights), -1)[:, -1]
    evidence = np.delete(fit.jac, pulls, 0)
    variance = np.linalg.pinv(evidence.T @ evidence)[0, 0] * max(np.mean(fit.fun**2), _LEAST_NOISE)
    cost = np.log1p((misses(unknowns) ** 2).sum(-1)).mean()
    return _Fit(np.log(guess) + unknowns[0], np.sqrt(variance), unknowns[1] * radii.max(), cost)


def _misses(rays: ndarray, poses: ndarray, magnification: ndarray) -> Float[ndarray, "corners residuals"]:
    """In units of the drift, with each corner at its best depth.

    A corner on ray r, at inverse depth d, is seen along R r + d t. Its miss is linear in d, which is therefore solved
    for outright. A pull toward d = 1 sets the scene's scale.
    """
    turned, moved = rays[0] @ Rotation.from_rotvec(poses[:, :3]).as_matrix().mT, poses[:, None, 3:]
    scale = magnification / _DRIFT / (turned + moved)[..., 2:]

    def miss(direction: ndarray) -> ndarray:
        total = (direction[..., :2] - rays[1:, :, :2] * direction[..., 2:]) * scale
        # Drift adds up from view to view, so it is the steps that are independent.
        return np.hstack(np.diff(total, axis=0, prepend=0))

    if_far, parallax = miss(turned), miss(moved)
    nearness = (1 - (if_far * parallax).sum(-1, keepdims=True)) / (1 + (parallax**2).sum(-1, keepdims=True))
    return np.hstack([if_far + parallax * nearness, nearness - 1])


def _rays(plane: ndarray) -> ndarray:
    return np.concatenate([plane, np.ones_like(plane[..., :1])], -1)
