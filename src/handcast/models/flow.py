"""Rectified flow with shortcuts (Liu et al., 2023; Frans et al., 2025), for every model in handcast.

Time runs from noise at t = 0 to data at t = 1:

    x_t = (1 − t) · noise + t · data,    velocity = data − noise.

A network is also told the size d of the step that it is asked for. At d = 0 it learns the velocity. At
d = 1/4, 1/2 and 1 it learns the mean velocity of two steps of d/2, so one or two steps keep the spread of
many, where one Euler step of a plain flow would return the mean. The world model takes no d.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from handcast.models.batching import masked_mean
from handcast.models.randomness import integers, normal, uniform

SHORTCUT_STEPS = (1, 2, 4)
Time = TypeVar("Time", float, Tensor)

# (x, t, d) ↦ velocity. `flow_problem` calls it on the first rows of the batch alone.
Velocity = Callable[[Tensor, Float[Tensor, " batch"], Float[Tensor, " batch"]], Tensor]


class FlowProblem(NamedTuple):
    """What to give a network, and the velocity that it should return."""

    x: Tensor
    t: Float[Tensor, " batch"]
    d: Float[Tensor, " batch"]
    velocity: Tensor


def flow_problem(
    data: Tensor, velocity: Velocity, generator: torch.Generator, shortcut_share: float = 0.25, noise_share: float = 0.0
) -> FlowProblem:
    """Noise a batch. Its first rows become shortcut problems, whose targets come from `velocity`.

    Its last rows, as many as `noise_share` says, are plain problems at t = 0.
    """
    batch, shortcuts = len(data), int(shortcut_share * len(data))
    # Squaring favours early times, where few-step sampling spends its steps.
    t, d = 0.98 * uniform([batch], generator) ** 2, data.new_zeros(batch)
    steps = data.new_tensor(SHORTCUT_STEPS)[integers(len(SHORTCUT_STEPS), [shortcuts], generator)]
    t[:shortcuts], d[:shortcuts] = (t[:shortcuts] * steps).floor() / steps, 1 / steps
    t[batch - int(noise_share * batch) :] = 0
    x, _, _, target = noised(data, t, generator)
    if shortcuts:
        with torch.no_grad():
            start, time, half = x[:shortcuts], t[:shortcuts], d[:shortcuts] / 2
            asked = half * (half * max(SHORTCUT_STEPS) >= 1)
            first = velocity(start, time, asked)
            second = velocity(start + _like(half, x) * first, time + half, asked)
            target[:shortcuts] = (first + second) / 2
    return FlowProblem(x, t, d, target)


def noised(data: Tensor, t: Float[Tensor, " batch"], generator: torch.Generator) -> FlowProblem:
    """A plain problem, at the times given."""
    noise = normal(data.shape, generator)
    return FlowProblem(torch.lerp(noise, data, _like(t, data)), t, 0 * t, data - noise)


def flow_loss(predicted: Tensor, problem: FlowProblem, weights: Tensor) -> Float[Tensor, ""]:
    """The weighted mean of |predicted − true velocity|². A weight of 0 masks an entry."""
    return masked_mean((predicted - problem.velocity) ** 2, weights)


def tempered_loss(
    error: Tensor, weights: Tensor, axes: tuple[int, ...], floor: float, power: float = 0.5
) -> Float[Tensor, ""]:
    """The same for a network that estimates the data, whose error is (1 − t) times that of its velocity.

    Each slice over `axes` counts by its own mean square error to the −`power` (Geng et al., 2025). A few badly tracked
    clips then cannot swamp the rest, and the estimate is nearer a median than a mean, which distances and PSNR reward.
    """
    weights, squares = weights.expand_as(error), error**2
    mean = (squares.detach() * weights).sum(axes, keepdim=True) / weights.sum(axes, keepdim=True).clamp_min(1e-8)
    return masked_mean(squares * (mean + floor) ** -power, weights)


def data_error(clean: Tensor, problem: FlowProblem) -> Tensor:
    """How far an estimate of the data is from where the true velocity ends."""
    return clean - problem.x - _like(1 - problem.t, clean) * problem.velocity


def velocity_toward(clean: Tensor, x: Tensor, t: Float[Tensor, " batch"]) -> Tensor:
    """The velocity that takes `x` to a network's estimate of the data by t = 1."""
    return (clean - x) / _like(1 - t, x)


def shifted(progress: Time, shift: float) -> Time:
    """The time at a share of the way through a schedule. A shift over 1 lingers near the noise."""
    return progress / (shift - (shift - 1) * progress)


def sample(velocity: Velocity, noise: Tensor, steps: int, shift: float = 1.0, order: int = 1) -> Tensor:
    """Integrate from noise to data: by shortcuts in 1, 2 or 4 even steps, and by Euler's method otherwise.

    A higher order is Adams and Bashforth's method, which also uses the last velocities, at no more passes.
    """
    x, ones = noise, noise.new_ones(noise.shape[0])
    times = [shifted(step / steps, shift) for step in range(steps + 1)]
    d = ones / steps * (steps in SHORTCUT_STEPS and shift == 1)
    recent: list[Tensor] = []
    for step in range(steps):
        recent = [velocity(x, ones * times[step], d), *recent][:order]
        for weight, v in zip(quadrature(times[step::-1][:order], times[step + 1]), recent, strict=True):
            x = x + weight * v
    return x


def quadrature(times: list[float], end: float) -> list[float]:
    """Weights that integrate, from `times[0]` to `end`, the polynomial through values at `times`."""
    length, powers = end - times[0], np.arange(len(times))
    nodes = (np.array(times) - times[0]) / length
    return (length * np.linalg.solve(nodes ** powers[:, None], 1 / (powers + 1))).tolist()


def _like(per_row: Tensor, x: Tensor) -> Tensor:
    return per_row.reshape(-1, *[1] * (x.ndim - 1))
