"""The release's inputs: raw actions, Wan2.2's VAE on the middle of each picture, umT5, and its lighting of hands."""

import html
from collections.abc import Callable
from functools import cached_property
from typing import Any

import ftfy
import numpy as np
import torch
from diffusers import AutoencoderKLWan
from jaxtyping import Float
from numpy import ndarray
from PIL import Image
from torch import Tensor

from handcast.data.cache import cached
from handcast.downloads.hub import encoder_key
from handcast.downloads.pretrained import pretrained
from handcast.errors import HandcastError
from handcast.geometry import invert, rigid, transform_points, unit
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.template import template
from handcast.media.raster import Light
from handcast.media.video import Box, Video
from handcast.models.batching import Track
from handcast.models.encoders import reading_caveats
from handcast.models.handworld.config import HandWorldConfig
from handcast.models.world_base.actions import Layout
from handcast.models.world_base.clips import Latents, Pictures
from handcast.models.world_base.config import latent_frames
from handcast.models.world_base.processor import Processor, render_hands, signed

# Metres from a seated person's eyes to a resting right wrist: to the right, up and back.
_RESTING_WRIST = np.array([0.22, -0.38, -0.2])


class RawLayout(Layout):
    """Metres: the camera in EgoDex's world, and the hands in each frame's own camera.

    A world whose y axis is up is kept. Any other is stood upright, with the camera at a seated person's height.
    """

    def _frame(self, T_world_camera: ndarray, up: ndarray | None) -> ndarray:
        if up is not None and np.allclose(unit(up), [0, 1, 0]):
            return np.eye(4)
        right, down, forward = T_world_camera[:3, :3].T
        # Without an up direction, the camera is taken to look down at a table.
        y = unit(-0.8 * down - 0.6 * forward if up is None else up)
        z = unit(np.cross(right, y))
        rotation = np.stack([np.cross(y, z), y, z])
        return rigid(rotation, np.array([0, 1.1, 0]) - rotation @ T_world_camera[:3, 3])

    def _hands(self, joints: ndarray, camera: ndarray) -> ndarray:
        return transform_points(invert(camera)[:, None], joints)

    def _hands_back(self, hands: ndarray, camera: ndarray) -> ndarray:
        return transform_points(camera[:, None], hands)


class RestingLayout(RawLayout):
    """A hand that is never seen lies still beside the body, palm down."""

    def __init__(self, T_world_camera: ndarray, up: ndarray | None) -> None:
        super().__init__(T_world_camera, up)
        camera, y = self.T_own_world @ T_world_camera, np.array([0.0, 1, 0])
        z = unit(np.cross(camera[:3, 0], y))
        T_own_body = rigid(np.stack([np.cross(y, z), y, z], 1), camera[:3, 3])
        right = template().joints[:, [0, 2, 1]] * [1, 1, -1] + _RESTING_WRIST
        self._resting = transform_points(T_own_body, np.stack([right * [-1, 1, 1], right]))

    def _unseen(self, camera: ndarray) -> ndarray:
        return self._hands(self._resting, camera)


def _ring(count: int, degrees: float) -> Float[ndarray, "count 3"]:
    """Directions toward the camera, this far off its axis."""
    turns, tilt = np.linspace(0, 2 * np.pi, count, endpoint=False), np.radians(degrees)
    return np.stack([np.sin(tilt) * np.cos(turns), np.sin(tilt) * np.sin(turns), np.full(count, -np.cos(tilt))], -1)


# Three unit lamps 30° off the viewing axis, and twelve of a tenth in a ring further out, on a matt
# surface. Highlights are left out.
_LIGHT = Light(0.1, np.vstack([_ring(3, 30), 0.2 * _ring(6, 60)]) / np.pi)
_GAMMA = (255 * np.linspace(0, 1, 256) ** (1 / 2.2)).round().astype(np.uint8)


class HandWorldProcessor(Processor):
    config: HandWorldConfig

    def crop_box(self, size: Size) -> Box:
        (height, width), aspect = size, self.config.size[1] / self.config.size[0]
        rows, columns = max(1, min(height, round(width / aspect))), max(1, min(width, round(height * aspect)))
        left, top = (width - columns) // 2, (height - rows) // 2
        return left, top, left + columns, top + rows

    def framed(self, video: Video) -> Pictures:
        cropped, size = video.cropped(self.crop_box(video.size)), self.config.size[::-1]
        return np.stack([np.asarray(Image.fromarray(p).resize(size, Image.Resampling.BICUBIC)) for p in cropped])

    def render(self, track: Track, K: Intrinsics) -> Pictures:
        return _GAMMA[render_hands(track, K, self.config, _LIGHT)]

    @torch.no_grad()
    def encode(self, pictures: Pictures) -> Latents:
        """Untiled: the mean of the posterior, normalised channel by channel."""
        vae, mean, spread = self._vae
        video = signed(torch.tensor(pictures)).permute(3, 0, 1, 2)[None].to(self.device)
        return (vae.encode(video).latent_dist.mode()[0].cpu() - mean) / spread

    @torch.no_grad()
    def decode(self, latents: Latents) -> Pictures:
        vae, mean, spread = self._vae
        video = vae.decode((latents.float().cpu() * spread + mean)[None].to(self.device)).sample[0]
        return (127.5 * (video + 1)).clamp(0, 255).byte().permute(1, 2, 3, 0).cpu().numpy()

    def cached_latents(
        self, key: str, draw: Callable[[ndarray], Pictures], length: int, window: ndarray, frames: int
    ) -> Latents:
        """The VAE's latents depend on where a window starts, so they are kept window by window."""
        latents = cached((self._vae_key, key, window), lambda: self.encode(draw(window)).half().numpy())
        return torch.tensor(latents[:, : latent_frames(frames)]).float()

    def cached_starts(self, starts: range) -> range:
        return starts

    def layout(self, past: Track, up: ndarray | None) -> Layout:
        return (RestingLayout if self.config.rest_unseen_hands else RawLayout)(past.camera[-1], up)

    @torch.no_grad()
    def prompt(self, text: str) -> Float[ndarray, "words width"]:
        text = " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split())
        # Padding is masked in the encoder and zeroed after it, so it need not pass through.
        tokens = self._tokenizer(text, truncation=True, max_length=self.config.text_length, return_tensors="pt")
        return self._umt5(tokens.input_ids.to(self.text_device)).last_hidden_state[0].float().cpu().numpy()

    @cached_property
    def prompt_key(self) -> tuple[object, ...]:
        name = self.config.encoders
        return name, self.config.text_length, encoder_key(name, "text_encoder"), encoder_key(name, "tokenizer")

    def caveats(self, text: str) -> list[str]:
        return reading_caveats(self._tokenizer, text, self.config.text_length) if text.strip() else []

    @cached_property
    def _vae_key(self) -> tuple[object, ...]:
        return self.config.encoders, encoder_key(self.config.encoders, "vae")

    @cached_property
    def _vae(self) -> tuple[Any, Tensor, Tensor]:
        name, channels = self.config.encoders, self.config.latent_channels
        vae = pretrained(AutoencoderKLWan, name, subfolder="vae", use_safetensors=True).to(self.device)
        if vae.config.z_dim != channels:
            raise HandcastError(
                f"the VAE of {name} has {vae.config.z_dim} channels, not {channels}; give Wan2.2-TI2V-5B's"
            )
        mean, spread = torch.tensor([vae.config.latents_mean, vae.config.latents_std])[..., None, None, None]
        return vae.eval(), mean, spread

    @cached_property
    def _tokenizer(self) -> Any:
        return pretrained("AutoTokenizer", self.config.encoders, subfolder="tokenizer")

    @cached_property
    def _umt5(self) -> Any:
        model = pretrained("UMT5EncoderModel", self.config.encoders, subfolder="text_encoder", dtype="auto")
        return model.to(self.text_device)
