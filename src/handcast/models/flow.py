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
    data: Tensor, velocity: Velocity, generator: torch.Generator, shortcut_share: float = 0.25
) -> FlowProblem:
    """Noise a batch. Its first rows become shortcut problems, whose targets come from `velocity`."""
    batch, shortcuts = len(data), int(shortcut_share * len(data))
    noise = torch.randn(data.shape, generator=generator).to(data)
    # Squaring favours early times, where few-step sampling spends its steps.
    t, d = 0.98 * torch.rand(batch, generator=generator) ** 2, torch.zeros(batch)
    steps = torch.tensor(SHORTCUT_STEPS)[torch.randint(len(SHORTCUT_STEPS), (shortcuts,), generator=generator)]
    t[:shortcuts], d[:shortcuts] = (t[:shortcuts] * steps).floor() / steps, 1 / steps
    t, d = t.to(data.device), d.to(data.device)
    x, _, _, target = _between(noise, data, t)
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
    return _between(torch.randn(data.shape, generator=generator).to(data), data, t)


def flow_loss(predicted: Tensor, problem: FlowProblem, weights: Tensor, of_data: bool = True) -> Float[Tensor, ""]:
    """The weighted mean of (1 − t)² · |predicted − true velocity|². A weight of 0 masks an entry.

    Without the factor, times near 1, where the noise can hardly be told from the data, would swamp the rest for a
    network that estimates the data. For one that gives the velocity itself, `of_data=False` leaves it out.
    """
    error = data_error(predicted, problem) if of_data else predicted - problem.velocity
    weights = weights.expand_as(error)
    return (weights * error**2).sum() / weights.sum().clamp_min(1e-8)


def data_error(predicted: Tensor, problem: FlowProblem) -> Tensor:
    """How far from the data a velocity would end."""
    return (predicted - problem.velocity) * _like(1 - problem.t, predicted)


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
        for weight, v in zip(_quadrature(times[step::-1][:order], times[step + 1]), recent, strict=True):
            x = x + weight * v
    return x


def _quadrature(times: list[float], end: float) -> list[float]:
    """Weights that integrate, from `times[0]` to `end`, the polynomial through values at `times`."""
    length, powers = end - times[0], np.arange(len(times))
    nodes = (np.array(times) - times[0]) / length
    return (length * np.linalg.solve(nodes ** powers[:, None], 1 / (powers + 1))).tolist()


def _between(noise: Tensor, data: Tensor, t: Tensor) -> FlowProblem:
    return FlowProblem(torch.lerp(noise, data, _like(t, data)), t, 0 * t, data - noise)


def _like(per_row: Tensor, x: Tensor) -> Tensor:
    return per_row.reshape(-1, *[1] * (x.ndim - 1))
