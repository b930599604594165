"""The published architecture at a size that a CPU can train: its network, stages and sampler, with small encoders."""
