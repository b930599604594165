"""Our world model for a CPU: HandWorld's three networks at a small size, in pixels, with a painter."""
