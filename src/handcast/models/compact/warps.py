"""Where each pixel of a future frame was in the last observed picture, under a few simple accounts of the scene.

Positions are those of `grid_sample`: from −1 to 1 across the picture.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import fit_rotation, invert, rigid, transform_points
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.skeleton import FINGERTIPS, KNUCKLES, WRIST
from handcast.models.batching import Array, Track
from handcast.models.compact.views import grid_intrinsics, views_of

# Something that a hand carries: held all along, taken where the hand first pauses, or left there.
CARRIES = 3
# Metres: the radius of what a hand holds.
_HELD = 0.07
# A hand pauses once its speed, in metres a frame, has passed the first and fallen to this share of its peak.
_MOVING, _PAUSED = 0.008, 0.25


class Warps(NamedTuple):
    """The fields of `Views`, and two more."""

    turn: Float[Array, "*batch T 3 3"]
    parallax: Float[Array, "*batch T 3"]
    slope: Float[Array, "*batch 3"]
    # For what each hand carries: the same map as one matrix, and the x, y and radius at which it shows.
    carried: Float[Array, "*batch T carries 2 3 3"]
    discs: Float[Array, "*batch T carries 2 3"]


def warps_of(track: Track, K: Intrinsics, size: Size, now: int) -> Warps:
    to_grid = grid_intrinsics(K, size)
    to_ray = np.linalg.inv(to_grid)
    joints, valid, camera = track.moved(invert(track.camera[now].astype(float)))

    palms = joints[..., [WRIST, *KNUCKLES], :]
    palms = palms - palms.mean(-2, keepdims=True)
    grips = joints[..., FINGERTIPS, :].mean(-2) * 0.7 + joints[..., KNUCKLES, :].mean(-2) * 0.3
    hands = rigid(fit_rotation(palms[valid.argmax(0), [0, 1]], palms), grips)

    # A carried thing is in the picture where the hand was at frame `then`, and shows where it is at frame `later`.
    frames = np.arange(len(joints))[:, None].repeat(2, 1)
    stopped = np.minimum(frames, _first_pause(grips, valid, now))
    then, later = np.stack([0 * frames + now, stopped, 0 * frames + now], 1), np.stack([frames, frames, stopped], 1)
    sides = np.arange(2)
    moves = hands[then, sides] @ invert(hands[later, sides]) @ camera[:, None, None]
    centres = transform_points(invert(camera)[:, None], grips[later, sides])
    depths = centres[..., 2:].clip(0.1)
    carried = moves[..., :3, :3] + (moves[..., :3, 3] / depths)[..., None] * [0, 0, 1]
    radii = _HELD / depths * to_grid[0, 0] * (valid[then, sides] & valid[later, sides])[..., None]
    discs = np.concatenate([(centres / depths @ to_grid.T)[..., :2], radii], -1)
    return Warps(*views_of(camera, camera[now], K, size), to_grid @ carried @ to_ray, discs)


def _first_pause(grips: Float[ndarray, "T 2 3"], valid: ndarray, now: int) -> ndarray:
    """For each hand, the frame of least speed after its first move; or the last frame."""
    speeds = np.linalg.norm(np.diff(grips, axis=0), axis=-1) * (valid[1:] & valid[:-1])
    peaks = np.maximum.accumulate(speeds, 0)
    paused = (peaks > _MOVING) & (speeds < _PAUSED * peaks) & (np.diff(speeds, axis=0, append=np.inf) >= 0)
    paused[:now] = False
    return np.where(paused.any(0), paused.argmax(0), len(grips) - 1)
