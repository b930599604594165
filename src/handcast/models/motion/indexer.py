"""The indexer: from the inputs to the codes of the future.

Codes drawn one frame at a time do not agree on where the hand is going. So the indexer first settles which
hands take part and proposes a few plans, each a path for the palms, and predicts codes for one plan. Plan 0
is the best single guess; the others divide the possible futures between them.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from handcast.models.motion.batches import HAND_CHOICES, Observation, Tracks
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.inputs import Extras, InputEncoder, Tokens
from handcast.models.motion.layers import decoder_layer, encoder_layer, frame_positions, mlp
from handcast.models.motion.trajectory import Anchor

# A path is a straight line between this many knots.
_KNOTS = 7


class Plans(NamedTuple):
    # The palms' offsets from the anchor, in metres.
    paths: Float[Tensor, "batch plans+1 T 2 3"]
    # How likely each plan after the first is to be the nearest.
    logits: Float[Tensor, "batch plans"]


class Indexer(nn.Module):
    choices: Tensor

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, self.config = config.width, config
        self.inputs = InputEncoder(config)
        layers = [encoder_layer(config, config.heads) for _ in range(config.context_layers)]
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(width))
        self.which_hands = mlp(width, width, len(HAND_CHOICES))
        self.embed_hands = nn.Embedding(len(HAND_CHOICES), width)
        self.paths = mlp(2 * width, config.feedforward, (config.plans + 1) * _KNOTS * 3, config.dropout)
        self.plan_logits = mlp(width, width, config.plans)
        self.embed_plan = nn.Linear(6, width)
        self.queries = frame_positions(config)
        self.decoder = decoder_layer(config, heads=1)
        self.code_logits = nn.Sequential(nn.LayerNorm(width), mlp(width, width, config.levels * config.codes))
        self.register_buffer("choices", torch.tensor(list(HAND_CHOICES.values())), persistent=False)

    def context(self, observation: Observation, anchor: Anchor) -> Tokens:
        extras, reading = self.inputs.read(observation)
        return Tokens(self.encode(observation.past, extras, anchor), reading)

    def encode(self, past: Tracks, extras: Extras, anchor: Anchor) -> Float[Tensor, "batch 9 width"]:
        """The context, from inputs that have been read already."""
        return self.encoder(self.inputs.tokens(past, extras, anchor))

    def hand_logits(self, context: Tensor) -> Float[Tensor, "batch 3"]:
        """Over `HAND_CHOICES`."""
        return self.which_hands(context.mean(1)).float()

    def plans(self, context: Tensor, hands: Int[Tensor, " batch"]) -> Plans:
        summary = context.mean(1) + self.embed_hands(hands)
        knots = self.paths(torch.cat([context[:, :2], summary[:, None].expand(-1, 2, -1)], -1)).float()
        knots = knots.unflatten(-1, (-1, _KNOTS))
        paths = nn.functional.interpolate(knots.flatten(1, 2), self.config.horizon, mode="linear", align_corners=True)
        paths = 0.1 * paths.unflatten(1, (2, -1, 3)).permute(0, 2, 4, 1, 3)
        # The alternatives are offsets from the best guess, so they need only learn how they differ.
        paths = torch.cat([paths[:, :1], paths[:, :1].detach() + paths[:, 1:]], 1)
        return Plans(paths * self.choices[hands][:, None, None, :, None], self.plan_logits(summary).float())

    def codes(
        self, context: Tensor, hands: Int[Tensor, " batch"], path: Float[Tensor, "batch T 2 3"]
    ) -> Float[Tensor, "batch T levels codes"]:
        queries = self.queries + self.embed_plan(10 * path.flatten(-2)) + self.embed_hands(hands)[:, None]
        logits = self.code_logits(self.decoder(queries, context)).float()
        return logits.unflatten(-1, (self.config.levels, self.config.codes))
