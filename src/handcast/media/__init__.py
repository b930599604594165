"""Pictures and video in and out, the rasteriser, and overlays."""
