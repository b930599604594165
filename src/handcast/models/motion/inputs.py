"""An observation as tokens. An input that is missing becomes a learned token, so each is optional."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.hands.skeleton import KEY_JOINTS
from handcast.models.motion.batches import Observation, Sparse, Tracks, Views
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.layers import mlp
from handcast.models.motion.pointer import Pointer, Reading
from handcast.models.motion.trajectory import HAND, Anchor, hands_of, palms

# The left hand, the right hand, the camera, the point, the text, and two each for the image and the goal.
TOKENS = 9


class Tokens(NamedTuple):
    tokens: Float[Tensor, "batch 9 width"]
    # For the rows with an image.
    reading: Reading | None


class Extras(NamedTuple):
    """The optional inputs, with zeros in the rows that lack them."""

    text: Float[Tensor, "batch width"]
    pictures: Float[Tensor, "batch 4 width"]
    # The given point and a 1; or a guess of it and minus the trust in that.
    aim: Float[Tensor, "batch 4"]


class PatchReader(nn.Module):
    """Finds the object: several attention maps over the patches, steered by the text and the point.

    Each map returns what it saw and where. Training points the first map at the contact point.
    """

    def __init__(self, config: MotionConfig, maps: int = 4) -> None:
        super().__init__()
        width = config.width
        self.pooled = mlp(config.seen.image_width, width, width, config.dropout)
        self.patch = nn.Linear(config.seen.image_width, width)
        self.place = nn.Linear(4, width)
        self.steer = nn.Linear(width, 2 * width)
        self.logits = nn.Linear(width, maps)
        self.found = mlp(maps * (width + 2), width, width)

    def forward(self, views: Views, text: Tensor, point: Float[Tensor, "n 4"]) -> Reading:
        features, rays = views.features.values, views.rays
        features = nn.functional.rms_norm(features, features.shape[-1:])
        offsets = rays - (point[:, :2] / point[:, 2:3].clamp_min(0.05))[:, None]
        nearness = torch.exp(-offsets.square().sum(-1, keepdim=True) / rays.new_tensor([0.01, 0.1]))
        place = torch.cat([rays, 4 * nearness * point[:, None, 3:]], -1)
        scale, shift = self.steer(text)[:, None].chunk(2, -1)
        patches = nn.functional.gelu(self.patch(features[:, 1:]) * (1 + scale) + shift + self.place(place))
        logits = 4 * self.logits(patches).mT
        found = logits.softmax(-1) @ torch.cat([patches, 4 * rays], -1)
        return Reading(torch.stack([self.pooled(features[:, 0]), self.found(found.flatten(1))], 1), logits[:, 0])


class InputEncoder(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, seen, self.config = config.width, config.seen, config
        # Each frame gives the key joints' offsets and velocities, and a flag. Then the pose and the point.
        per_hand = config.history * (6 * len(KEY_JOINTS) + 1) + HAND + 4
        self.hand = nn.Sequential(mlp(per_hand, 4 * width, 2 * width, config.dropout), nn.GELU())
        self.sides = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(2))
        self.camera = mlp(config.history * 12, width, width, config.dropout) if seen.camera_motion else None
        self.point = mlp(4, width, width)
        self.text = mlp(seen.text_width, width, width, config.dropout) if seen.text_width else None
        self.picture = (Pointer if config.pointer else PatchReader)(config) if seen.image_width else None
        self.kinds = nn.Parameter(0.1 * torch.randn(TOKENS, width))

    def forward(self, observation: Observation, anchor: Anchor) -> Tokens:
        extras, reading = self.read(observation)
        return Tokens(self.tokens(observation.past, extras, anchor), reading)

    def read(self, observation: Observation) -> tuple[Extras, Reading | None]:
        point = _given_points(observation)
        blank = point.new_zeros(len(point), self.config.width)
        text = _or(observation.text, self.text, blank) if self.text else blank
        words = text
        if self.config.pointer:
            words = _or(
                observation.text, lambda raw: raw, blank.new_zeros(len(blank), max(1, self.config.seen.text_width))
            )
        pictures, readings, aim = list[Tensor](), list[Reading | None](), point
        for views in (observation.image, observation.goal):
            if self.picture and views:
                take = views.features.take
                readings.append(reading := self.picture(views, take(words), take(point)))
                pictures += views.features.spread(reading.tokens).unbind(1)
            else:
                readings.append(None)
                pictures += [blank, blank]
        if observation.image and readings[0] and readings[0].guess is not None:
            # A guess stands in for a point that is not given, and is marked by the sign of its last value.
            guess = observation.image.features.spread(readings[0].guess * point.new_tensor([1, 1, 1, -1]))
            aim = point.where(point[:, 3:] > 0, guess)
        return Extras(text, torch.stack(pictures, 1), aim), readings[0]

    def tokens(self, past: Tracks, extras: Extras, anchor: Anchor) -> Float[Tensor, "batch 9 width"]:
        # Inputs have fixed physical scales: a statistic from still cameras would blow up a moving one.
        text, pictures, aim = extras
        camera = torch.zeros_like(text)
        if self.camera:
            camera = self.camera(10 * (past.camera - torch.eye(4).to(aim))[..., :3, :].flatten(1))
        hands = self.hand(self._hand_features(past, anchor, aim))
        tokens = [side(hand) for side, hand in zip(self.sides, hands.unbind(1), strict=True)]
        point = self.point(torch.cat([4 * aim[:, :3] * aim[:, 3:].abs(), aim[:, 3:]], -1))
        return torch.cat([torch.stack([*tokens, camera, point, text], 1), pictures], 1) + self.kinds

    def _hand_features(self, past: Tracks, anchor: Anchor, point: Tensor) -> Tensor:
        seen = anchor.seen[..., None]
        joints, valid = past.joints[..., KEY_JOINTS, :].transpose(1, 2), past.valid.mT[..., None]
        pose = hands_of(anchor.state)
        offsets = (joints - pose[:, :, None, None, :3]).flatten(-2) * valid
        velocities = offsets.diff(dim=2, prepend=offsets[:, :, :1]) * (valid & valid.roll(1, 2))
        motion = torch.cat([10 * offsets, 100 * velocities], -1)
        motion = torch.asinh(3 * motion) / 2 if self.config.compress_motion else motion
        frames = torch.cat([motion, valid], -1).flatten(-2)
        position = 5 * (pose[..., :3] - pose.new_tensor([0, 0, 0.5]))
        fingers = pose[..., 9:] - pose.new_tensor([1, 0, 0, 0, 1, 0]).repeat(15)
        given = point[:, None, 3:].expand(-1, 2, -1)
        to_point = 10 * (point[:, None, :3] - palms(anchor.state)) * given.abs()
        return torch.cat([frames, position, 2 * pose[..., 3:9], fingers, to_point, given], -1) * seen


def _given_points(observation: Observation) -> Float[Tensor, "batch 4"]:
    """Each row's point and a 1, or zeros."""
    none = observation.past.camera.new_zeros(len(observation.past.camera), 4)
    return _or(observation.point, lambda point: nn.functional.pad(point, (0, 1), value=1), none)


def _or(sparse: Sparse | None, encode: Callable[[Tensor], Tensor], blank: Tensor) -> Tensor:
    return blank if sparse is None else sparse.spread(encode(sparse.values))
