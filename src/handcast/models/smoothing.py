"""A fixed linear smoother for decoded motion."""

import torch
from jaxtyping import Float
from torch import Tensor


def smoothers(frames: int, weight: float) -> Float[Tensor, "2 T T"]:
    """The maps y ↦ argmin |x − y|² + weight · |jerk of x|², with a free start and with x = 0 at frame 0."""
    identity = torch.eye(frames + 1, dtype=torch.float64)
    jerks = identity[1:, 1:].diff(n=3, dim=0), identity.diff(n=3, dim=0)[:, 1:]
    return torch.stack([torch.linalg.inv(identity[1:, 1:] + weight * j.T @ j) for j in jerks]).float()
