"""Takes a decoded hand through the contact point: the one that the user gave, or the network's guess."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from handcast.hands.skeleton import FINGERTIPS

# Metres. Fingertips that pass this near are left alone, since a grasp does not centre them on its contact.
_NEAR_ENOUGH = 0.025
# A correction of a metre takes this many seconds, and others go by the root of their length, so that none has more
# acceleration than an unhurried reach. Each is spread over at least the second number of frames.
_SECONDS, _SOONEST = 1.1, 4
# For a guess: the share of its own travel that a hand is helped by, and the misses between which that fades out.
_HELP, _HELPED, _NOT_HELPED = 0.3, 0.09, 0.14


def reaching(
    joints: Float[Tensor, "rows T 2 21 3"], active: Bool[Tensor, "rows 2"], point: Float[Tensor, "rows 4"], fps: float
) -> Float[Tensor, "rows T 2 21 3"]:
    """Shifts the nearer hand smoothly, so that its fingertips pass through a point whose last value is 1.

    A shift that needs more frames than there are is begun, and a rollout's next chunk carries it on.

    A negative last value marks a guess. A forecast hedges, and stops short of that, so a hand that is on its way
    there is helped along; by a share of its own travel, so that one at rest stays at rest.
    """
    misses = point[:, None, None, :3] - joints[..., FINGERTIPS, :].mean(-2)
    frames = torch.arange(1, joints.shape[1] + 1, device=joints.device)
    mark, distances = point[:, None, 3:], misses.norm(dim=-1)
    needed = _SECONDS * fps * (distances - _NEAR_ENOUGH).clamp_min(0).sqrt() * (mark > 0)
    arrival = _arrival(distances, needed, active, frames)

    def on_arrival(vectors: Float[Tensor, "rows T 2 n"]) -> Float[Tensor, "rows 1 n"]:
        return vectors.flatten(1, 2).gather(1, arrival[:, None, None].expand(-1, 1, vectors.shape[-1]))

    miss, travel = on_arrival(misses), on_arrival(misses - misses[:, :1]).norm(dim=-1, keepdim=True)
    distance = miss.norm(dim=-1, keepdim=True).clamp_min(1e-6)
    # The further off a hand passes, the less its own aim is worth, and the less of its miss is kept.
    to_given = (distance - _NEAR_ENOUGH**2 / distance).clamp_min(0)
    on_its_way = ((_NOT_HELPED - distance) / (_NOT_HELPED - _HELPED)).clamp(0, 1)
    to_guessed = torch.minimum(distance, _HELP * travel) * on_its_way
    length = to_given * (mark > 0) + to_guessed * (mark < 0)

    duration = torch.maximum((arrival // 2 + 1)[:, None, None], on_arrival(needed[..., None]))
    progress = (frames[:, None] / duration).clamp_max(1)
    eased = progress**3 * (10 - 15 * progress + 6 * progress**2)
    shift = eased * miss / distance * length
    side = torch.arange(2, device=joints.device) == arrival[:, None] % 2
    return joints + shift[:, :, None, None] * side[:, None, :, None, None]


def _arrival(
    distances: Float[Tensor, "rows T 2"], needed: Tensor, active: Tensor, frames: Tensor
) -> Int[Tensor, " rows"]:
    """The frame and hand that come nearest, as 2 × frame + side, given the frames that each's correction needs."""
    # A hand that comes no nearer than it is at the start arrives at the end, and not at once.
    haste = 0.06 * (1 - frames / frames[-1])[:, None] * (distances > 2 * _NEAR_ENOUGH)
    too_soon = 0.02 * (needed - frames[:, None]).clamp_min(0)
    barred = ~active[:, None] | (frames < _SOONEST)[:, None]
    return (distances + haste + too_soon + 1e3 * barred).flatten(1).argmin(-1)
