"""CoherentHand: the indexer's latents, decoded by the flow DiT."""

from typing import ClassVar

from torch import Tensor

from handcast.models.batching import Track
from handcast.models.coherenthand.codebook import Codebook
from handcast.models.coherenthand.dit import FlowDiT
from handcast.models.coherenthand.indexer import Indexer
from handcast.models.coherenthand.losses import flow_losses
from handcast.models.decoders.base import Component, Decoder, Forecast
from handcast.models.decoders.latentact import LatentAct
from handcast.models.inputs.base import Encoding
from handcast.models.motion_base.hand_choice import sides_of
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.trajectory import Poses


class Flow(Decoder):
    components: ClassVar = LatentAct.components | {
        "flow": Component(FlowDiT, flow_losses, ("codebook", "indexer"), "indexer")
    }
    readers = ("indexer",)
    codebook: Codebook
    indexer: Indexer
    flow: FlowDiT

    def __call__(
        self, past: Track, anchor: Poses, encodings: dict[str, Encoding], hands: Tensor, noise: Noise, steps: int
    ) -> Forecast:
        context = self.indexer.context(past, anchor, encodings["indexer"])
        hands = self.indexer.choose_hands(context, hands, noise.hands)
        latents, active = self.indexer.latents(context, hands, noise, self.codebook.quantiser), sides_of(hands)
        conditions = self.flow.conditions(latents, anchor.state, active)
        motion, shape, features = self.flow.integrate(noise.flow, steps, conditions, plain=noise.sample == 0)
        return Forecast(self.space.decode(anchor, motion, shape, active), self.flow.heads.contacts(features))
