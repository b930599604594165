"""An observation as tokens. An input that is missing leaves its tokens at their learned values.

The scales of the hands and the camera are physical and fixed: statistics of still cameras would blow up a moving one.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.hands.skeleton import KEY_JOINTS
from handcast.models.batching import Track
from handcast.models.inputs import INPUTS
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.observation import Observation
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import mlp
from handcast.models.motion_base.trajectory import HAND, Poses, hands_of, palms


class InputReader(nn.Module):
    """`read` runs once an observation, on whatever it has. What follows it has fixed shapes, for a graph."""

    def add_encoders(self, config: MotionConfig) -> None:
        """A subclass says when, since a run's optimiser state goes by the order of its parameters."""
        data, self._width = config.data, config.width
        encoders = {name: encoder for name in data.inputs if (encoder := INPUTS[name].encoder)}
        self._counts = {name: encoder.token_count for name, encoder in encoders.items()}
        self.optional = nn.ModuleDict({name: own(name, config) for name, own in encoders.items() if data.width(name)})

    def read(self, observation: Observation) -> Encoding:
        camera = observation.past.camera
        blanks = {name: camera.new_zeros(len(camera), count, self._width) for name, count in self._counts.items()}
        nowhere = camera.new_zeros(len(camera), 4)
        encoding = Encoding(blanks, observation.inputs.get("point", nowhere), nowhere)
        for encoder in self.optional.values():
            encoding = encoder(observation.inputs, encoding)
        return encoding


class InputEncoder(InputReader):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width = config.width
        self.hands = HandEncoder(config)
        self.camera = mlp(config.history * 12, width, width, config.dropout) if config.data.camera_motion else None
        self.point = mlp(4, width, width)
        self.add_encoders(config)
        self.kinds = nn.Parameter(0.1 * torch.randn(4 + sum(self._counts.values()), width))

    def forward(self, past: Track, anchor: Poses, encoding: Encoding) -> Float[Tensor, "batch tokens width"]:
        """The left hand's token, the right's, the camera's, the point's, and then the other inputs'."""
        point = encoding.best_point()
        place = self.point(torch.cat([4 * point[:, :3] * point[:, 3:].abs(), point[:, 3:]], -1))
        camera = self.camera(_camera_features(past)) if self.camera else torch.zeros_like(place)
        tokens = [self.hands(past, anchor, point), torch.stack([camera, place], 1), *encoding.tokens.values()]
        return torch.cat(tokens, 1) + self.kinds


class HandEncoder(nn.Module):
    """A token for each hand's observed frames."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, self.config = config.width, config
        # Each frame gives the key joints' offsets and velocities, and a flag. Then the pose and the way to the point.
        features = config.history * (6 * len(KEY_JOINTS) + 1) + HAND + 4
        self.shared = nn.Sequential(mlp(features, 4 * width, 2 * width, config.dropout), nn.GELU())
        self.sides = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(2))

    def forward(self, past: Track, anchor: Poses, point: Float[Tensor, "batch 4"]) -> Float[Tensor, "batch 2 width"]:
        joints, valid = past.joints[..., KEY_JOINTS, :].transpose(1, 2), past.valid.mT[..., None]
        pose = hands_of(anchor.state)
        offsets = (joints - pose[:, :, None, None, :3]).flatten(-2) * valid
        velocities = offsets.diff(dim=2, prepend=offsets[:, :, :1]) * (valid & valid.roll(1, 2))
        if self.config.relative_history:
            last_seen = (valid * torch.arange(valid.shape[2], device=valid.device)[:, None]).amax(2, keepdim=True)
            now = offsets.gather(2, last_seen.expand_as(offsets[:, :, -1:]))
            offsets = torch.cat([2 * (offsets - now)[:, :, :-1] * valid[:, :, :-1], now], 2)
        motion = torch.cat([10 * offsets, 100 * velocities], -1)
        motion = torch.asinh(3 * motion) / 2 if self.config.compress_motion else motion
        frames = torch.cat([motion, valid], -1).flatten(-2)

        position = 5 * (pose[..., :3] - pose.new_tensor([0, 0, 0.5]))
        fingers = pose[..., 9:] - pose.new_tensor([1, 0, 0, 0, 1, 0]).repeat(15)
        trust = point[:, None, 3:].expand(-1, 2, -1)
        to_point = 10 * (point[:, None, :3] - palms(anchor.state)) * trust.abs()
        features = torch.cat([frames, position, 2 * pose[..., 3:9], fingers, to_point, trust], -1)
        hands = self.shared(features * anchor.valid[..., None]).unbind(1)
        return torch.stack([side(hand) for side, hand in zip(self.sides, hands, strict=True)], 1)


def _camera_features(past: Track) -> Float[Tensor, "batch history*12"]:
    return 10 * (past.camera - torch.eye(4, device=past.camera.device))[..., :3, :].flatten(1)
