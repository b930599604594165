"""The last observed picture, `image`, and that of the last future frame, `goal`. One reader serves both.

Each is the frozen encoder's pooled vector and then its patches, row by row. `image_rays` and `goal_rays` hold the
direction (x/z, y/z) of each patch's centre.
"""

from math import isqrt

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional as F

from handcast.geometry import resize_intrinsics, unproject
from handcast.geometry.cameras import Intrinsics, Size, known_or_guessed
from handcast.models.batching import is_present, masked_mean, where_present
from handcast.models.inputs.base import Encoder, Encoding, Input
from handcast.models.inputs.pointer import Pointer, Reading, direction_of, patches_from
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import mlp


def picture_inputs(
    name: str, features: Float[ndarray, "tokens width"], K: Intrinsics | None, size: Size, config: MotionConfig
) -> dict[str, ndarray]:
    """An observation's arrays for a picture, from its features and its camera."""
    if config.image_reader == "pooled":
        return {name: features[:1]}
    side, K = isqrt(len(features) - 1), known_or_guessed(K, size)
    centres = np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1).reshape(-1, 2)
    rays = unproject(resize_intrinsics(K, size, (side, side)), centres)
    return {name: features, f"{name}_rays": rays[:, :2] / rays[:, 2:].clip(0.1)}


def stored_inputs(name: str, vector: Float[ndarray, " width"], config: MotionConfig) -> dict[str, ndarray]:
    """For features that came without patches: the same in each quarter of the picture."""
    return picture_inputs(name, np.tile(vector, (5, 1)), None, (2, 2), config)


class PooledReader(nn.Module):
    """As published: the pooled vector alone."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.pooled = mlp(config.data.width("image"), config.width, 2 * config.width, config.dropout)

    def forward(self, features: Tensor, *_: Tensor) -> Reading:
        tokens = self.pooled(F.rms_norm(features[:, 0], features.shape[-1:]))
        return tokens.unflatten(-1, (2, -1)), None, None


class PatchReader(nn.Module):
    """Several attention maps over the patches, steered by the text and the point.

    Each map returns what it saw and where. Training points the first map at the contact point.
    """

    def __init__(self, config: MotionConfig, maps: int = 4) -> None:
        super().__init__()
        width, features = config.width, config.data.width("image")
        self.pooled = mlp(features, width, width, config.dropout)
        self.patch = nn.Linear(features, width)
        self.place = nn.Linear(4, width)
        self.steer = nn.Linear(width, 2 * width)
        self.logits = nn.Linear(width, maps)
        self.found = mlp(maps * (width + 2), width, width)

    def forward(self, features: Tensor, rays: Tensor, text: Tensor, point: Float[Tensor, "n 4"]) -> Reading:
        features = F.rms_norm(features, features.shape[-1:])
        squares = (rays - direction_of(point)).square().sum(-1, keepdim=True)
        nearness = torch.exp(-squares / rays.new_tensor([0.01, 0.1])) * point[:, None, 3:]
        place = self.place(torch.cat([rays, 4 * nearness], -1))
        scale, shift = self.steer(text)[:, None].chunk(2, -1)
        patches = F.gelu(self.patch(features[:, 1:]) * (1 + scale) + shift + place)
        logits = 4 * self.logits(patches).mT
        found = logits.softmax(-1) @ torch.cat([patches, 4 * rays], -1)
        return torch.stack([self.pooled(features[:, 0]), self.found(found.flatten(1))], 1), logits[:, 0], None


class PictureEncoder(Encoder):
    token_count = 4

    def __init__(self, name: str, config: MotionConfig) -> None:
        super().__init__(name, config)
        self.reader = {"pooled": PooledReader, "patches": PatchReader, "pointer": Pointer}[config.image_reader](config)

    def forward(self, inputs: dict[str, Tensor], encoding: Encoding) -> Encoding:
        text = encoding.tokens["text"][:, 0]
        if isinstance(self.reader, Pointer):  # It matches the sentence's own vector.
            words = self.reader.words
            text = inputs["text"].float() if words and "text" in inputs else text.new_zeros(len(text), words or 1)

        def read(name: str) -> Reading:
            if (features := inputs.get(name)) is None:
                return encoding.tokens[self.name][:, :2], None, None
            rays = [inputs[key] for key in [f"{name}_rays"] if key in inputs]
            return where_present(is_present(features), self._read, features, *rays, text, encoding.point)

        (image, logits, guess), (goal, _, _) = read("image"), read("goal")
        tokens = encoding.tokens | {self.name: torch.cat([image, goal], 1)}
        return Encoding(tokens, encoding.point, encoding.guessed_point if guess is None else guess, logits)

    def _read(self, features: Tensor, *others: Tensor) -> Reading:
        return self.reader(features.float(), *others)


def location_losses(inputs: dict[str, Tensor], encoding: Encoding, true_point: Tensor | None) -> dict[str, Tensor]:
    """For pictures that show the contact point: cross-entropy against a blob around it, and the guess's distance."""
    if (logits := encoding.patch_logits) is None or true_point is None:
        return {}
    squares = patches_from(inputs["image_rays"], direction_of(true_point))
    in_view = is_present(inputs["image"]) & (true_point[:, 2] > 0) & (squares.amin(-1) < 1)
    place = F.cross_entropy(logits.float(), (-2 * squares).softmax(-1), reduction="none")
    # Where it points at the wrong thing, its guess has nothing to learn.
    found = squares.gather(1, logits.argmax(-1, keepdim=True))[:, 0] < 2.5
    return {"location": 0.2 * masked_mean(place, in_view), "guess": guess_loss(encoding, true_point, in_view & found)}


def guess_loss(encoding: Encoding, true_point: Float[Tensor, "batch 4"], rows: Tensor) -> Tensor:
    guess = encoding.guessed_point
    return 3 * masked_mean((guess - true_point)[:, :3].norm(dim=-1), rows & is_present(guess) & is_present(true_point))


IMAGE = Input("a picture", PictureEncoder)
