"""Bundle adjustment about one key view, for small baselines (Triggs et al., 2000).

A point is its ray in the key view, with z = 1, and its inverse depth ρ. Another view, with the pose (R, t) from the
key's frame, sees it along R·ray + ρ·t, which stays smooth for points at infinity and for a camera that only turns.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

Poses = Float[ndarray, "views 4 4"]


class Sightings(NamedTuple):
    rays: Float[ndarray, "n 3"]
    # Where each view saw each point, at z = 1, and whether it did.
    places: Float[ndarray, "views n 2"]
    seen: Bool[ndarray, "views n"]


class Prior(NamedTuple):
    """A normal belief: its mean, and one over its variance."""

    mean: ndarray
    precision: ndarray | float


def directions(T_view_key: Poses, rays: Float[ndarray, "n 3"], inverse_depths: Float[ndarray, " n"]) -> ndarray:
    """Each point in each view's frame, times its inverse depth in the key's."""
    return rays @ T_view_key[..., :3, :3].mT + inverse_depths[:, None] * T_view_key[..., None, :3, 3]


def misses(T_view_key: Poses, sightings: Sightings, inverse_depths: ndarray) -> Float[ndarray, "views n"]:
    """How far from where it is expected each point was seen."""
    points = directions(T_view_key, sightings.rays, inverse_depths)
    return np.linalg.norm(sightings.places - points[..., :2] / points[..., 2:].clip(0.05), axis=-1)


def adjusted(
    T_view_key: Poses,
    sightings: Sightings,
    inverse_depths: Float[ndarray, " n"],
    noises: list[ndarray] | list[float],
    shifts: Prior,
    depths: Prior | None = None,
) -> tuple[Poses, Float[ndarray, " n"]]:
    """One Gauss-Newton step for each of `noises`, which is also the scale of a Cauchy loss.

    `shifts` is a prior on each t. With a prior on the inverse depths they are adjusted too, and otherwise held.
    """
    T, rho, (views, count) = T_view_key.copy(), inverse_depths, sightings.seen.shape
    for noise in noises:
        residuals, by_pose, by_depth = _linearised(T, sightings, rho)
        weights = (sightings.seen / (noise**2 + (residuals**2).sum(1) / 2))[:, None]
        flat, weighted = by_pose.reshape(views, 6, -1), (by_pose * weights[:, None]).reshape(views, 6, -1)
        curvature, slope = weighted @ flat.mT + np.eye(6), (weighted @ residuals.reshape(views, -1, 1))[..., 0]
        curvature[:, [3, 4, 5], [3, 4, 5]] += shifts.precision
        slope[:, 3:] += shifts.precision * (shifts.mean - T[:, :3, 3])
        if depths is None:
            steps = np.linalg.solve(curvature, slope[..., None])[..., 0]
        else:
            # The Schur complement: the depths are eliminated, which couples the views.
            pull = by_depth * weights
            own = (pull * by_depth).sum((0, 1)) + depths.precision
            own_slope = (pull * residuals).sum((0, 1)) + depths.precision * (depths.mean - rho)
            coupling = (by_pose * pull[:, None]).sum(2).reshape(-1, count)
            reduced = -(coupling / own) @ coupling.T
            reduced.reshape(views, 6, views, 6)[range(views), :, range(views)] += curvature
            steps = np.linalg.solve(reduced, slope.ravel() - coupling @ (own_slope / own))
            rho = rho + (own_slope - steps @ coupling) / own
        for pose, step in zip(T, steps.reshape(views, 6), strict=True):
            pose[:3] = cv2.Rodrigues(step[:3])[0] @ pose[:3]
            pose[:3, 3] += step[3:]
    return T, rho


def _linearised(
    T: Poses, sightings: Sightings, rho: ndarray
) -> tuple[Float[ndarray, "views 2 n"], Float[ndarray, "views 6 2 n"], Float[ndarray, "views 2 n"]]:
    """The residuals, and how the expected places change with a turn and a shift of each view, and with each ρ."""
    points = directions(T, sightings.rays, rho).mT
    nearness = 1 / points[:, 2:].clip(0.05)
    expected = points[:, :2] * nearness
    x, y, near = expected[:, 0], expected[:, 1], rho * nearness[:, 0]
    zero, xy = np.zeros_like(x), x * y
    columns = -xy, -1 - y * y, 1 + x * x, xy, -y, x, near, zero, zero, near, -near * x, -near * y
    by_pose = np.stack(columns, 1).reshape(len(T), 6, 2, -1)
    by_depth = (T[:, :2, 3:] - expected * T[:, 2:3, 3:]) * nearness
    return sightings.places.mT - expected, by_pose, by_depth
