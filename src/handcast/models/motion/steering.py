"""Takes a decoded hand through its point: the one that the user gave, or the pointer's guess."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from handcast.hands.skeleton import FINGERTIPS

# Metres. Fingertips that pass nearer than the first are left alone, since a grasp does not centre them on its
# contact. Past the second, the reach is less and less likely to end within the horizon, and past the third is not.
NEAR_ENOUGH, _WITHIN_REACH, _OUT_OF_REACH = 0.025, 0.18, 0.28
# A correction is spread over at least this many frames.
_SOONEST = 4
# For a guess: that share, and how much nearer than to a given point the hand must come.
_HELP, _NEARER = 0.3, 0.5


def toward_point(
    joints: Float[Tensor, "rows T 2 21 3"], active: Bool[Tensor, "rows 2"], point: Float[Tensor, "rows 4"]
) -> Float[Tensor, "rows T 2 1 3"]:
    """A smooth shift that takes the nearer hand's fingertips through the point, if its last value is 1.

    A negative last value marks the model's own guess. A plan hedges, and stops short of that, so a hand that is on
    its way there is helped along; by a share of its own travel, so that one at rest stays at rest.
    """
    misses = point[:, None, None, :3] - joints[..., FINGERTIPS, :].mean(-2)
    frames = torch.arange(1, joints.shape[1] + 1, device=joints.device)
    distances = misses.norm(dim=-1)
    # A hand that comes no nearer than it is at the start arrives at the end, and not at once.
    costs = distances + 0.06 * (1 - frames / frames[-1])[:, None] * (distances > 2 * NEAR_ENOUGH)
    costs = costs + 1e3 * (~active[:, None] | (frames < _SOONEST)[:, None])
    nearest = costs.flatten(1).argmin(-1)
    miss = misses.flatten(1, 2).gather(1, nearest[:, None, None].expand(-1, 1, 3))
    given, guessed = point[:, None, 3:] > 0, point[:, None, 3:] < 0
    distance = miss.norm(dim=-1, keepdim=True).clamp_min(1e-6)
    travel = (misses - misses[:, :1]).norm(dim=-1).flatten(1).gather(1, nearest[:, None])[..., None]
    length = (distance - NEAR_ENOUGH).clamp_min(0).where(given, torch.minimum(distance, _HELP * travel) * guessed)
    reachable = ((_OUT_OF_REACH - distance.where(given, distance / _NEARER)) / (_OUT_OF_REACH - _WITHIN_REACH)).clamp(
        0, 1
    )
    progress = (frames / (nearest // 2 + 1)[:, None]).clamp_max(1)[..., None]
    eased = progress**3 * (10 - 15 * progress + 6 * progress**2)
    shift = eased * miss / distance * length * reachable
    return (shift[:, :, None] * (torch.arange(2, device=joints.device) == nearest[:, None] % 2)[:, None, :, None])[
        ..., None, :
    ]
