"""Seeing what a data set holds, and making a better one from it."""

from handcast.curation.curating import curate
from handcast.curation.cutting import cut, trimmed
from handcast.curation.inspecting import inspect

__all__ = ["curate", "cut", "inspect", "trimmed"]
