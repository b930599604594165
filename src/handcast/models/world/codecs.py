"""Video to latents and back. Both codecs are causal: a latent frame knows nothing of later pictures."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from diffusers import AutoencoderKLWan
from jaxtyping import Float, UInt8
from numpy import ndarray
from torch import Tensor

from handcast.downloads.hub import encoder_key
from handcast.errors import HandcastError
from handcast.models.encoders import pretrained
from handcast.models.world.config import GROUP, WorldConfig

Pictures = UInt8[ndarray, "T height width 3"]
Latents = Float[Tensor, "channels frames rows columns"]


class Codec(Protocol):
    @property
    def key(self) -> object:
        """What its latents depend on."""

    def encode(self, pictures: Pictures) -> Latents:
        """T is one over a multiple of 4."""
        ...

    def decode(self, latents: Latents) -> Pictures: ...


@dataclass(frozen=True)
class PixelCodec:
    """No compression: the channels of a latent frame are its four pictures, from −1 to 1."""

    key = "pixels"

    def encode(self, pictures: Pictures) -> Latents:
        return _signed(stack_pictures(torch.tensor(pictures).permute(0, 3, 1, 2)).contiguous())

    def decode(self, latents: Latents) -> Pictures:
        return (127.5 * unstack_pictures(latents) + 128).clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()


@dataclass(frozen=True)
class WanCodec:
    """Wan2.2's VAE, untiled: the mean of its posterior, normalised channel by channel."""

    name: str
    channels: int
    device: str = field(default="cpu", repr=False, compare=False)

    @cached_property
    def key(self) -> object:
        return repr(self), encoder_key(self.name, "vae")

    @cached_property
    def _loaded(self) -> tuple[Any, Tensor, Tensor]:
        vae = pretrained(AutoencoderKLWan, self.name, subfolder="vae", use_safetensors=True).to(self.device)
        if vae.config.z_dim != self.channels:
            raise HandcastError(
                f"the VAE of {self.name} has {vae.config.z_dim} channels, not {self.channels}; give Wan2.2-TI2V-5B's"
            )
        mean, spread = torch.tensor([vae.config.latents_mean, vae.config.latents_std])[..., None, None, None]
        return vae.eval(), mean, spread

    @torch.no_grad()
    def encode(self, pictures: Pictures) -> Latents:
        vae, mean, spread = self._loaded
        video = _signed(torch.tensor(pictures)).permute(3, 0, 1, 2)[None].to(self.device)
        return (vae.encode(video).latent_dist.mode()[0].cpu() - mean) / spread

    @torch.no_grad()
    def decode(self, latents: Latents) -> Pictures:
        vae, mean, spread = self._loaded
        video = vae.decode((latents.float().cpu() * spread + mean)[None].to(self.device)).sample[0]
        return (127.5 * (video + 1)).clamp(0, 255).byte().permute(1, 2, 3, 0).cpu().numpy()


def codec_for(config: WorldConfig, device: str) -> Codec:
    return WanCodec(config.encoders, config.latent_channels, device) if config.released else PixelCodec()


def stack_pictures(pictures: Float[Tensor, "*batch T 3 height width"]) -> Float[Tensor, "*batch 12 frames h w"]:
    """The first picture fills a latent frame by itself."""
    padded = torch.cat([pictures[..., :1, :, :, :]] * (GROUP - 1) + [pictures], -4)
    return padded.unflatten(-4, (-1, GROUP)).flatten(-4, -3).transpose(-4, -3)


def unstack_pictures(latents: Float[Tensor, "*batch 12 frames h w"]) -> Float[Tensor, "*batch T 3 height width"]:
    return latents.transpose(-4, -3).unflatten(-3, (GROUP, 3)).flatten(-5, -4)[..., GROUP - 1 :, :, :, :]


def _signed(pixels: Tensor) -> Tensor:
    return pixels.float().div_(127.5).sub_(1)
