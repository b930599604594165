"""The sentence, as the frozen text encoder's vector."""

from handcast.models.inputs.base import Input, VectorEncoder

TEXT = Input("a sentence", VectorEncoder, outlasts=lambda vector, frames: True)
