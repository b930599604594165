"""How the thing moves, from the hands alone: it rests, goes rigidly with a hand that holds it, and rests again."""

from dataclasses import replace
from itertools import product

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from handcast.data import Prediction
from handcast.data.target import Target
from handcast.geometry import invert, rigid, transform_points
from handcast.hands.skeleton import FINGERTIPS, SIDES, WRIST

# Metres across, for a thing of which only a point is known.
_SMALL = 0.04
# Metres across, from which a thing is furniture: a hand may touch it, and it stays.
_FURNITURE = 0.7
# Metres from the thing's bounds to the fingertips' centroid, within which a hand that touches something touches it.
_NEAR = 0.06
# Metres from its origin within which a second hand may take it over, by its other end, however small it seems.
_ALONG = 0.28
# A hand that has opened by these metres, and keeps under this share of its contacts, only brushes the thing.
_OPENED, _BRUSHING = 0.01, 0.5
# A hand that closes in faster than this, in metres a second, has yet to take hold, unless it is within these metres.
_CLOSING_IN, _ARRIVED = 0.15, 0.03
# Seconds. A shorter break in a contact is not a release.
_FLICKER = 0.1
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))


def with_thing(prediction: Prediction, target: Target | None, surface: Float[ndarray, "n _"] | None) -> Prediction:
    """With the pose and the shape of the thing, if there is a target or a surface, whose rows start with x, y and z."""
    if target is None:
        if surface is None:
            return prediction
        target = Target(surface[:, :3].mean(0))
    rest = target.pose(prediction.observed)
    if surface is not None:
        shape = transform_points(invert(rest), surface[:, :3])
    else:
        # A picture does not show how deep a thing is.
        width, height = (_SMALL, _SMALL) if target.size is None else target.size
        shape = _CORNERS * [width, min(width, height), height]
    if np.ptp(shape, axis=0).max() < _FURNITURE or target.held_by:
        poses = carried(prediction, rest, float(np.linalg.norm(shape, axis=-1).max()), target.held_by)
    else:
        poses = np.tile(rest, (*prediction.valid.shape[:2], 1, 1))
    return replace(prediction, T_world_object=poses.astype(np.float32), object_points=shape.astype(np.float32))


def carried(
    prediction: Prediction, rest: Float[ndarray, "4 4"], radius: float, held_by: str | None = None
) -> Float[ndarray, "K T 4 4"]:
    """The poses of a thing that starts at `rest`, and lies within `radius` of its origin.

    Each is the one before, moved by the holder's own step, so the thing never jumps. The hand that was sent to it
    goes first. The other can take over only by a touch that starts once the thing is held; an earlier one steadies it.
    """
    samples, frames = prediction.valid.shape[:2]
    rows, touching = np.arange(samples), _grips(prediction)
    tips = prediction.joints[..., FINGERTIPS, :].mean(-2)
    sent = _nearest(tips, touching, rest[:3, 3]) if held_by is None else np.full(samples, SIDES.index(held_by))
    is_sent = sent[:, None] == [0, 1]
    holding = is_sent & (held_by is not None)
    # It is in that hand, however long the model takes to say so.
    touching |= holding[:, None] & prediction.valid & ~np.logical_or.accumulate(touching, 1)
    reach = np.maximum(radius + _NEAR, _ALONG * ~is_sent)
    wrists, may_take = _wrists(prediction), is_sent.copy()

    poses = np.tile(rest, (samples, frames + 1, 1, 1))
    for frame in range(frames):
        pose, touch = poses[:, frame], touching[:, frame]
        holding &= touch
        if (held := holding.any(1)).any():
            side = np.where(holding[rows, sent], sent, 1 - sent)
            step = wrists[rows, frame + 1, side] @ invert(wrists[rows, frame, side])
            pose = np.where(held[:, None, None], step @ pose, pose)
        poses[:, frame + 1] = pose
        # The other hand has to be near when the first lets go, and not only some time before.
        holding &= is_sent | ~holding[rows, sent, None]
        may_take = is_sent | np.where(touch, may_take, held[:, None])
        if (free := touch & may_take & ~holding).any():
            gaps = np.linalg.norm(tips[:, frame : frame + 2] - pose[:, None, None, :3, 3], axis=-1)
            gap, speed = gaps[:, 0], (gaps[:, 0] - gaps[:, -1]) * prediction.fps
            holding |= free & (gap < reach) & ((gap < _ARRIVED) | (speed < _CLOSING_IN))
    return poses[:, 1:]


def _grips(prediction: Prediction) -> Bool[ndarray, "K T 2"]:
    """Whether each hand touches anything and is not letting go, with flickers bridged."""
    counts = np.count_nonzero(prediction.contacts > 0.5, axis=-1) * prediction.valid
    thumb, fingers = prediction.joints[..., FINGERTIPS[:1], :], prediction.joints[..., FINGERTIPS[1:], :]
    aperture = np.linalg.norm(fingers - thumb, axis=-1).mean(-1)
    opened = aperture > np.minimum.accumulate(np.where(counts > 0, aperture, np.inf), 1) + _OPENED
    touching = (counts > 0) & ~(opened & (counts < _BRUSHING * np.maximum.accumulate(counts, 1)))
    reach = round(_FLICKER * prediction.fps / 2)
    padded = np.pad(touching, ((0, 0), (reach, reach), (0, 0)))
    bridged = minimum_filter1d(maximum_filter1d(padded, 2 * reach + 1, 1), 2 * reach + 1, 1)
    return bridged[:, reach : reach + touching.shape[1]]


def _nearest(tips: Float[ndarray, "K T 2 3"], touching: Bool[ndarray, "K T 2"], point: ndarray) -> Int[ndarray, " K"]:
    """The side that comes nearest to a point while it touches something."""
    return np.where(touching, np.linalg.norm(tips - point, axis=-1), np.inf).min(1).argmin(-1)


def _wrists(prediction: Prediction) -> Float[ndarray, "K T+1 2 4 4"]:
    """The wrists' poses, from the last observed frame. That has no rotations, so it takes the next frame's."""
    poses = rigid(prediction.wrist_rotations, prediction.joints[..., WRIST, :])
    first, (joints, valid) = poses[:, :1].copy(), prediction.observed.observed
    first[..., :3, 3] = np.where(valid[-1, :, None], joints[-1, :, WRIST], first[..., :3, 3])
    return np.concatenate([first, poses], 1)
