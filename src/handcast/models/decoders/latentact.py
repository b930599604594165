"""LatentAct (Prakash et al., 2025): the indexer's latents, decoded by the codebook's own decoder."""

from typing import ClassVar

from torch import Tensor

from handcast.models.batching import Track
from handcast.models.coherenthand.codebook import Codebook
from handcast.models.coherenthand.indexer import Indexer
from handcast.models.coherenthand.losses import indexer_losses
from handcast.models.decoders.base import CODEBOOK, Component, Decoder, Forecast
from handcast.models.inputs.base import Encoding
from handcast.models.motion_base.hand_choice import sides_of
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.trajectory import Poses


class LatentAct(Decoder):
    components: ClassVar = {
        "codebook": CODEBOOK,
        "indexer": Component(Indexer, indexer_losses, ("codebook",), "indexer"),
    }
    readers = "indexer", "codebook"
    default_steps = None
    codebook: Codebook
    indexer: Indexer

    def __call__(
        self, past: Track, anchor: Poses, encodings: dict[str, Encoding], hands: Tensor, noise: Noise, steps: int
    ) -> Forecast:
        context = self.indexer.context(past, anchor, encodings["indexer"])
        hands = self.indexer.choose_hands(context, hands, noise.hands)
        latents = self.indexer.latents(context, hands, noise, self.codebook.quantiser)
        motion, shape, features = self.codebook.decode(latents, past, anchor, encodings["codebook"])
        return Forecast(
            self.space.decode(anchor, motion, shape, sides_of(hands)), self.codebook.heads.contacts(features)
        )
