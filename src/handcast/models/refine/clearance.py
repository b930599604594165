"""Keeps a forecast hand out of the object that it is given.

Points have no inside, so the object is taken as their convex hull, which a support function describes. It is known to
stand there only until the hand takes hold. From then on the two move together, and the correction stays as it was.
"""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from handcast.hands.model import HandModel
from handcast.hands.skeleton import KNUCKLES, WRIST
from handcast.models.batching import where_present
from handcast.models.refine.smoothing import smoothers

# Metres from each joint to the skin.
_RADII = [0.016, *[0.012, 0.009, 0.008, 0.007] * 5]
_FREE = [joint not in (WRIST, *KNUCKLES) for joint in range(len(_RADII))]
# A hand has hold once it has this share of its most contact.
_HOLD = 0.9
_FURTHEST, _SPARSE = 0.04, 12


def _directions(count: int = 200) -> Float[np.ndarray, "count 3"]:
    """Spread evenly, on a Fibonacci spiral."""
    z, angle = np.linspace(-1, 1, count), np.pi * (3 - 5**0.5) * np.arange(count)
    return np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], -1)


def cleared(
    hand: HandModel,
    joints: Float[Tensor, "rows T 2 21 3"],
    contacts: Float[Tensor, "rows T 2 vertices"],
    surface: Float[Tensor, "rows n 3"],
    smoothing: float,
) -> Float[Tensor, "rows T 2 21 3"]:
    """The whole hand is moved first, and then its fingers are opened. Bones keep their lengths."""
    directions, radii = joints.new_tensor(_directions()), joints.new_tensor(_RADII).expand(joints.shape[:-1])
    reach = (surface @ directions.T).amax(1)
    rows = torch.arange(joints.shape[0], device=joints.device)[:, None, None, None].expand_as(radii)
    touch, frames = (contacts > 0.5).float().sum(-1), torch.arange(joints.shape[1], device=joints.device)[:, None]
    hold = frames.where(touch > _HOLD * touch.amax(1, keepdim=True), joints.shape[1]).amin(1, keepdim=True)

    def exactly(points: Tensor, radius: Tensor, row: Tensor) -> Tensor:
        gaps = points @ directions.T - reach[row]
        widest = gaps.amax(-1, keepdim=True)
        # Any smaller, and weights would be denormal numbers, which are slow.
        weights = ((gaps - widest) / 0.002).clamp_min(-30).softmax(-1)
        return (radius[:, None] - widest).clamp(0.0, _FURTHEST) * (weights @ directions)

    def way_out(points: Tensor) -> Tensor:
        """A few of the directions show that most joints are clear."""
        gaps = points @ directions[::_SPARSE].T - reach[:, None, None, None, ::_SPARSE]
        near = (gaps.amax(-1) < radii) & (frames <= hold)[..., None]
        ways = where_present(near.flatten(), exactly, points.flatten(0, -2), radii.flatten(), rows.flatten())
        return ways.view_as(points)

    shift = torch.zeros_like(joints[..., :1, :])
    for _ in range(3):
        ways = way_out(joints + shift)
        weights = ways.norm(dim=-1, keepdim=True)
        shift = shift + (weights * ways).sum(-2, keepdim=True) / weights.sum(-2, keepdim=True).clamp_min(1e-6)
    moves = shift + way_out(joints + shift) * joints.new_tensor(_FREE)[:, None]

    valid = torch.ones_like(joints[..., 0, 0], dtype=torch.bool)
    shape, pose = hand.fit(joints, valid)
    held = (moves @ pose.rotation).gather(1, frames.minimum(hold)[..., None, None].expand_as(moves))
    # The smoother that is pinned at the start, so that the future still joins the past.
    smoother = joints.new_tensor(smoothers(joints.shape[1], smoothing)[1])
    moves = (smoother @ (held @ pose.rotation.mT).flatten(2)).view_as(moves)
    moved = hand.fit(joints + moves, valid).pose
    return hand.joints(shape, replace(moved, rotation=pose.rotation, fingers=hand.limited(moved.fingers)))
