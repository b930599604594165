"""The models, the frozen encoders that feed them, and their checkpoints."""

from handcast.models.loading import load

__all__ = ["load"]
