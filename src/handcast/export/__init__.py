"""Episodes, predictions and models, written out for other tools and for people."""

from handcast.export.formats import export_to
from handcast.export.overlay import write_overlay

__all__ = ["export_to", "write_overlay"]
