"""What the two world models share: Wan's blocks, the condition network, clips and the sampler."""
