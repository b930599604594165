"""What every part of a motion model shares: its config, the trajectory space, layers and noise."""
