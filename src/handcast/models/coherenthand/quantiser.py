"""Residual vector quantisation, with codes that follow a moving average of what they are given."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, distributed, nn

from handcast.models.randomness import gumbel, integers, some_rows

DECAY, TEMPERATURE, DROPOUT = 0.99, 0.5, 0.2
# A code is dead once it is chosen this much less often than an even share.
DEAD = 0.05


class Quantised(NamedTuple):
    latents: Float[Tensor, "batch T width"]
    codes: Int[Tensor, "batch T levels"]
    commitment: Float[Tensor, ""]


class ResidualQuantiser(nn.Module):
    """Each level quantises what the levels before it left over."""

    vectors: Float[Tensor, "levels codes width"]
    # The moving average of each code's count. That of its sum is `vectors * usage`.
    usage: Float[Tensor, "levels codes"]

    def __init__(self, levels: int, codes: int, width: int) -> None:
        super().__init__()
        # Every code starts dead, so the first batch fills the codebook.
        self.register_buffer("vectors", torch.zeros(levels, codes, width))
        self.register_buffer("usage", torch.zeros(levels, codes))

    def lookup(self, codes: Int[Tensor, "*batch levels"]) -> Float[Tensor, "*batch width"]:
        return self.vectors[torch.arange(len(self.vectors), device=codes.device), codes].sum(-2)

    def expected(self, logits: Float[Tensor, "*batch levels codes"]) -> Float[Tensor, "*batch width"]:
        """The mean latent, over a distribution of each level's code."""
        return logits.softmax(-1).flatten(-2) @ self.vectors.flatten(0, 1)

    def forward(
        self, x: Float[Tensor, "batch T width"], known: Bool[Tensor, "batch T"], generator: torch.Generator
    ) -> Quantised:
        """In training, codes are drawn and not picked, later levels are dropped at times, and codes learn."""
        levels = len(self.vectors)
        x, kept = x.float(), x.new_full((len(x), 1, 1), levels)
        if self.training:
            kept = kept.where(~some_rows(DROPOUT, x, generator), 1 + integers(levels, kept.shape, generator))
        residual, latents, codes, commitment = x, torch.zeros_like(x), [], x.new_zeros(())
        for level in range(levels):
            with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
                vectors = self.vectors[level]
                scores = 2 * residual @ vectors.T - vectors.square().sum(-1)
                if self.training:
                    scores += TEMPERATURE * gumbel(scores.shape, generator)
                codes.append(scores.argmax(-1))
                chosen = vectors[codes[-1]]
                if self.training:
                    self._learn(level, residual[known], codes[-1][known], generator)
            residual = residual - chosen
            latents = latents + chosen * (level < kept)
            commitment = commitment + residual[known].square().mean() / levels
        return Quantised(x + (latents - x).detach(), torch.stack(codes, -1), commitment)

    def _learn(self, level: int, x: Tensor, codes: Tensor, generator: torch.Generator) -> None:
        vectors, usage = self.vectors[level], self.usage[level]
        counts = torch.bincount(codes, minlength=len(usage)).to(x)
        sums = torch.zeros_like(vectors).index_add_(0, codes, x)
        spares = x[integers(len(x), usage.shape, generator)]
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(counts)
            distributed.all_reduce(sums)
            distributed.broadcast(spares, 0)
        totals = torch.lerp(sums, vectors * usage[:, None], DECAY)
        usage.copy_(torch.lerp(counts, usage, DECAY))
        dead = (usage < DEAD * counts.mean()) | ~vectors.any(-1)
        vectors.copy_(spares.where(dead[:, None], totals / usage[:, None].clamp_min(1e-12)))
        # A revived code gets a fresh count, or it would be found dead again at once.
        usage[dead] = counts.mean() / 2


def perplexity(codes: Int[Tensor, "n levels"]) -> Float[Tensor, " levels"]:
    """The exponential of the entropy of code use: how many codes each level uses in effect."""
    shares = [torch.bincount(level) / len(level) for level in codes.T]
    return torch.stack([torch.special.entr(share).sum().exp() for share in shares])
