"""An observation as tokens. An input that is missing leaves its tokens at their learned values."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.models.batching import Track
from handcast.models.inputs import INPUTS
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.history import HandEncoder, camera_features
from handcast.models.inputs.observation import Observation
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import mlp
from handcast.models.motion_base.trajectory import Poses


class InputEncoder(nn.Module):
    """In two steps. `read` runs once an observation, on whatever it has; `forward` has fixed shapes, for a graph."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, data = config.width, config.data
        self.hands = HandEncoder(config)
        self.camera = mlp(config.history * 12, width, width, config.dropout) if data.camera_motion else None
        self.point = mlp(4, width, width)
        encoders = {name: encoder for name in data.inputs if (encoder := INPUTS[name].encoder)}
        self._counts = {name: encoder.token_count for name, encoder in encoders.items()}
        self.optional = nn.ModuleDict({name: own(name, config) for name, own in encoders.items() if data.width(name)})
        self.kinds = nn.Parameter(0.1 * torch.randn(4 + sum(self._counts.values()), width))

    def read(self, observation: Observation) -> Encoding:
        camera, width = observation.past.camera, self.kinds.shape[1]
        blanks = {name: camera.new_zeros(len(camera), count, width) for name, count in self._counts.items()}
        nowhere = camera.new_zeros(len(camera), 4)
        encoding = Encoding(blanks, observation.inputs.get("point", nowhere), nowhere)
        for encoder in self.optional.values():
            encoding = encoder(observation.inputs, encoding)
        return encoding

    def forward(self, past: Track, anchor: Poses, encoding: Encoding) -> Float[Tensor, "batch tokens width"]:
        """The left hand's token, the right's, the camera's, the point's, and then the other inputs'."""
        point = encoding.best_point()
        place = self.point(torch.cat([4 * point[:, :3] * point[:, 3:].abs(), point[:, 3:]], -1))
        camera = self.camera(camera_features(past)) if self.camera else torch.zeros_like(place)
        tokens = [self.hands(past, anchor, point), torch.stack([camera, place], 1), *encoding.tokens.values()]
        return torch.cat(tokens, 1) + self.kinds
