"""LatentActDiff, the comparator of CoherentHand's Table 1: MDM's diffusion over the codebook's latents.

It takes the indexer's place, and the codebook's own decoder follows it. With ᾱ on a cosine schedule,

    x_n = √ᾱ_n · latents + √(1 − ᾱ_n) · noise,    n = 1 … 1000,

and a transformer estimates the clean latents from x_n (Tevet et al., 2022; Nichol and Dhariwal, 2021).
"""

from itertools import pairwise

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from handcast.models.motion.batches import HAND_CHOICES
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.inputs import InputEncoder
from handcast.models.motion.layers import encoder_layer, frame_positions, mlp, sinusoids

NOISE_LEVELS = 1000
_TIME_FEATURES = 64


def signal_share(level: Tensor) -> Tensor:
    """ᾱ: 1 at level 0, and 0 at the last."""
    cosines = torch.cos((torch.stack([level, 0 * level]) / NOISE_LEVELS + 0.008) / 1.008 * torch.pi / 2)
    return (cosines[0] / cosines[1]) ** 2


def noised(latents: Tensor, level: Int[Tensor, " batch"], noise: Tensor) -> Tensor:
    share = signal_share(level)[:, None, None]
    return share.sqrt() * latents + (1 - share).sqrt() * noise


class LatentDiffusion(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width = config.width
        self.inputs = InputEncoder(config)
        self.which_hands = mlp(width, width, len(HAND_CHOICES))
        self.embed_hands = nn.Embedding(len(HAND_CHOICES), width)
        self.embed_level = mlp(_TIME_FEATURES, width, width)
        self.embed_noisy = nn.Linear(width, width)
        self.positions = frame_positions(config)
        layers = [encoder_layer(config, config.heads) for _ in range(config.diffusion_layers)]
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(width))
        self.clean = nn.Linear(width, width)

    def hand_logits(self, context: Tensor) -> Float[Tensor, "batch 3"]:
        return self.which_hands(context.mean(1)).float()

    def forward(
        self, x: Float[Tensor, "batch T width"], level: Tensor, context: Tensor, hands: Int[Tensor, " batch"]
    ) -> Float[Tensor, "batch T width"]:
        """The estimate of the clean latents."""
        first = self.embed_level(sinusoids(level / NOISE_LEVELS, _TIME_FEATURES)) + self.embed_hands(hands)
        tokens = torch.cat([first[:, None], context, self.embed_noisy(x) + self.positions], 1)
        return self.clean(self.encoder(tokens)[:, -x.shape[1] :]).float()

    def sample(self, context: Tensor, hands: Tensor, seeds: Int[Tensor, " batch"], steps: int) -> Tensor:
        """Ancestral sampling through evenly spaced levels. A row whose seed is 0 gets no noise: its best guess."""
        generators = [torch.Generator().manual_seed(seed) if seed else None for seed in seeds.tolist()]
        shape = self.positions.shape

        def noise() -> Tensor:
            rows = [torch.randn(shape, generator=g) if g else torch.zeros(shape) for g in generators]
            return torch.stack(rows).to(context.device)

        x, levels = noise(), torch.linspace(NOISE_LEVELS, 0, min(steps, NOISE_LEVELS) + 1).round().to(context.device)
        for level, lower in pairwise(levels):
            clean = self(x, level.expand(len(x)), context, hands)
            now, then = signal_share(level), signal_share(lower)
            beta = 1 - now / then
            mean = (then.sqrt() * beta * clean + (1 - beta).sqrt() * (1 - then) * x) / (1 - now)
            x = mean + (beta * (1 - then) / (1 - now)).sqrt() * noise()
        return x
