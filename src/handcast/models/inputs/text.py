"""The sentence, as the frozen text encoder's vector."""

from handcast.models.inputs.base import Input, VectorEncoder, always

TEXT = Input("a sentence", VectorEncoder, outlasts=always)
