"""Which hands take part, as one of three classes."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

HAND_CHOICES = ("left", "right", "both")
# In place of a class: the model is to choose.
UNDECIDED = -1


def sides_of(hands: Int[Tensor, " batch"]) -> Bool[Tensor, "batch 2"]:
    return torch.stack([hands != 1, hands != 0], -1)


def choice_of(sides: Bool[Tensor, "batch 2"]) -> Int[Tensor, " batch"]:
    left, right = sides.long().unbind(-1)
    return left + 2 * right - 1


class HandChooser(nn.Module):
    """A network that settles which hands take part, from its tokens of the inputs."""

    which_hands: nn.Module

    def choose_hands(self, context: Tensor, hands: Int[Tensor, " batch"], noise: Tensor) -> Int[Tensor, " batch"]:
        """Only choices nearly as likely as the best are drawn, so no hand vanishes by chance."""
        logits = self._hand_logits(context)
        plausible = logits > logits.amax(-1, keepdim=True) - 1.5
        drawn = (logits + noise).where(plausible, -torch.inf).argmax(-1)
        return hands.where(hands != UNDECIDED, drawn)

    def hand_loss(self, context: Tensor, hands: Int[Tensor, " batch"]) -> Float[Tensor, ""]:
        return 0.2 * nn.functional.cross_entropy(self._hand_logits(context), hands)

    def _hand_logits(self, context: Tensor) -> Float[Tensor, "batch 3"]:
        return self.which_hands(context.mean(1)).float()
