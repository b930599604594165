"""Joint positions whose fingertips follow a hand's, for a whole trajectory at once.

It minimises, by Gauss-Newton steps,

    Σ |tips − targets|² + Σ |gaps from the thumb's tip − targets|²
    + Σ |q − rest|² + Σ |q‴|² + Σ |q and q' near their limits|²,

each with a weight. Frames are tied only to their neighbours, so each step is one banded solve. The result is then
held to the limits exactly.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.linalg import solveh_banded

from handcast.geometry.transforms import cross
from handcast.robots.anatomy import Anatomy, rest_of, tips_at
from handcast.robots.urdf import Robot

# Metres between a human thumb's tip and a finger's: a pinch, and from where the gap is scaled like all else.
_PINCH, _APART = 0.02, 0.04
# A pinch's gap on the robot, as a share of the human one.
_CLOSED = 0.5
# Weights, against a tip's place in lengths of the hand: of a gap to the thumb, of a pinch, and of a gap's length.
_GAP, _PINCHING, _LENGTH = 0.7, 10.0, 2.0
# Of the squares of radians: from rest, in a step, of the jerk at 30 fps, and past the speed's limit.
_REST, _DAMPING, _SMOOTH, _TOO_FAST = 2e-3, 0.02, 60.0, 3.0
# The share of a joint's range, at each end, that it enters unwillingly; and the weight of that.
_MARGIN, _STRAIN = 0.03, 1.0
# Of a causal step's change, at 30 fps; and the seconds over which it is eased.
_STEADY, _EASE = 0.02, 0.048
# The steps that are taken on a frame every eighth of a second, then on all; and on a frame as it comes.
_COARSE, _FINE, _CAUSAL, _LONGEST_STEP = 8, 6, 3, 0.4


class Targets(NamedTuple):
    """In the robot's root, in lengths of its hand."""

    tips: Float[ndarray, "T fingers 3"]
    # From the thumb's tip to each other.
    gaps: Float[ndarray, "T others 3"]
    weights: Float[ndarray, "T others"]

    def at(self, frames: ndarray) -> "Targets":
        return Targets(*(values[frames] for values in self))


class Solver:
    def __init__(self, robot: Robot, anatomy: Anatomy) -> None:
        self.robot, self.anatomy = robot, anatomy
        # Which joints move each tip. Those of an arm or a wrist stay straight.
        self._moves = np.array([np.isin(np.arange(len(robot.joints)), finger.joints) for finger in anatomy.fingers])
        straight, is_used = (
            np.zeros_like(robot.lower).clip(robot.lower, robot.upper),
            robot.coupling[:, self._moves.any(0)].any(1),
        )
        self.rest = np.where(is_used, rest_of(robot), straight)
        # A joint slows down over the last of its range, since a hard stop would jerk.
        margin = _MARGIN * (robot.upper - robot.lower).clip(max=2 * np.pi)
        self._easy = robot.lower + margin, robot.upper - margin
        self._axes = np.array([joint.axis for joint in robot.joints])[:, None, :, None]
        self._slides = np.array([joint.slides for joint in robot.joints])
        # Of a free joint's unit, in radians: a slider moves by about a hand's length where a hinge turns by two.
        self._units = np.where(robot.coupling[:, self._slides].any(1), anatomy.length / 2, 1)

    def targets(self, tips: Float[ndarray, "T 5 3"], scale: float) -> Targets:
        """From a human's fingertips in the wrist's frame."""
        tips, T = tips[:, : len(self.anatomy.fingers)], self.anatomy.T_base_wrist
        tips = tips @ T[:3, :3].T
        gaps = tips[:, 1:] - tips[:, :1]
        apart = ((np.linalg.norm(gaps, axis=-1) - _PINCH) / (_APART - _PINCH)).clip(0, 1)
        gaps = gaps * (_CLOSED + (scale - _CLOSED) * apart)[..., None]
        weights = _GAP + (_PINCHING - _GAP) * (1 - apart) ** 2
        return Targets((scale * tips + T[:3, 3]) / self.anatomy.length, gaps / self.anatomy.length, weights)

    def solve(self, targets: Targets, fps: float) -> Float[ndarray, "T free"]:
        robot, frames, stride = self.robot, np.arange(len(targets.tips)), max(1, round(fps / 8))
        some = np.unique(np.r_[frames[::stride], frames[-1]])
        coarse = self._descend(np.tile(self.rest, (len(some), 1)), targets.at(some), fps / stride, _COARSE)
        start = np.stack([np.interp(frames, some, column) for column in coarse.T], 1)
        return _within_speed(self._descend(start, targets, fps, _FINE), robot.speeds / fps)

    def step(
        self, targets: Targets, before: Float[ndarray, "3 free"] | None, seconds: float
    ) -> Float[ndarray, "3 free"]:
        """One frame, from the one before alone: as solved, then eased, then eased again. Easing keeps the limits."""
        if before is None:
            return self._descend(self.rest[None], targets, 1, _COARSE).repeat(3, 0)
        stages, kept = (
            [self._descend(before[:1], targets, 1 / seconds, _CAUSAL, before[0])[0]],
            np.exp(-seconds / _EASE),
        )
        for last in before[1:]:
            stages.append(kept * last + (1 - kept) * stages[-1])
        return np.array(stages)

    def _descend(self, q: ndarray, targets: Targets, fps: float, steps: int, before: ndarray | None = None) -> ndarray:
        robot, units, count = self.robot, self._units, len(self.rest)
        lower, upper, most = robot.lower, robot.upper, robot.speeds / fps
        anchor, pull = self.rest, _REST
        if before is not None:
            lower, upper = np.maximum(lower, before - most), np.minimum(upper, before + most)
            pull = _REST + _STEADY * fps / 30
            anchor = before + _REST / pull * (self.rest - before)
        smooth = np.full((max(0, len(q) - 3), count), _SMOOTH * (fps / 30) ** 6)
        rows, columns = np.tril_indices(count)
        for _ in range(steps):
            errors, slopes = self._errors(q, targets)
            gradient = (errors[:, None] @ slopes)[:, 0] + pull * (q - anchor) / units
            # Row k of the bands holds what lies k places under the diagonal.
            bands = np.zeros((3 * count + 1, len(q), count))
            bands[rows - columns, :, columns] = (slopes.mT @ slopes)[:, rows, columns].T
            moves = np.diff(q, axis=0)
            excess = (moves - moves.clip(-most, most)) / units
            _add_differences(bands, gradient, (-1, 1), _TOO_FAST * (excess != 0), excess)
            _add_differences(bands, gradient, (-1, 3, -3, 1), smooth, np.diff(moves, 2, 0) / units)
            strain = (q - q.clip(*self._easy)) / units
            _add_differences(bands, gradient, (1,), _STRAIN * (strain != 0), strain)
            bands[0] += pull + _DAMPING
            change = solveh_banded(
                bands.reshape(len(bands), -1)[: q.size], gradient.ravel(), lower=True, check_finite=False
            )
            change = change.reshape(q.shape)
            change /= (np.abs(change).max(1, keepdims=True) / _LONGEST_STEP).clip(1)
            q = q - change * units
        return q.clip(lower, upper)

    def _errors(self, q: ndarray, targets: Targets) -> tuple[Float[ndarray, "T n"], Float[ndarray, "T n free"]]:
        """The weighted errors of the tips, of the gaps and of their lengths, and their slopes by each free joint."""
        poses, length = self.robot.poses(q), self.anatomy.length
        tips, (finger, joint) = tips_at(self.anatomy.fingers, poses), self._moves.nonzero()
        axes = (poses[:-1, :, :3, :3] @ self._axes)[joint, ..., 0]
        swings = cross(axes, tips.swapaxes(0, 1)[finger] - poses[joint, :, :3, 3])
        slopes = np.zeros((*tips.shape, len(self.robot.joints)))
        slopes[:, finger, :, joint] = np.where(self._slides[joint, None, None], axes, swings)
        slopes = (slopes.reshape(-1, slopes.shape[-1]) @ (self.robot.coupling.T * self._units / length)).reshape(
            *tips.shape, -1
        )

        tips, weights = tips / length, targets.weights[..., None]
        gaps, gap_slopes = tips[:, 1:] - tips[:, :1], slopes[:, 1:] - slopes[:, :1]
        lengths = np.sqrt(np.square(gaps).sum(-1, keepdims=True) + 1e-4)
        wanted = np.sqrt(np.square(targets.gaps).sum(-1, keepdims=True) + 1e-4)
        errors = tips - targets.tips, weights * (gaps - targets.gaps), _LENGTH * (lengths - wanted)
        changes = slopes, weights[..., None] * gap_slopes, _LENGTH * (gaps / lengths)[:, :, None] @ gap_slopes
        return np.hstack([x.reshape(len(q), -1) for x in errors]), np.hstack(
            [x.reshape(len(q), -1, q.shape[1]) for x in changes]
        )


def _add_differences(
    bands: ndarray, gradient: ndarray, stencil: tuple[int, ...], weights: ndarray, values: ndarray
) -> None:
    """The share of weighted squares of differences between frames."""
    count, frames = gradient.shape[1], len(values)
    for first, factor in enumerate(stencil):
        gradient[first : first + frames] += factor * weights * values
        for later, other in enumerate(stencil[first:]):
            bands[later * count, first : first + frames] += factor * other * weights


def _within_speed(q: Float[ndarray, "T free"], most: Float[ndarray, " free"]) -> Float[ndarray, "T free"]:
    """Halfway between the least path above it and the greatest below that keep to the limit. Both lie in its range."""
    fast = np.flatnonzero((np.abs(np.diff(q, axis=0)) > most).any(0))
    ramp = np.arange(len(q))[:, None] * most[fast] * (1 - 1e-4)

    def above(path: ndarray) -> ndarray:
        forward = np.maximum.accumulate(path + ramp) - ramp
        return np.maximum(forward, np.maximum.accumulate((path - ramp)[::-1])[::-1] + ramp)

    own = q[:, fast]
    q[:, fast] = ((above(own) - above(-own)) / 2).clip(own.min(0), own.max(0))
    return q
