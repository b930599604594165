"""The motion model, put together from a decoder's stages: the network, its sampler, and what users call."""
