"""HandWorld as its authors released it: a video DiT and an action DiT, steered by one condition network."""
