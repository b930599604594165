"""The indexer: from the inputs to a distribution over the codes of the future.

Codes that are drawn one frame at a time do not agree on where the hand is going. So they are taken in order: first the
key code, which is the top level's in one late frame, and then all the others given that,

    p(codes | inputs) = p(key | inputs) · Π p(code | inputs, key).

Those others are drawn softly: the decoder gets the mean latent under logits with Gumbel noise. Sample 0 has neither
key nor noise, and so gets the mean over all futures.
"""

from abc import ABC, abstractmethod

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from handcast.models.batching import Track
from handcast.models.coherenthand.quantiser import ResidualQuantiser
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.encoder import InputEncoder
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import HAND_CHOICES, HandChooser
from handcast.models.motion_base.layers import decoder_layer, encoder_layer, frame_positions, mlp
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.trajectory import Poses

NO_KEY = -1
# So many samples after the first take keys that cover the likely futures. Later ones draw theirs.
_COVERING = 4


class IndexerBase(HandChooser, ABC):
    """Encodes the inputs, and settles which hands take part. A transformer decoder then answers its queries."""

    def __init__(self, config: MotionConfig, queries: int) -> None:
        super().__init__()
        width, self.config = config.width, config
        self.inputs = InputEncoder(config)
        layers = [encoder_layer(config, config.heads) for _ in range(config.context_layers)]
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(width))
        self.which_hands = mlp(width, width, len(HAND_CHOICES))
        self.embed_hands = nn.Embedding(len(HAND_CHOICES), width)
        self.queries = frame_positions(config, queries)
        self.decoder = decoder_layer(config, heads=1)
        self.code_logits = nn.Sequential(nn.LayerNorm(width), mlp(width, width, config.levels * config.codes))

    def context(self, past: Track, anchor: Poses, encoding: Encoding) -> Float[Tensor, "batch tokens width"]:
        return self.encoder(self.inputs(past, anchor, encoding))

    @abstractmethod
    def latents(
        self, context: Tensor, hands: Tensor, noise: Noise, quantiser: ResidualQuantiser
    ) -> Float[Tensor, "batch T width"]:
        """Those of one sample."""

    def _logits(self, queries: Tensor, context: Tensor) -> Float[Tensor, "batch queries levels codes"]:
        return self.code_logits(self.decoder(queries, context)).float().unflatten(-1, (self.config.levels, -1))


class Indexer(IndexerBase):
    """It has a query for every few frames, and the logits of the frames between are interpolated."""

    between: Float[Tensor, "T queries"]

    def __init__(self, config: MotionConfig) -> None:
        queries, width = max(2, config.horizon // 3), config.width
        super().__init__(config, queries)
        # Any wider, and these two would outweigh the rest of the indexer.
        hidden = min(config.feedforward, 512)
        self.key_frame = 3 * config.horizon // 4
        self.key_logits = mlp(3 * width, hidden, config.codes, config.dropout)
        self.embed_key = nn.Linear(width, width)
        self.embed_summary = mlp(3 * width, hidden, queries * width, config.dropout)
        between = F.interpolate(torch.eye(queries)[None], config.horizon, mode="linear", align_corners=True)[0].T
        self.register_buffer("between", between.contiguous(), persistent=False)

    def keys(self, context: Tensor, hands: Tensor) -> Float[Tensor, "batch codes"]:
        """Logits of the key code."""
        return self.key_logits(_summary(context, self.embed_hands(hands))).float()

    def codes(
        self, context: Tensor, hands: Tensor, key: Int[Tensor, " batch"], quantiser: ResidualQuantiser
    ) -> Float[Tensor, "batch T levels codes"]:
        """Logits of every code, given a key or `NO_KEY`."""
        given = self.embed_key(quantiser.vectors[0, key.clamp_min(0)]) * (key != NO_KEY)[:, None]
        summary = self.embed_summary(_summary(context, self.embed_hands(hands) + given))
        logits = self._logits(self.queries + summary.unflatten(-1, self.queries.shape) + given[:, None], context)
        return (self.between @ logits.flatten(2)).float().unflatten(-1, logits.shape[2:])

    def latents(self, context: Tensor, hands: Tensor, noise: Noise, quantiser: ResidualQuantiser) -> Tensor:
        logits = self.keys(context, hands)
        covering = F.pad(covering_keys(logits.softmax(-1), quantiser.vectors[0]), (1, 0), value=NO_KEY)
        in_turn = covering.gather(1, noise.sample.clamp_max(_COVERING)[:, None])[:, 0]
        drawn = (logits + noise.codes[:, self.key_frame, 0]).argmax(-1)
        key = in_turn.where(noise.sample <= _COVERING, drawn)
        return quantiser.expected(self.codes(context, hands, key, quantiser) + noise.codes)


def covering_keys(
    chances: Float[Tensor, "batch codes"], vectors: Float[Tensor, "codes width"]
) -> Int[Tensor, "batch 4"]:
    """Each in turn most lowers the expected distance from the true code to the nearest choice, after the mean."""

    def distances(points: Tensor) -> Tensor:
        squares = points.square().sum(-1, keepdim=True) - 2 * points @ vectors.T + vectors.square().sum(-1)
        return squares.clamp_min(0).sqrt()

    apart, nearest, keys = distances(vectors), distances(chances @ vectors), []
    for _ in range(_COVERING):
        keys.append((torch.minimum(apart, nearest[:, None]) @ chances[..., None])[..., 0].argmin(-1))
        nearest = torch.minimum(nearest, apart[keys[-1]])
    return torch.stack(keys, 1)


def _summary(context: Tensor, choices: Float[Tensor, "batch width"]) -> Float[Tensor, "batch 3*width"]:
    """The two hands' tokens, and what has been settled."""
    return torch.cat([context[:, 0], context[:, 1], choices], -1)
