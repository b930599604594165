"""Alternatives to a best guess: which one a sample takes, and how they are trained."""

from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from handcast.models.motion_base.noise import Noise

# Alternatives that are not the nearest still get this much of the loss, so that none strays for good.
_RELAXATION = 0.02


def chosen_plans(logits: Float[Tensor, "rows plans"], noise: Noise) -> Int[Tensor, " rows"]:
    """Sample 0 takes the best guess, which is plan 0. The next take each other, likeliest first, and the rest draw."""
    count = logits.shape[-1]
    in_order = F.pad(logits.topk(count).indices + 1, (1, 0))
    ranked = in_order.gather(1, noise.sample.clamp_max(count)[:, None])[:, 0]
    return ranked.where(noise.sample <= count, (logits + noise.plans).argmax(-1) + 1)


def plan_losses(
    errors: Float[Tensor, "batch 1+plans"], logits: Float[Tensor, "batch plans"]
) -> tuple[Float[Tensor, " batch"], Float[Tensor, " batch"]]:
    """The error of the nearest plan, and the cross-entropy of the guess which that is.

    The best guess competes too, so the alternatives are not spent on what it covers.
    """
    nearest = errors.amin(-1) + _RELAXATION * errors[:, 1:].mean(-1)
    return nearest, F.cross_entropy(logits, errors[:, 1:].argmin(-1), reduction="none")
