"""The codebook: a one-layer, one-head encoder and decoder around a residual quantiser."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.hands.registry import VERTEX_COUNTS
from handcast.models.motion.batches import Batch, Observation
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.guidance import Guidance
from handcast.models.motion.inputs import InputEncoder
from handcast.models.motion.layers import Decoded, Heads, decoder_layer, encoder_layer, frame_positions, mlp
from handcast.models.motion.quantiser import Quantised, ResidualQuantiser
from handcast.models.motion.trajectory import STATE, Anchor, Target


class Codebook(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, vertices = config.width, VERTEX_COUNTS[config.contact_mesh]
        self.embed_motion = mlp(STATE + 2, 2 * width, width)
        self.embed_contacts = nn.Linear(2 * vertices, width, bias=False) if config.seen.contacts else None
        self.positions = frame_positions(config)
        self.encoder = encoder_layer(config, heads=1)
        self.guidance = Guidance(config) if config.seen.vlm_width else None
        self.quantiser = ResidualQuantiser(config.levels, config.codes, width)
        self.inputs = InputEncoder(config)
        self.decoder = decoder_layer(config, heads=1)
        self.heads = Heads(config)

    def encode(self, batch: Batch, target: Target, generator: torch.Generator) -> Quantised:
        """The codes of a true future, one set a frame."""
        valid = batch.future.valid
        # Without the weights, 180 finger channels would drown the wrists' 6.
        x = self.embed_motion(torch.cat([4 * target.motion * target.weights.sqrt(), valid], -1))
        if self.embed_contacts and batch.contacts:
            contacts = batch.contacts.values * valid[batch.contacts.present][..., None]
            x = x + batch.contacts.spread(self.embed_contacts(contacts.flatten(-2).float()))
        # The positions are taken out again, so that codes are spent on motion and not on the frame's number.
        x = self.encoder(x + self.positions) - self.positions
        if self.guidance and batch.vlm:
            x = x + batch.vlm.spread(self.guidance(batch.vlm.values, (x + self.positions)[batch.vlm.present]))
        return self.quantiser(nn.functional.layer_norm(x, x.shape[-1:]), valid.any(-1), generator)

    def context(self, observation: Observation, anchor: Anchor) -> Tensor:
        return self.inputs(observation, anchor).tokens

    def decode(self, latents: Float[Tensor, "batch T width"], context: Tensor) -> Decoded:
        """With the indexer's codes, this is the LatentAct baseline. It knows the order of its codes."""
        return self.heads(self.decoder(latents + self.positions, context))
