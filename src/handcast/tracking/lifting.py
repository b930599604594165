"""From tracks of detections to metric hands in the world, solved over each whole track.

A picture gives a hand's direction well, its shape less well, and its distance only through its size. So the
three are smoothed apart, each as strongly as its noise asks, in the world's frame, where a turning head moves
nothing. Then every frame gets the same bone lengths.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.ndimage import binary_dilation
from scipy.special import logit

from handcast.geometry import unit
from handcast.hands.skeleton import BONE_STARTS, JOINTS, MIDDLE_KNUCKLE, WRIST, bone_lengths, hand_length
from handcast.hands.template import template
from handcast.tracking.association import HandTrack
from handcast.tracking.depth import solve_depths
from handcast.tracking.detector import Detection
from handcast.tracking.smoothing import Noise, Series, filtered, smoothed

AVERAGE_HAND_LENGTH = float(hand_length(template().joints))
# In radians, in the logarithm of distance, and in metres.
DIRECTION, DISTANCE, SHAPE = Noise(0.006, 0.006), Noise(0.06, 0.008), Noise(0.006, 0.0024)
# A track with fewer detections is taken for a false one. A causal track coasts for this many frames.
_FEWEST, _COAST = 4, 2


class Hands(NamedTuple):
    joints: Float[ndarray, "T 2 21 3"]
    valid: Bool[ndarray, "T 2"]


class Clock(NamedTuple):
    """For each frame: the camera, and how many frames after its tick the picture was taken."""

    R_world_camera: Float[ndarray, "T 3 3"]
    delays: Float[ndarray, " T"]


class _Lifted(NamedTuple):
    start: int
    joints: Float[ndarray, "n 21 3"]
    valid: Bool[ndarray, " n"]
    # The log-odds, summed over the frames that may count, that this is a right hand.
    right: Float[ndarray, " n"]


def lift(tracks: list[HandTrack], clock: Clock, length: float) -> Hands:
    """The best estimate, from all frames: one side a track, short gaps bridged, long ones masked."""
    frames = len(clock.delays)
    hands = Hands(np.zeros((frames, 2, JOINTS, 3), np.float32), np.zeros((frames, 2), bool))
    kept = [found for track in tracks if len(found := track.live | track.hindsight) >= min(_FEWEST, frames)]
    lifted = [_lift(found, max(found) + 1, clock, length, causal=False) for found in kept]
    for start, joints, valid, right in sorted(lifted, key=lambda track: -abs(track.right[-1])):
        span, side = slice(start, start + len(joints)), int(right[-1] > 0)
        # The surer track has its side. One that is seen at the same time is the other hand, if that is free.
        taken = hands.valid[span].mean(0)
        side = 1 - side if taken[side] > 0.2 + taken[1 - side] else side
        # Two tracks never touch, or the step from one to the other would read as motion.
        free = valid & ~binary_dilation(hands.valid[:, side])[span]
        hands.joints[span, side][free], hands.valid[span, side][free] = joints[free], True
    return hands


def lift_causally(tracks: list[HandTrack], clock: Clock, length: float) -> Hands:
    """Each frame from itself and earlier ones alone, as a live system would have it."""
    frames = len(clock.delays)
    hands = Hands(np.zeros((frames, 2, JOINTS, 3), np.float32), np.zeros((frames, 2), bool))
    candidates: list[list[tuple[bool, float, int, ndarray]]] = [[] for _ in range(frames)]
    for number, track in enumerate(tracks):
        stop = min(track.last_frame + 1 + _COAST, frames)
        start, joints, valid, right = _lift(track.live, stop, clock, length, causal=True)
        for i in np.flatnonzero(valid):
            candidates[start + i].append((start + i in track.live, right[i], number, joints[i]))
    owners: dict[int, int] = {}
    for frame, found in enumerate(candidates):
        before, owners = owners, {}
        for detected, odds, number, joints in sorted(found, key=lambda hand: (not hand[0], -abs(hand[1]))):
            side = int(odds > 0)
            side = 1 - side if side in owners and detected else side
            if owners.setdefault(side, number) == number == before.get(side, number):
                hands.joints[frame, side], hands.valid[frame, side] = joints, True
    return hands


def _lift(found: dict[int, Detection], stop: int, clock: Clock, length: float, causal: bool) -> _Lifted:
    frames = np.array(sorted(found))
    start, rows = frames[0], frames - frames[0]
    seen = solve_depths(np.stack([found[frame].joints for frame in frames])) * (length / AVERAGE_HAND_LENGTH)
    spans = np.array([found[frame].span for frame in frames])
    world = seen @ clock.R_world_camera[frames].mT
    centres = world.mean(1)
    distances = np.linalg.norm(centres, axis=-1, keepdims=True)

    def spread(values: ndarray) -> ndarray:
        whole = np.zeros((stop - start, *values.shape[1:]))
        whole[rows] = values
        return whole

    def total(values: ndarray) -> ndarray:
        """The sum over the frames that each frame may know of."""
        return spread(values).cumsum(0) if causal else np.broadcast_to(values.sum(0), spread(values).shape)

    def solve(values: ndarray, noise: Noise) -> ndarray:
        series = Series(spread(values.reshape(len(rows), -1)), spread(weights), clock.delays[start:stop])
        return filtered(series, noise) if causal else smoothed(series, noise)

    weights = np.array([found[frame].score for frame in frames]) ** 4 + 1e-3
    directions = unit(solve(centres / distances, DIRECTION))
    shapes = solve(world - centres[:, None], SHAPE).reshape(-1, JOINTS, 3)
    bones = total(weights[:, None] * bone_lengths(seen))
    shapes = _with_bones(
        shapes, bones * length / bones[:, MIDDLE_KNUCKLE - 1 : MIDDLE_KNUCKLE + 3].sum(-1, keepdims=True)
    )
    joints = (directions * np.exp(solve(np.log(distances * spans[:, None]), DISTANCE)))[:, None] + shapes

    since = np.arange(stop - start) - np.maximum.accumulate(spread(rows))
    valid = since <= _COAST if causal else np.ones(stop - start, bool)
    votes = _right_votes(seen, np.array([found[frame].right for frame in frames]))
    return _Lifted(start, joints, valid, total(weights * votes))


def _right_votes(joints: Float[ndarray, "n 21 3"], right: Float[ndarray, " n"]) -> Float[ndarray, " n"]:
    """The detector's log-odds, which flicker, and a vote for the side of the body that the arm comes from."""
    arm = 2 * joints[:, WRIST] - joints[:, MIDDLE_KNUCKLE]
    return logit(right.clip(0.05, 0.95)) + (arm[:, 0] / 0.08).clip(-2.5, 2.5)


def _with_bones(joints: Float[ndarray, "n 21 3"], lengths: Float[ndarray, "n 20"]) -> Float[ndarray, "n 21 3"]:
    """The same pose about the same centre, with these bone lengths."""
    fitted = joints.copy()
    for bone, start in enumerate(BONE_STARTS):
        direction = joints[:, bone + 1] - joints[:, start]
        direction /= np.maximum(np.linalg.norm(direction, axis=-1, keepdims=True), 1e-9)
        fitted[:, bone + 1] = fitted[:, start] + lengths[:, bone, None] * direction
    return fitted - fitted.mean(1, keepdims=True)
