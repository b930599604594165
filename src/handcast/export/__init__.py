"""Episodes and predictions, written out for other tools and for people."""

from handcast.export.overlay import write_overlay

__all__ = ["write_overlay"]
