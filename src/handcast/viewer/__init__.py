"""The 3D viewer and playground, in a browser on this machine."""

from handcast.viewer.server import Viewer

__all__ = ["Viewer"]
