"""LatentActDiff, the comparator of CoherentHand's Table 1: MDM's diffusion over the codebook's latents.

It takes the indexer's place, and the codebook's own decoder follows it. With ᾱ on a cosine schedule,

    x_n = √ᾱ_n · latents + √(1 − ᾱ_n) · noise,    n = 1 … 1000,

and a transformer estimates the clean latents from x_n (Tevet et al., 2022; Nichol and Dhariwal, 2021).
"""

from functools import cache
from typing import Any, ClassVar

import torch
from jaxtyping import Float, Int
from torch import Generator, Tensor, nn

from handcast.models.batching import Losses, Track, masked_mean
from handcast.models.coherenthand.codebook import Codebook
from handcast.models.decoders.base import CODEBOOK, Component, Decoder, Forecast
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.encoder import InputEncoder
from handcast.models.inputs.observation import Example
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import HAND_CHOICES, HandChooser, choice_of, sides_of
from handcast.models.motion_base.layers import encoder_layer, frame_positions, mlp, sinusoids
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.trajectory import Poses, Target
from handcast.models.randomness import integers, normal

_TIMESTEPS, _TIME_FEATURES = 1000, 64


def _new_scheduler() -> Any:
    """With η = 1 this is DDPM's sampler, in the form that takes its noise from the caller."""
    from diffusers import DDIMScheduler  # It takes seconds, which the other decoders should not wait for.

    return DDIMScheduler(_TIMESTEPS, beta_schedule="squaredcos_cap_v2", prediction_type="sample", clip_sample=False)


_training_scheduler = cache(_new_scheduler)


class LatentDiffusion(HandChooser):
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

    def forward(
        self, x: Float[Tensor, "batch T width"], timestep: Tensor, context: Tensor, hands: Int[Tensor, " batch"]
    ) -> Float[Tensor, "batch T width"]:
        """The estimate of the clean latents. Timesteps count from 0, and so are n − 1."""
        first = self.embed_level(sinusoids((timestep + 1) / _TIMESTEPS, _TIME_FEATURES)) + self.embed_hands(hands)
        tokens = torch.cat([first[:, None], context, self.embed_noisy(x) + self.positions], 1)
        return self.clean(self.encoder(tokens)[:, -x.shape[1] :]).float()

    def sample(self, context: Tensor, hands: Tensor, seeds: Int[Tensor, " batch"], steps: int) -> Tensor:
        """In even strides, so `steps` is rounded up to fit. A row whose seed is 0 gets no noise: its best guess."""
        generators = [Generator().manual_seed(seed) if seed else None for seed in seeds.tolist()]
        shape, schedule = self.positions.shape, _new_scheduler()

        def noise() -> Tensor:
            return torch.stack([normal(shape, g) if g else torch.zeros(shape) for g in generators]).to(context.device)

        x = noise()
        schedule.set_timesteps(steps)
        for timestep in range(_TIMESTEPS - 1, -1, -(_TIMESTEPS // steps)):
            clean = self(x, x.new_full([len(x)], timestep), context, hands)
            x = schedule.step(clean, timestep, x, eta=1.0, variance_noise=noise()).prev_sample
        return x


def diffusion_losses(
    codebook: Codebook,
    diffusion: LatentDiffusion,
    batch: Example,
    target: Target,
    encoding: Encoding,
    generator: Generator,
) -> Losses:
    latents, hands = codebook.encode(batch, target, generator).latents, choice_of(target.poses.valid)
    timestep = integers(_TIMESTEPS, hands.shape, generator)
    x = _training_scheduler().add_noise(latents, normal(latents.shape, generator), timestep)
    context = diffusion.inputs(batch.observation.past, target.anchor, encoding)
    errors = (diffusion(x, timestep, context, hands) - latents).square()
    return {
        "latents": 4 * masked_mean(errors, batch.future.valid.any(-1, keepdim=True)),
        "hands": diffusion.hand_loss(context, hands),
    }


class LatentActDiff(Decoder):
    components: ClassVar = {
        "codebook": CODEBOOK,
        # The choice of hands overfits long before it has learned to denoise.
        "diffusion": Component(LatentDiffusion, diffusion_losses, ("codebook",), "diffusion", criterion="latents"),
    }
    readers = "diffusion", "codebook"
    traceable = False
    codebook: Codebook
    diffusion: LatentDiffusion

    @property
    def default_steps(self) -> int:
        return min(self.config.diffusion_steps, _TIMESTEPS)

    def __call__(
        self, past: Track, anchor: Poses, encodings: dict[str, Encoding], hands: Tensor, noise: Noise, steps: int
    ) -> Forecast:
        context = self.diffusion.inputs(past, anchor, encodings["diffusion"])
        hands = self.diffusion.choose_hands(context, hands, noise.hands)
        latents = self.diffusion.sample(context, hands, noise.seed, steps)
        motion, shape, features = self.codebook.decode(latents, past, anchor, encodings["codebook"])
        return Forecast(
            self.space.decode(anchor, motion, shape, sides_of(hands)), self.codebook.heads.contacts(features)
        )
