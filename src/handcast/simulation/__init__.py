"""A procedural first-person tabletop, with exact hands, camera and contacts."""

from handcast.simulation.episodes import simulate

__all__ = ["simulate"]
