"""The hand that needs no download: linear blend skinning of a generated mesh, and a closed-form fit."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize

from handcast.hands.model import Fit, HandModel, HandPose
from handcast.hands.skeleton import BONE_STARTS, KNUCKLES, LIMITS
from handcast.hands.template import template


class BuiltinHand(HandModel):
    """Its shape is 30 values: the 20 bone lengths in metres, then the direction of each of the five
    bones of the palm as two angles in radians (toward x, toward z)."""

    name = "builtin"

    def __init__(self) -> None:
        rest = template()
        self.vertex_count = len(rest.anchors)
        self.faces = np.stack([rest.faces[:, ::-1], rest.faces])
        # These outlive the call that first asks for a hand, which may be under inference mode.
        with torch.inference_mode(False):
            self._joints, self._pointing, self._anchors, self._offsets, self._weights = (
                torch.tensor(array, dtype=torch.float32)
                for array in (rest.joints, rest.finger_axes[..., 1], rest.anchors, rest.offsets, rest.weights)
            )
            # Changes of axes for all 15 joints at once, as one product each: tiny ones are slow.
            axes, same = torch.tensor(rest.finger_axes, dtype=torch.float32).repeat_interleave(3, 0), torch.eye(15)
            self._to_directions = torch.einsum("jak,jb,ji->jabki", axes, axes[..., 1], same).reshape(135, 45)
            self._from_swings = torch.einsum("jak,jbl,ji->klijab", axes, axes, same).reshape(135, 135)
            # The left hand is the right one with x negated.
            self._mirror = torch.tensor([[-1.0, 1, 1], [1, 1, 1]])[:, None]
            self.mean_shape = _shape_of(self._joints)

    def joints(self, shape: Tensor, pose: HandPose) -> Tensor:
        return self._place(self._articulate(shape, pose.fingers)[0], pose)

    def vertices(self, shape: Tensor, pose: HandPose) -> Tensor:
        posed, turns = self._articulate(shape, pose.fingers)
        knuckles, phalanges = _bones(shape)
        rest = _chain(knuckles, phalanges[..., None] * self._pointing.to(shape)[:, None])
        girth = shape[..., :20].sum(-1)[..., None, None] / self.mean_shape[:20].sum().item()
        skin = self._anchors.to(shape) @ rest + girth * self._offsets.to(shape)

        def pivots(joints: Tensor) -> Tensor:
            return joints[..., 1:, :].unflatten(-2, (5, 4))[..., :3, :].flatten(-3, -2)[..., None]

        moves = torch.cat([turns, pivots(posed) - turns @ pivots(rest)], -1)
        weights = self._weights.to(shape)
        blend = (weights[:, 1:] @ moves.flatten(-2)).unflatten(-1, (3, 4))
        local = weights[:, :1] * skin + (blend[..., :3] * skin[..., None, :]).sum(-1) + blend[..., 3]
        return self._place(local, pose)

    def fit(self, joints: Float[Tensor, "*batch T 2 21 3"], valid: Bool[Tensor, "*batch T 2"]) -> Fit:
        mirror = self._mirror.to(joints)
        joints = torch.where(valid[..., None, None], joints, self._joints.to(joints) * mirror)
        position = joints[..., 0, :]
        offsets = joints - position[..., None, :]
        rotation = palm_axes(offsets * mirror) * mirror * mirror.mT
        local = offsets @ rotation * mirror

        # A hand that is never seen keeps the template's shape, which its stand-in joints have.
        weights = (valid | ~valid.any(-2, keepdim=True)).to(joints.dtype)[..., None]
        shape = (_shape_of(local) * weights).sum(-3, keepdim=True) / weights.sum(-3, keepdim=True)

        knuckles, phalanges = _bones(shape)
        pointing, targets = self._pointing.to(joints)[:, None].expand(5, 3, 3), local[..., 1:, :].unflatten(-2, (5, 4))
        return Fit(shape, HandPose(position, rotation, aim_fingers(knuckles, pointing, phalanges, targets)))

    def angles(self, fingers: Float[Tensor, "*batch 15 3 3"]) -> Float[Tensor, "*batch 15 2"]:
        """Each joint's bend toward the palm and its lean to the side, in radians."""
        x, y, z = (fingers.flatten(-3) @ self._to_directions.to(fingers)).unflatten(-1, (3, 15)).unbind(-2)
        return torch.stack([torch.atan2(-z, y), torch.asin(x.clamp(-1, 1))], -1)

    def limited(self, fingers: Tensor) -> Tensor:
        limits = fingers.new_tensor(np.radians(LIMITS))
        bend, lean = self.angles(fingers).clamp(limits[..., 0], limits[..., 1]).unbind(-1)
        x, y, z = lean.sin(), lean.cos() * bend.cos(), -lean.cos() * bend.sin()
        # The swing from y to (x, y, z), in the finger's own axes.
        xx, xz, zz = (a * b / (1 + y) for a, b in ((x, x), (x, z), (z, z)))
        swings = torch.cat([1 - xx, x, -xz, -x, y, -z, -xz, z, 1 - zz], -1)
        return (swings @ self._from_swings.to(fingers)).unflatten(-1, (15, 3, 3))

    def _articulate(self, shape: Tensor, fingers: Tensor) -> tuple[Tensor, Tensor]:
        """A right hand's joints, and the rotation of each phalanx, in the wrist's frame."""
        knuckles, phalanges = _bones(shape)
        first, second, third = fingers.unflatten(-3, (5, 3)).unbind(-3)
        second = first @ second
        turns = torch.stack([first, second, second @ third], -3)
        directions = (turns * self._pointing.to(shape)[:, None, None]).sum(-1)
        return _chain(knuckles, phalanges[..., None] * directions), turns.flatten(-4, -3)

    def _place(self, local: Tensor, pose: HandPose) -> Tensor:
        return (local * self._mirror.to(local)) @ pose.rotation.mT + pose.position[..., None, :]


def _shape_of(local: Float[Tensor, "*batch 21 3"]) -> Float[Tensor, "*batch 30"]:
    lengths = (local[..., 1:, :] - local[..., BONE_STARTS, :]).norm(dim=-1)
    x, y, z = local[..., KNUCKLES, :].unbind(-1)
    return torch.cat([lengths, torch.atan2(x, y), torch.atan2(z, (x * x + y * y).sqrt())], -1)


def _bones(shape: Tensor) -> tuple[Float[Tensor, "*batch 5 3"], Float[Tensor, "*batch 5 3"]]:
    """The knuckles' positions, and each finger's three lengths."""
    lengths, spread, rise = shape[..., :20].unflatten(-1, (5, 4)), shape[..., 20:25], shape[..., 25:]
    directions = torch.stack([spread.sin() * rise.cos(), spread.cos() * rise.cos(), rise.sin()], -1)
    return lengths[..., :1] * directions, lengths[..., 1:]


def _chain(knuckles: Tensor, bones: Float[Tensor, "*batch 5 3 3"]) -> Float[Tensor, "*batch 21 3"]:
    fingers = knuckles[..., None, :] + torch.nn.functional.pad(bones.cumsum(-2), (0, 0, 1, 0))
    return torch.nn.functional.pad(fingers.flatten(-3, -2), (0, 0, 1, 0))


def palm_axes(offsets: Float[Tensor, "*batch 21 3"]) -> Float[Tensor, "*batch 3 3"]:
    """A right wrist's axes, from the four knuckles, which move least within the hand."""
    y = normalize(offsets[..., 5::4, :].sum(-2), dim=-1)
    z = normalize(torch.linalg.cross(offsets[..., 17, :] - offsets[..., 5, :], y), dim=-1)
    return torch.stack([torch.linalg.cross(y, z), y, z], -1)


def aim_fingers(
    knuckles: Float[Tensor, "*#b 5 3"],
    pointing: Float[Tensor, "*#b 5 3 3"],
    lengths: Float[Tensor, "*#b 5 3"],
    targets: Float[Tensor, "*b 5 4 3"],
) -> Float[Tensor, "*b 15 3 3"]:
    """Aim each bone, from the way that it points at rest and from where the last ended, so errors do not add up."""
    start, parent, fingers = knuckles, torch.eye(3).to(targets), []
    for phalanx in range(3):
        direction = normalize(targets[..., phalanx + 1, :] - start, dim=-1)
        fingers.append(swing(pointing[..., phalanx, :], (direction[..., None, :] @ parent)[..., 0, :]))
        parent, start = parent @ fingers[-1], start + lengths[..., phalanx, None] * direction
    return torch.stack(fingers, -3).flatten(-4, -3)


def swing(start: Float[Tensor, "*#b 3"], end: Float[Tensor, "*#b 3"]) -> Float[Tensor, "*b 3 3"]:
    """The smallest rotation from one unit vector to another."""
    half = normalize(start + end, dim=-1)
    return torch.eye(3).to(end) + 2 * (end[..., None] * start[..., None, :] - half[..., None] * half[..., None, :])
