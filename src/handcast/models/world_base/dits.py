"""The two diffusion transformers, made of diffusers' Wan modules and keeping their parameters' names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from diffusers.models.embeddings import TimestepEmbedding, get_1d_rotary_pos_embed, get_timestep_embedding
from diffusers.models.transformers.transformer_wan import WanTransformer3DModel, WanTransformerBlock
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from handcast.models.world_base.config import ACTION, Tower, WorldConfig

EPS = 1e-6

Tokens = Float[Tensor, "batch tokens width"]


class Context(NamedTuple):
    """What a block takes beside its tokens."""

    text: Float[Tensor, "batch words width"]
    # Added to the logits of attention to the text.
    text_bias: Float[Tensor, "batch 1 1 words"] | None
    rope: tuple[Tensor, Tensor]
    # Each frame's time embedding, and its shifts, scales and gates.
    time: Float[Tensor, "#batch #frames width"]
    modulation: Float[Tensor, "#batch #frames 6 width"]


class Block(WanTransformerBlock):
    """Wan's block in two halves, between which the condition network's branches exchange tokens.

    The tokens of a frame share their time, so its vectors are broadcast and not stored for each token.
    """

    def __init__(self, tower: Tower) -> None:
        super().__init__(tower.width, tower.feedforward, tower.heads, cross_attn_norm=True, eps=EPS)

    def attend(self, x: Tokens, context: Context) -> Tokens:
        shift, scale, gate = self._vectors(context)[:3]
        attended = self.attn1(modulated(self.norm1, x, shift, scale), None, None, context.rope)
        x = _gated(x, attended, gate)
        return x + self.attn2(self.norm2(x), context.text, context.text_bias)

    def feed(self, x: Tokens, context: Context) -> Tokens:
        shift, scale, gate = self._vectors(context)[3:]
        return _gated(x, self.ffn(modulated(self.norm3, x, shift, scale)), gate)

    def _vectors(self, context: Context) -> tuple[Tensor, ...]:
        return (self.scale_shift_table + context.modulation.float()).chunk(6, 2)


class DiTBlock(Block):
    def forward(self, x: Tokens, context: Context) -> Tokens:  # type: ignore[override]
        return self.feed(self.attend(x, context), context)


class Blocks(nn.ModuleList):
    def __init__(self, tower: Tower, layers: int) -> None:
        super().__init__(DiTBlock(tower) for _ in range(layers))

    def forward(self, x: Tokens, context: Context, hints: Mapping[int, Tokens], recompute: bool) -> Tokens:
        for layer, block in enumerate(self):
            x = run(block, recompute, x, context)
            if layer in hints:
                x = x + hints[layer]
        return x


class VideoDiT(WanTransformer3DModel):
    """Wan's transformer. Its parts are called one by one, so that hints can enter between the blocks."""

    def __init__(self, sizes: WorldConfig, out_channels: int) -> None:
        tower = sizes.video
        super().__init__(
            patch_size=(1, sizes.patch, sizes.patch),
            num_attention_heads=tower.heads,
            attention_head_dim=tower.width // tower.heads,
            in_channels=sizes.latent_channels,
            out_channels=out_channels,
            text_dim=sizes.text_width,
            freq_dim=sizes.time_features,
            num_layers=0,
            eps=EPS,
        )
        self.blocks = Blocks(tower, sizes.layers)
        self.sizes = sizes

    def context(self, text: Tensor, text_bias: Tensor | None, frames: int, times: Tensor) -> Context:
        embedder = self.condition_embedder
        grid = torch.empty(0, 0, frames, *self.sizes.latent_size)
        return Context(
            text, text_bias, self.rope(grid), *_timed(embedder.time_embedder, embedder.time_proj, times, frames)
        )

    def head(self, x: Tokens, context: Context) -> Float[Tensor, "batch channels frames height width"]:
        shift, scale = (self.scale_shift_table + context.time[:, :, None]).chunk(2, 2)
        patch, (height, width) = self.sizes.patch, self.sizes.latent_size
        values = self.proj_out(modulated(self.norm_out, x, shift, scale))
        values = values.unflatten(1, (-1, height // patch, width // patch)).unflatten(-1, (patch, patch, -1))
        return values.permute(0, 6, 1, 2, 4, 3, 5).flatten(5, 6).flatten(3, 4)


class ActionDiT(nn.Module):
    """One token a frame."""

    cos: Tensor
    sin: Tensor

    def __init__(self, config: WorldConfig) -> None:
        super().__init__()
        width = config.action.width
        self.input_embedding = nn.Linear(ACTION, width)
        self.time_embedder = TimestepEmbedding(config.time_features, width)
        self.time_proj = nn.Linear(width, 6 * width)
        self.blocks = Blocks(config.action, config.layers)
        self.head = nn.Linear(width, ACTION)
        tables = get_1d_rotary_pos_embed(
            width // config.action.heads, config.frames, use_real=True, freqs_dtype=torch.float64
        )
        for name, table in zip(("cos", "sin"), tables, strict=True):
            self.register_buffer(name, table[None, :, None], persistent=False)

    def context(self, text: Tensor, text_bias: Tensor | None, times: Tensor) -> Context:
        timed = _timed(self.time_embedder, self.time_proj, times, self.cos.shape[1])
        return Context(text, text_bias, (self.cos, self.sin), *timed)


def embed_patches(embedding: nn.Conv3d, latents: Float[Tensor, "batch channels frames height width"]) -> Tokens:
    """The convolution as one matrix product, which is quicker when its stride is its size."""
    patch = embedding.kernel_size[-1]
    patches = latents.unflatten(4, (-1, patch)).unflatten(3, (-1, patch)).permute(0, 2, 3, 5, 1, 4, 6)
    patches = patches.flatten(4).flatten(1, 3).to(embedding.weight.dtype)
    return F.linear(patches, embedding.weight.flatten(1), embedding.bias)


def run(block: nn.Module, recompute: bool, *inputs: Any) -> Any:
    """Call a block, with gradient checkpointing if asked."""
    return checkpoint(block, *inputs, use_reentrant=False) if recompute and torch.is_grad_enabled() else block(*inputs)


def modulated(norm: nn.Module, x: Tokens, shift: Float[Tensor, "batch frames 1 width"], scale: Tensor) -> Tokens:
    normed = norm(x.float()).unflatten(1, (shift.shape[1], -1))
    return torch.addcmul(shift, normed, 1 + scale).flatten(1, 2).type_as(x)


def _gated(x: Tokens, update: Tokens, gate: Float[Tensor, "batch frames 1 width"]) -> Tokens:
    x_by_frame, update = (tokens.unflatten(1, (gate.shape[1], -1)) for tokens in (x, update))
    return torch.addcmul(x_by_frame, update, gate).flatten(1, 2).type_as(x)


def _timed(embedder: Any, projection: nn.Linear, t: Float[Tensor, " batch"], frames: int) -> tuple[Tensor, Tensor]:
    """Wan counts time from 1000 at noise to 0 at data. Frame 0 is always told 0, so there are two times to embed."""
    dtype = projection.weight.dtype
    # The release rounds the time to the weights' type, and its weights were fitted to that.
    times = F.pad(1000 * (1 - t[:, None]), (1, 0)).to(dtype).flatten()
    features = get_timestep_embedding(times, embedder.linear_1.in_features, True, downscale_freq_shift=0)
    time = embedder(features.to(dtype)).unflatten(0, (-1, 2))
    which = torch.arange(frames, device=t.device).clamp_max(1)
    return time[:, which], projection(F.silu(time)).unflatten(-1, (6, -1))[:, which]
