"""From tracks of detections to metric hands in the world, solved over each whole track.

A picture gives a hand's direction well, its pose less well, and its distance only through its size. So the
three are smoothed apart, each as strongly as its noise asks, in the world's frame, where a turning head moves
nothing. Then every frame becomes a possible hand, of one shape for each side.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.ndimage import binary_dilation, gaussian_filter1d
from scipy.special import logit

from handcast.geometry import unit
from handcast.hands.skeleton import JOINTS, MIDDLE_KNUCKLE, WRIST, hand_length
from handcast.hands.template import template
from handcast.tracking.anatomy import Shape, possible_hands, shape_of
from handcast.tracking.association import HandTrack
from handcast.tracking.confidence import Evidence, confidence
from handcast.tracking.detector import Detection
from handcast.tracking.smoothing import Noise, Series, smoothed

AVERAGE_HAND_LENGTH = float(hand_length(template().joints))
# Of the direction in radians, of the logarithm of distance, and of the pose in metres.
NOISES = Noise(0.006, 0.006), Noise(0.06, 0.008), Noise(0.006, 0.0024)
# A track with fewer detections, or a lower mean score, is taken for a false one.
_FEWEST, _LEAST = 4, 0.62
# The mean log-odds from which a track keeps its side, even if another track has that.
_CLEAR = 2.0
# What is left of its confidence to a hand that is only carried, whose fingers may have moved since.
_CARRIED = 0.4


class Hands(NamedTuple):
    joints: Float[ndarray, "T 2 21 3"]
    valid: Bool[ndarray, "T 2"]


class Clock(NamedTuple):
    """For each frame: the camera, and how many frames after its tick the picture was taken."""

    R_world_camera: Float[ndarray, "T 3 3"]
    delays: Float[ndarray, " T"]


class Measured(NamedTuple):
    """Detections as what is smoothed, in the order of `NOISES`, and as what is summed, already weighted."""

    parts: tuple[Float[ndarray, "n 3"], Float[ndarray, "n 1"], Float[ndarray, "n 63"]]
    scores: Float[ndarray, " n"]
    weights: Float[ndarray, " n"]
    shapes: Shape
    # The log-odds that this is a right hand.
    right: Float[ndarray, " n"]


class _Lifted(NamedTuple):
    # Those with a detection.
    frames: Int[ndarray, " n"]
    seen: Measured
    # For every frame from the first of those to the last.
    parts: list[ndarray]
    carried: Bool[ndarray, " T"]


def lift(tracks: list[HandTrack], clock: Clock, length: float) -> tuple[Hands, Float[ndarray, "T 2"]]:
    """The best estimate from all frames, and its confidence: one side a track, short gaps bridged, long ones masked."""
    frames = len(clock.delays)
    hands = Hands(np.zeros((frames, 2, JOINTS, 3), np.float32), np.zeros((frames, 2), bool))
    trust = np.zeros((frames, 2), np.float32)
    kept = [found for track in tracks if _is_a_hand(found := track.live | track.hindsight, frames)]
    placed, shapes = [], np.zeros((2, 5, 6))
    for track in sorted((_lift(found, clock, length) for found in kept), key=lambda t: -abs(t.seen.right.sum())):
        span, right = slice(track.frames[0], track.frames[-1] + 1), track.seen.right.sum()
        # The surer track has its side. One that is seen at the same time may be the other hand, if that is free.
        side, taken = int(right > 0), hands.valid[span].mean(0)
        if taken[side] > 0.2 + taken[1 - side] and is_in_doubt(right, track.seen.weights.sum()):
            side = 1 - side
        # Two tracks never touch, or the step from one to the other would read as motion.
        free = ~binary_dilation(hands.valid[:, side])[span]
        hands.valid[span, side] |= free
        shapes[side] += track.seen.shapes.sum(0)
        placed.append((track, span, side, free))
    for track, span, side, free in placed:
        joints = assembled(track.parts, shapes[side], side, length)
        hands.joints[span, side][free] = joints[free]
        trust[span, side][free] = (confidence(_evidence(track, joints, length)) * np.where(track.carried, _CARRIED, 1))[
            free
        ]
    return hands, trust


def is_in_doubt(right: float, weight: float) -> bool:
    """Whether a track's side is, given the sums of its votes and of their weights."""
    return abs(right) < _CLEAR * weight


def measured(found: list[Detection], R_world_camera: Float[ndarray, "n 3 3"], length: float) -> Measured:
    seen = np.stack([hand.solved for hand in found]) * (length / AVERAGE_HAND_LENGTH)
    spans, scores, rights = np.array([(hand.span, hand.score, hand.right) for hand in found]).T
    world, weights = seen @ R_world_camera.mT, scores**4 + 1e-3
    centres = world.mean(1)
    distances = np.linalg.norm(centres, axis=-1, keepdims=True)
    parts = centres / distances, np.log(distances * spans[:, None]), (world - centres[:, None]).reshape(len(found), -1)
    shapes, votes = weights[:, None, None] * shape_of(seen), weights * _right_votes(seen, rights)
    return Measured(parts, scores, weights, shapes, votes)


def assembled(parts: list[ndarray], shape: Shape, side: int, length: float) -> Float[ndarray, "n 21 3"]:
    """Joints from the smoothed parts."""
    directions, log_distances, poses = parts
    centres = unit(directions) * np.exp(log_distances)
    joints = centres[:, None] + poses.reshape(-1, JOINTS, 3)
    if len(joints) > 1:
        # A joint meets its limit abruptly, so each frame's correction is first shared with its neighbours.
        joints += gaussian_filter1d(possible_hands(joints, shape, side, length) - joints, 2, axis=0, mode="nearest")
    return possible_hands(joints, shape, side, length)


def _is_a_hand(found: dict[int, Detection], frames: int) -> bool:
    scores = [hand.score for hand in found.values() if not hand.carried]
    return len(scores) >= min(_FEWEST, frames) and bool(np.mean(scores) >= _LEAST)


def _lift(found: dict[int, Detection], clock: Clock, length: float) -> _Lifted:
    frames = np.array(sorted(found))
    seen = measured([found[frame] for frame in frames], clock.R_world_camera[frames], length)
    weights, delays = _spread(seen.weights, frames), clock.delays[frames[0] : frames[-1] + 1]
    series = (Series(_spread(values, frames), weights, delays) for values in seen.parts)
    carried = _spread(np.array([found[frame].carried for frame in frames]), frames) > 0
    return _Lifted(frames, seen, list(map(smoothed, series, NOISES)), carried)


def _evidence(track: _Lifted, joints: Float[ndarray, "T 21 3"], length: float) -> Evidence:
    (frames, seen, (_, distances, poses), carried), scale = track, AVERAGE_HAND_LENGTH / length

    def apart(others: ndarray) -> ndarray:
        return scale * np.linalg.norm((others - poses).reshape(-1, JOINTS, 3), axis=-1).mean(-1)

    return Evidence(
        _spread(seen.scores, frames) * ~carried,
        scale * np.exp(distances[:, 0]),
        apart(_spread(seen.parts[2], frames)),
        np.abs(_spread(seen.parts[1], frames) - distances)[:, 0],
        apart((joints - joints.mean(1, keepdims=True)).reshape(poses.shape)),
    )


def _spread(values: ndarray, frames: ndarray) -> ndarray:
    """With zeros in the frames between."""
    whole = np.zeros((frames[-1] + 1 - frames[0], *values.shape[1:]))
    whole[frames - frames[0]] = values
    return whole


def _right_votes(joints: Float[ndarray, "n 21 3"], right: Float[ndarray, " n"]) -> Float[ndarray, " n"]:
    """The detector's log-odds, which flicker, and a vote for the side of the body that the arm comes from."""
    arm = 2 * joints[:, WRIST] - joints[:, MIDDLE_KNUCKLE]
    return logit(right.clip(0.05, 0.95)) + (arm[:, 0] / 0.08).clip(-2.5, 2.5)
