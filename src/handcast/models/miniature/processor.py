"""The miniature's inputs: those of the other small models, with the pictures compressed and the actions as changes."""

from jaxtyping import Bool
from numpy import ndarray

from handcast.models.batching import Track
from handcast.models.compact.processor import RelativeLayout, SmallProcessor
from handcast.models.miniature.codec import compressed, expanded
from handcast.models.world_base.actions import Actions, Layout
from handcast.models.world_base.clips import Latents, Pictures

_GAIN = 2


class ChangeLayout(RelativeLayout):
    """Frame 0 holds the last observed action, and every other frame its change from that.

    Otherwise a small network spends its training on learning to copy that action.
    """

    def __init__(self, past: Track, up: ndarray | None) -> None:
        super().__init__(past.camera[-1], up)
        self._last = super().encode(past)[-1]

    def encode(self, track: Track) -> Actions:
        changes = _GAIN * (super().encode(track) - self._last)
        changes[0] = self._last
        return changes

    def decode(self, actions: Actions, valid: Bool[ndarray, "T 2"]) -> Track:
        """Frame 0 is observed, and does not come back."""
        return super().decode(self._last + actions / _GAIN, valid)


class MiniatureProcessor(SmallProcessor):
    def layout(self, past: Track, up: ndarray | None) -> Layout:
        return ChangeLayout(past, up)

    def encode(self, pictures: Pictures) -> Latents:
        return compressed(super().encode(pictures), self.config.latent_channels)

    def decode(self, latents: Latents) -> Pictures:
        return super().decode(expanded(latents.float().cpu()))
