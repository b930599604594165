"""An observation as each hand meets it.

Vectors are in level axes: to the right, ahead and up. The left hand's are mirrored, so one network serves both.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize

from handcast.hands.skeleton import FINGERTIPS, JOINTS, KEY_JOINTS
from handcast.models.batching import Track
from handcast.models.inputs.base import Encoding

# Where up is not known, the camera is taken to look 35° down.
_USUAL_UP = 0.0, -0.82, -0.57
# Metres: where a hand that was not seen starts out from.
USUAL_PLACE = 0.15, 0.35, -0.3
# Frames over which a velocity is taken.
LAGS = 2, 6
PULLS = 2 + len(LAGS)


class Situation(NamedTuple):
    # Its columns are a hand's axes, in the camera.
    axes: Float[Tensor, "batch 2 3 3"]
    seen: Bool[Tensor, "batch 2"]
    # The fingertips' centroid as last seen, and the joints around it.
    centre: Float[Tensor, "batch 2 3"]
    joints: Float[Tensor, "batch 2 21 3"]
    # Where each joint was in each observed frame, from where it was last seen.
    offsets: Float[Tensor, "batch 2 history 21 3"]
    # The ways to the point and to the destination, and where the hand's velocities would take it.
    pulls: Float[Tensor, "batch 2 pulls 3"]
    # The network's input: how the hand and the head have moved, and how things stand.
    motion: Float[Tensor, "batch 2 motion"]
    features: Float[Tensor, "batch 2 features"]

    @property
    def start(self) -> Float[Tensor, "batch 2 21 3"]:
        return self.centre[:, :, None] + self.joints

    def mapped(self, maps: Float[Tensor, "batch 2 n 9"]) -> Float[Tensor, "batch 2 n 21 3"]:
        """The joints under each of some linear maps."""
        # As one product for all: tiny ones are slow.
        columns = maps.unflatten(-1, (3, 3)).transpose(2, 3).flatten(3)
        return (self.joints @ columns).unflatten(-1, (-1, 3)).transpose(2, 3)


def feature_count(history: int) -> int:
    return history * (6 * len(KEY_JOINTS) + 7) + 3 * JOINTS + 37


def situation_of(past: Track, encoding: Encoding) -> Situation:
    given, valid = encoding.tokens, past.valid.mT.float()
    axes, seen, frames = _axes(given["up"][:, :3]), past.valid.any(1), past.valid.shape[1]
    track = (past.joints.transpose(1, 2).flatten(2, 3) @ axes).unflatten(2, (frames, JOINTS))
    latest = (valid * torch.arange(1, frames + 1, device=valid.device)).argmax(-1)
    last = track.gather(2, latest[..., None, None, None].expand(-1, -1, 1, JOINTS, 3))[:, :, 0] * seen[..., None, None]
    centre = last[:, :, FINGERTIPS].mean(2)
    joints, centre = last - centre[:, :, None], centre.where(seen[..., None], centre.new_tensor(USUAL_PLACE))

    all_offsets = (track - last[:, :, None]) * valid[..., None, None]
    offsets = all_offsets[..., KEY_JOINTS, :]
    steps = offsets.diff(dim=2, prepend=offsets[:, :, :1]) * (valid * valid.roll(1, 2))[..., None, None]
    velocities = [-10 / lag * offsets[:, :, max(-frames, -1 - lag)].mean(2) for lag in LAGS]

    def level(vectors: Float[Tensor, "batch 3"]) -> Float[Tensor, "batch 2 3"]:
        return (vectors[:, None, :, None] * axes).sum(2)

    def both(values: Float[Tensor, "batch n"]) -> Float[Tensor, "batch 2 n"]:
        return values[:, None].expand(-1, 2, -1)

    point, destination, size = encoding.best_point(), given["destination"], given["size"]
    has_point, has_destination = both(point[:, 3:]), both(destination[:, 3:])
    to_point = (level(point[:, :3]) - centre) * has_point.abs()
    to_destination = (level(destination[:, :3]) - centre) * has_destination
    onward = (to_destination - to_point) * has_point.abs() * has_destination
    to_other = (centre.flip(1) * centre.new_tensor([-1, 1, 1]) - centre) * seen.flip(1)[..., None]
    head = torch.stack([past.camera[..., :3, 3], past.camera[..., :3, 2] - past.camera[:, -1:, :3, 2]], 2)
    has_size = size[:, :1] > 0
    motion = [
        torch.asinh(60 * offsets).flatten(2) / 2,
        torch.asinh(300 * steps).flatten(2) / 2,
        torch.asinh(50 * head.flatten(1, 2)[:, None] @ axes).flatten(2) / 2,
    ]
    features = [
        valid,
        20 * joints.flatten(2),
        torch.asinh(6 * (centre - centre.new_tensor(USUAL_PLACE))),
        *(_way(way) for way in (to_point, to_destination, onward, to_other)),
        4 * (level(point[:, :3]) - centre.new_tensor(USUAL_PLACE)) * has_point.abs(),
        both(torch.cat([2 * (size.clamp_min(0.005) / 0.08).log() * has_size, has_size.float()], -1)),
        2 * torch.cat([has_point, has_destination, given["touching"], seen[..., None].float()], -1),
        both(given["up"].abs().amax(-1, keepdim=True).sign()),
        2 * axes[:, :, 2],
        torch.eye(2, device=valid.device).expand(len(valid), 2, 2),
        torch.asinh(20 * to_point).norm(dim=-1, keepdim=True),
        torch.asinh(20 * to_destination).norm(dim=-1, keepdim=True),
    ]
    pulls = torch.stack([to_point, to_destination, *velocities], 2)
    return Situation(axes, seen, centre, joints, all_offsets, pulls, torch.cat(motion, -1), torch.cat(features, -1))


def _way(vector: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 4"]:
    return torch.cat([torch.asinh(12 * vector), 4 * vector.norm(dim=-1, keepdim=True)], -1)


def _axes(up: Float[Tensor, "batch 3"]) -> Float[Tensor, "batch 2 3 3"]:
    up = normalize(up.where(up.abs().amax(-1, keepdim=True) > 0, up.new_tensor(_USUAL_UP)), dim=-1)
    x, _, z = torch.eye(3, device=up.device)[:, None].expand(-1, len(up), -1)
    # Either term alone vanishes for a camera that looks straight down, or lies on its side.
    ahead = normalize(torch.linalg.cross(up, x) + 0.9 * (z - up * up[:, 2:]), dim=-1)
    right = torch.linalg.cross(ahead, up)
    return torch.stack([torch.stack([sense * right, ahead, up], -1) for sense in (-1, 1)], 1)
