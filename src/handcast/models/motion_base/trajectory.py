"""The space that the model works in: each future frame as a normalised change from the last observed one.

A frame's state is 207 values. Each hand has its wrist's position (3) and rotation (6), and 15 finger
rotations (6 each); the camera has a position (3) and a rotation (6). A rotation is its first two columns.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from handcast.hands.model import HandPose
from handcast.hands.registry import hand_model
from handcast.models.batching import Track
from handcast.models.motion_base.config import MotionConfig

HAND, CAMERA = 99, 9
STATE = 2 * HAND + CAMERA
# Channels share a scale within a group, and each group counts as one value in a loss.
GROUPS = {
    "left position": 3,
    "left rotation": 6,
    "left fingers": 90,
    "right position": 3,
    "right rotation": 6,
    "right fingers": 90,
    "camera position": 3,
    "camera rotation": 6,
}
_SCALE_FLOOR = 1e-4


class Poses(NamedTuple):
    """Both hands and the camera, in one frame or in each of some."""

    state: Float[Tensor, "batch *T 207"]
    shape: Float[Tensor, "batch 2 values"]
    # The hands that were seen, or that take part.
    valid: Bool[Tensor, "batch 2"]


class Target(NamedTuple):
    """A true future, as it is and normalised. `motion` is zero wherever its weight is."""

    anchor: Poses
    poses: Poses
    motion: Float[Tensor, "batch T 207"]
    weights: Float[Tensor, "batch T 207"]
    shape: Float[Tensor, "batch 2 values"]


def pack(pose: HandPose, camera: Float[Tensor, "*batch 4 4"]) -> Float[Tensor, "*batch 207"]:
    hands = torch.cat([pose.position, _six(pose.rotation), _six(pose.fingers).flatten(-2)], -1)
    return torch.cat([hands.flatten(-2), camera[..., :3, 3], _six(camera[..., :3, :3])], -1)


def unpack(state: Float[Tensor, "*batch 207"]) -> tuple[HandPose, Float[Tensor, "*batch 4 4"]]:
    hands, camera = hands_of(state), state[..., -CAMERA:]
    rotations = rotation_from(hands[..., 3:].unflatten(-1, (16, 6)))
    pose = HandPose(hands[..., :3], rotations[..., 0, :, :], rotations[..., 1:, :, :])
    upper = torch.cat([rotation_from(camera[..., 3:]), camera[..., :3, None]], -1)
    return pose, torch.cat([upper, upper.new_tensor([[0, 0, 0, 1]]).expand_as(upper[..., :1, :])], -2)


def hands_of(state: Float[Tensor, "*batch 207"]) -> Float[Tensor, "*batch 2 99"]:
    return state[..., : 2 * HAND].unflatten(-1, (2, HAND))


def palms(state: Float[Tensor, "*batch 207"]) -> Float[Tensor, "*batch 2 3"]:
    """A point 10 cm from each wrist toward the fingers, which follows both its travel and its turn."""
    return hands_of(state)[..., :3] + 0.1 * hands_of(state)[..., 6:9]


def channels(hands: Bool[Tensor, "*batch 2"], camera: Tensor | bool = True) -> Bool[Tensor, "*batch 207"]:
    """Spread a flag for each hand, and flags for the camera's position and rotation, over their channels."""
    position, rotation = torch.as_tensor(camera, device=hands.device).expand_as(hands).unbind(-1)
    return torch.cat([hands.repeat_interleave(HAND, -1), torch.stack([position] * 3 + [rotation] * 6, -1)], -1)


class TrajectorySpace(nn.Module):
    """Converts between joints and normalised motion. Its buffers are the statistics of the training data."""

    mean_state: Float[Tensor, "207"]
    # For hands that were not seen and hands that were, frame by frame.
    spread: Float[Tensor, "2 T 207"]
    group: Tensor
    channel_weights: Float[Tensor, "207"]
    mean_shape: Float[Tensor, " values"]
    shape_spread: Float[Tensor, " values"]

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.hand, self._limited = hand_model(config.hand_model), config.limit_data
        rest = self.hand.fit(torch.zeros(1, 2, 21, 3), torch.zeros(1, 2, dtype=torch.bool)).pose
        self.register_buffer("mean_state", pack(rest, torch.eye(4)[None])[0])
        self.register_buffer("spread", torch.ones(2, config.horizon, STATE))
        self.register_buffer("mean_shape", self.hand.mean_shape.clone())
        self.register_buffer("shape_spread", torch.ones_like(self.mean_shape))
        sizes = torch.tensor(list(GROUPS.values()))
        self.register_buffer("group", torch.arange(len(sizes)).repeat_interleave(sizes), persistent=False)
        weights = torch.where((self.group == 0) | (self.group == 3), config.position_weight, 1) / sizes[self.group]
        self.register_buffer("channel_weights", weights, persistent=False)

    def anchor(self, past: Track) -> Poses:
        """Where a future starts: each hand as last seen or, if it was not, the mean hand of the training data."""
        states, shape, seen = self._fit(past)
        frames = torch.arange(states.shape[1], device=states.device)[:, None]
        last = (channels(past.valid) * frames).amax(1, keepdim=True)
        return Poses(states.gather(1, last)[:, 0].where(channels(seen), self.mean_state), shape, seen)

    @torch.no_grad()
    def target(self, past: Track, future: Track, camera_known: Bool[Tensor, "batch T 2"]) -> Target:
        with torch.autocast(past.joints.device.type, enabled=False):
            anchor, poses = self.anchor(past), self._fit(future)
        motion = (poses.state - anchor.state[:, None]) / self._spread(anchor).clamp_min(_SCALE_FLOOR)
        shape = (poses.shape - self.mean_shape) / self.shape_spread.clamp_min(_SCALE_FLOOR)
        # A channel that never moved in training is decoded as still, whatever the network says.
        known = channels(future.valid, camera_known) & (self._spread(anchor) > 0)
        return Target(anchor, poses, motion * known, known * self.channel_weights, shape)

    def decode(self, anchor: Poses, motion: Tensor, shape: Tensor, active: Bool[Tensor, "batch 2"]) -> Poses:
        """A hand that was seen keeps its shape, and one that takes no part holds still."""
        state = anchor.state[:, None] + motion * self._spread(anchor) * channels(active)[:, None]
        guessed = self.mean_shape + shape.clamp(-3, 3) * self.shape_spread
        return Poses(state, anchor.shape.where(anchor.valid[..., None], guessed), active)

    @torch.no_grad()
    def measure(self, past: Track, future: Track, camera_known: Bool[Tensor, "batch T 2"]) -> None:
        """Take the statistics from a large batch."""
        (state, shape, shown), known = self._fit(future), channels(future.valid, camera_known)
        # The rest pose counts as one frame, which settles a hand that the data never shows.
        self.mean_state.copy_(((state * known).sum((0, 1)) + self.mean_state) / (known.sum((0, 1)) + 1))
        anchor = self.anchor(past)
        squares, seen = (state - anchor.state[:, None]) ** 2, channels(anchor.valid)[:, None]
        same_group = (self.group[:, None] == self.group).float()
        for spread, rows in zip(self.spread, (known & ~seen, known & seen), strict=True):
            variance = (squares * rows).sum(0) @ same_group / (rows.sum(0).float() @ same_group).clamp_min(1)
            spread.copy_(variance.sqrt().cummax(0).values)
        self.spread[self.spread < _SCALE_FLOOR / 10] = 0
        shapes = shape[shown]
        self.mean_shape.copy_(shapes.mean(0))
        self.shape_spread.copy_(shapes.std(0, correction=0))

    def _fit(self, track: Track) -> Poses:
        shape, pose = self.hand.fit(track.joints, track.valid)
        pose = replace(pose, fingers=self.hand.limited(pose.fingers)) if self._limited else pose
        return Poses(pack(pose, track.camera), shape[:, 0], track.valid.any(1))

    def _spread(self, anchor: Poses) -> Float[Tensor, "batch T 207"]:
        return self.spread[1].where(channels(anchor.valid)[:, None], self.spread[0])


def _six(rotation: Float[Tensor, "*batch 3 3"]) -> Float[Tensor, "*batch 6"]:
    # Columns are picked and stacked, here and below, because ONNX Runtime transposes tiny matrices very slowly.
    return torch.cat([rotation[..., 0], rotation[..., 1]], -1)


def rotation_from(six: Float[Tensor, "*batch 6"]) -> Float[Tensor, "*batch 3 3"]:
    """By Gram-Schmidt. roma has it too, but takes over a second to import."""
    # The nudge gives zeros a rotation too.
    x, y = (six + six.new_tensor([1e-7, 0, 0, 0, 1e-7, 0])).split(3, -1)
    x = nn.functional.normalize(x, dim=-1)
    y = nn.functional.normalize(y - (x * y).sum(-1, keepdim=True) * x, dim=-1)
    return torch.stack([x, y, torch.linalg.cross(x, y)], -1)
