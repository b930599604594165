"""The world model: a video DiT and an action DiT, steered by one condition network (HandWorld)."""
