"""Keeps a decoded hand to what a hand can do."""

import torch
from jaxtyping import Float
from torch import Tensor

from handcast.hands.model import HandModel, HandPose
from handcast.models.motion_base.trajectory import hands_of, rotation_from


def limited(hand: HandModel, pose: HandPose, state: Float[Tensor, "batch T 207"]) -> HandPose:
    """The pose of a state, with its fingers within their limits and wrists that do not flip."""
    return HandPose(pose.position, steady_wrists(state), hand.limited(pose.fingers))


def steady_wrists(state: Float[Tensor, "batch T 207"]) -> Float[Tensor, "batch T 2 3 3"]:
    """The wrists' rotations, as turns away from their mean.

    An unsure network shrinks its two columns toward zero, where `unpack` would flip the hand over from one frame to
    the next. Here that only makes the turn smaller. A true rotation within 135° of the mean is kept exactly.
    """
    six = hands_of(state)[..., 3:9]
    mean, (x, y) = rotation_from(six.mean(1, keepdim=True)), six.chunk(2, -1)
    turn = torch.stack([x, y, torch.linalg.cross(x, y)], -1) @ mean.mT
    identity = torch.eye(3, device=state.device)
    # Its quaternion, up to scale, and Cayley's formula.
    real, skew = (1 + (turn * identity).sum((-2, -1), keepdim=True)).clamp_min(0.5), turn - turn.mT
    size = real**2 + skew.square().sum((-2, -1), keepdim=True) / 2
    return (identity + 2 / size * (real * skew + skew @ skew)) @ mean
