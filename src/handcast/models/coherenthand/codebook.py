"""The codebook: a one-layer, one-head encoder and decoder around a residual quantiser."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handcast.hands.registry import VERTEX_COUNTS
from handcast.models.batching import Track, is_present, where_present
from handcast.models.coherenthand.guidance import Guidance
from handcast.models.coherenthand.quantiser import Quantised, ResidualQuantiser
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.encoder import InputEncoder
from handcast.models.inputs.observation import Example
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.layers import Decoded, Heads, decoder_layer, encoder_layer, frame_positions, mlp
from handcast.models.motion_base.trajectory import STATE, Poses, Target


class Codebook(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, vertices = config.width, VERTEX_COUNTS[config.contact_mesh]
        self.embed_motion = mlp(STATE + 2, 2 * width, width)
        self.embed_contacts = nn.Linear(2 * vertices, width, bias=False) if config.data.contacts else None
        self.positions = frame_positions(config)
        self.encoder = encoder_layer(config, heads=1)
        self.guidance = Guidance(config) if config.data.vlm_width else None
        self.quantiser = ResidualQuantiser(config.levels, config.codes, width)
        self.inputs = InputEncoder(config)
        self.decoder = decoder_layer(config, heads=1)
        self.heads = Heads(config)

    def encode(self, batch: Example, target: Target, generator: torch.Generator) -> Quantised:
        """The codes of a true future, one set a frame."""
        valid = batch.future.valid
        # Without the weights, 180 finger channels would drown the wrists' 6.
        x = self.embed_motion(torch.cat([4 * target.motion * target.weights.sqrt(), valid], -1))
        if self.embed_contacts and batch.contacts is not None:
            x = x + self.embed_contacts((batch.contacts * valid[..., None]).flatten(-2).float())
        # The positions are taken out again, so that codes are spent on motion and not on the frame's number.
        x = self.encoder(x + self.positions) - self.positions
        if self.guidance and batch.vlm is not None and (guided := is_present(batch.vlm)).any():
            x = x + where_present(guided, self.guidance, batch.vlm, x + self.positions)
        return self.quantiser(nn.functional.layer_norm(x, x.shape[-1:]), valid.any(-1), generator)

    def decode(
        self, latents: Float[Tensor, "batch T width"], past: Track, anchor: Poses, encoding: Encoding
    ) -> Decoded:
        """It sees the inputs too, and knows the order of its codes."""
        return self.heads(self.decoder(latents + self.positions, self.inputs(past, anchor, encoding)))
