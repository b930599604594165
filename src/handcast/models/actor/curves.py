"""The smooth curves that a forecast is a sum of. All but the first start at zero, so the future joins the past.

Some run on the clock. Others are stretched over the reach, or over the verb, so that a verb has the same
coefficients however late or slowly it is done, and its strokes do not average out.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from handcast.models.inputs.progress import Schedule

_WAVES, _REACH, _STEPS, _BUMPS = 4, 5, 7, 20
# Frames in which a velocity dies away.
_DECAYS = 3.0, 9.0
CURVES = 3 + len(_DECAYS) + _WAVES + _REACH + _STEPS + _BUMPS
# Those that dying velocities make, and those that the alternatives to the best guess are made of.
DYING, BROAD = slice(1, 1 + len(_DECAYS)), slice(len(_DECAYS), len(_DECAYS) + 4)
# Those that are stretched over the reach, and over the verb.
REACH, VERB = slice(-_STEPS - _BUMPS - _REACH - 1, -_STEPS - _BUMPS), slice(-_STEPS - _BUMPS, None)
SHORTEST_VERB = 8.0


def curves(schedule: Schedule, seen: Bool[Tensor, "batch 2"], frames: int) -> Float[Tensor, "batch 2 T curves"]:
    def counted(count: int) -> Tensor:
        return torch.arange(count, device=seen.device, dtype=torch.float32)

    hold, end, has_end = (values[..., None, None] for values in (schedule.hold, schedule.end, schedule.has_end))
    time = counted(frames + 1)[:, None].expand(*seen.shape, -1, -1)
    time = time.minimum(end.clamp_min(0)).where(has_end > 0, time)
    reached = ((time - hold) / hold.clamp_min(4) + 1).clamp(0, 1)
    done = (time - hold) / (end - hold).clamp_min(SHORTEST_VERB)
    values = torch.cat(
        [
            -torch.exp(-time / time.new_tensor(_DECAYS)),
            time / frames,
            -0.5 * torch.cos(torch.pi * time / frames * (counted(_WAVES) + 1)) / (counted(_WAVES) + 1),
            -0.5 * torch.cos(torch.pi * reached * (counted(_REACH) + 1)) / (counted(_REACH) + 1),
            # The fingers close in a few frames, however long the reach.
            0.5 * torch.erf((time - hold + 3) / 3.5),
            0.25 * torch.erf((_STEPS * done - counted(_STEPS) - 0.5) / 0.9),
            0.7 * torch.exp(-((_BUMPS * done - counted(_BUMPS) - 0.5) / 0.9).square()),
        ],
        -1,
    )
    unseen = (~seen).float()[..., None, None].expand(-1, -1, frames, 1)
    return torch.cat([unseen, values[:, :, 1:] - values[:, :, :1]], -1)
