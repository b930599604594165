"""Takes a decoded hand through the contact point: the one that the user gave, or the network's guess."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from handcast.hands.skeleton import FINGERTIPS

# Metres. Fingertips that pass nearer than the first are left alone, since a grasp does not centre them on its
# contact. Past the second, the reach is less and less likely to end within the horizon, and past the third is not.
_NEAR_ENOUGH, _WITHIN_REACH, _OUT_OF_REACH = 0.025, 0.18, 0.28
# A correction is spread over at least this many frames.
_SOONEST = 4
# For a guess: the share of its own travel that a hand is helped by, and how much nearer it must have come.
_HELP, _NEARER = 0.3, 0.5


def reaching(
    joints: Float[Tensor, "rows T 2 21 3"], active: Bool[Tensor, "rows 2"], point: Float[Tensor, "rows 4"]
) -> Float[Tensor, "rows T 2 21 3"]:
    """Shifts the nearer hand smoothly, so that its fingertips pass through a point whose last value is 1.

    A negative last value marks a guess. A forecast hedges, and stops short of that, so a hand that is on its way
    there is helped along; by a share of its own travel, so that one at rest stays at rest.
    """
    misses = point[:, None, None, :3] - joints[..., FINGERTIPS, :].mean(-2)
    frames = torch.arange(1, joints.shape[1] + 1, device=joints.device)
    arrival = _arrival(misses.norm(dim=-1), active, frames)

    def on_arrival(vectors: Float[Tensor, "rows T 2 3"]) -> Float[Tensor, "rows 1 3"]:
        return vectors.flatten(1, 2).gather(1, arrival[:, None, None].expand(-1, 1, 3))

    miss, travel = on_arrival(misses), on_arrival(misses - misses[:, :1]).norm(dim=-1, keepdim=True)
    distance = miss.norm(dim=-1, keepdim=True).clamp_min(1e-6)
    to_given = (distance - _NEAR_ENOUGH).clamp_min(0) * _reachable(distance)
    to_guessed = torch.minimum(distance, _HELP * travel) * _reachable(distance / _NEARER)
    mark = point[:, None, 3:]
    length = to_given * (mark > 0) + to_guessed * (mark < 0)

    progress = (frames / (arrival // 2 + 1)[:, None]).clamp_max(1)[..., None]
    eased = progress**3 * (10 - 15 * progress + 6 * progress**2)
    shift = eased * miss / distance * length
    side = torch.arange(2, device=joints.device) == arrival[:, None] % 2
    return joints + shift[:, :, None, None] * side[:, None, :, None, None]


def _arrival(distances: Float[Tensor, "rows T 2"], active: Tensor, frames: Tensor) -> Int[Tensor, " rows"]:
    """The frame and hand that come nearest, as 2 × frame + side."""
    # A hand that comes no nearer than it is at the start arrives at the end, and not at once.
    haste = 0.06 * (1 - frames / frames[-1])[:, None] * (distances > 2 * _NEAR_ENOUGH)
    barred = ~active[:, None] | (frames < _SOONEST)[:, None]
    return (distances + haste + 1e3 * barred).flatten(1).argmin(-1)


def _reachable(distance: Tensor) -> Tensor:
    return ((_OUT_OF_REACH - distance) / (_OUT_OF_REACH - _WITHIN_REACH)).clamp(0, 1)
