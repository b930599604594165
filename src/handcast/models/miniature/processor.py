"""The miniature's inputs: those of the other small models, with the pictures compressed."""

from handcast.models.compact.processor import SmallProcessor
from handcast.models.miniature.codec import compressed, expanded
from handcast.models.world_base.clips import Latents, Pictures


class MiniatureProcessor(SmallProcessor):
    def encode(self, pictures: Pictures) -> Latents:
        return compressed(super().encode(pictures), self.config.latent_channels)

    def decode(self, latents: Latents) -> Pictures:
        return super().decode(expanded(latents.float().cpu()))
