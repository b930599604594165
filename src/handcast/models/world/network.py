"""The two DiTs and the condition network together, in both settings, and how they are saved."""

from dataclasses import asdict
from typing import NamedTuple, Self

import torch
from jaxtyping import Float, Int
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn
from torch.nn import functional as F

from handcast.errors import HandcastError
from handcast.models import flow
from handcast.models.checkpoint import Checkpoint
from handcast.models.world.clips import Clips
from handcast.models.world.codecs import stack_pictures, unstack_pictures
from handcast.models.world.condition import ConditionNetwork, Hints
from handcast.models.world.config import WorldConfig, latent_frames
from handcast.models.world.dits import ActionDiT, Context, Tokens, VideoDiT, embed_patches
from handcast.models.world.history import HistorySummary
from handcast.models.world.painter import Canvas, Painter

KIND = "world model"
_PAINTED_AT_ONCE = 8

Times = Float[Tensor, " batch"]


class Conditions(NamedTuple):
    """All that stays the same from one pass to the next."""

    clips: Clips
    streams: tuple[Tokens, Tokens]
    texts: tuple[Tensor, Tensor]
    text_bias: Tensor | None
    # The latent frames that the video branch covers.
    frames: int
    # In the compact setting.
    hints: Hints | None = None
    canvas: Canvas | None = None


class WorldNetwork(nn.Module):
    def __init__(self, config: WorldConfig, notice: str = "") -> None:
        super().__init__()
        self.config = config
        # The terms and credit that come with the weights.
        self.notice = notice
        self.trained: tuple[str, ...] = ()
        # Gradient checkpointing.
        self.recompute = False
        self.video, self.action, self.condition = VideoDiT(config), ActionDiT(config), ConditionNetwork(config)
        self.painter = None if config.released else Painter(config)
        self.history = None if config.released else HistorySummary(config)

    @property
    def device(self) -> torch.device:
        return self.action.head.weight.device

    def masked(self, clips: Clips) -> tuple[Tensor, Tensor]:
        """The video condition and the action condition: mask tokens take the place of what is not observed."""
        pattern, config = clips.pattern, self.config
        rgb, hands = (
            clips.rgb[:, :, : latent_frames(pattern.pictures)],
            clips.hands[:, :, : latent_frames(pattern.actions)],
        )
        # A compact forecast makes no video, so its video branch ends with the last observed picture.
        frames = latent_frames(config.frames if config.released else max(pattern))
        video = self.condition.masked_video(
            self._pooled(rgb), self._pooled(hands), frames, clips.hidden_patches, clips.hidden_frames
        )
        return video, self.condition.masked_actions(clips.actions[:, : pattern.actions], clips.hidden_frames)

    def conditions(self, clips: Clips) -> Conditions:
        (video, actions), pattern, canvas = self.masked(clips), clips.pattern, None
        actions = self.condition.action_embedding(actions)
        if self.painter and clips.warps:
            picture, render = (x[:, -3:, latent_frames(pattern.pictures) - 1] for x in (clips.rgb, clips.hands))
            canvas = self.painter.canvas(picture, render, clips.warps, pattern.now)
            video = torch.cat([video, self.painter.guide(canvas, clips.warps)], 1)
        elif self.history and clips.valid is not None:
            video = F.pad(video, (0,) * 7 + (self.condition.video_embedding.in_channels - video.shape[1],))
            actions = actions + self.history(
                *(x[:, : pattern.actions] for x in (clips.actions, clips.valid)), clips.text
            )
        text, text_bias = _without_padding(clips.text)
        text, text_bias = text.to(actions), None if text_bias is None else text_bias.to(actions)
        text = self.video.condition_embedder.text_embedder(text)
        streams = embed_patches(self.condition.video_embedding, video), actions
        given = Conditions(clips, streams, (text, self.condition.action_text(text)), text_bias, video.shape[2])
        if self.config.released:
            return given
        timeless = self._contexts(given, text.new_zeros(1).float())
        contexts = tuple(
            context._replace(modulation=torch.zeros_like(context.modulation[:, :1])) for context in timeless
        )
        return given._replace(hints=self.condition(streams, (0, 0), contexts, self.recompute), canvas=canvas)

    def forward(
        self,
        given: Conditions,
        video: Tensor | None,
        actions: Tensor | None,
        t: Times,
        frames: Int[Tensor, "batch n"] | None = None,
    ) -> tuple[Tensor | None, Tensor | None]:
        """The velocity of each state that is not observed throughout. A compact network needs no other state.

        With `frames`, the compact setting gives the velocity of those pictures alone, as batch×n×3×height×width.
        """
        pattern, contexts = given.clips.pattern, self._contexts(given, t)
        states = (
            0.0 if video is None else embed_patches(self.video.patch_embedding, self._pooled(video)),
            0.0 if actions is None else self.action.input_embedding(actions.to(given.streams[1].dtype)),
        )
        hints = given.hints or self.condition(given.streams, states, contexts, self.recompute)
        video_velocity = action_velocity = None
        if video is not None and pattern.pictures < self.config.frames:
            tokens = self.video.blocks(states[0], contexts[0], hints.video, self.recompute)
            video_velocity = self._video_velocity(self.video.head(tokens, contexts[0]), given, video, t, frames)
        if actions is not None and pattern.actions < self.config.frames:
            tokens = self.action.blocks(states[1], contexts[1], hints.action, self.recompute)
            action_velocity = self._action_velocity(self.action.head(tokens).float(), given.clips, actions, t)
        return video_velocity, action_velocity

    def _contexts(self, given: Conditions, t: Times) -> tuple[Context, Context]:
        video = self.video.context(given.texts[0], given.text_bias, given.frames, t)
        return video, self.action.context(given.texts[1], given.text_bias, t)

    def _pooled(self, latents: Tensor) -> Tensor:
        """The compact setting's transformers see the pixels at half size."""
        if self.config.released:
            return latents
        rows = latents[..., ::2, :] + latents[..., 1::2, :]
        return (rows[..., ::2] + rows[..., 1::2]) / 4

    def _video_velocity(self, output: Tensor, given: Conditions, x: Tensor, t: Times, frames: Tensor | None) -> Tensor:
        if self.painter is None:
            return -output.float()  # Wan's time runs the other way.
        clips, painter, now = given.clips, self.painter, given.clips.pattern.now

        def paint(some: Tensor) -> Tensor:
            return painter(output, given.canvas, clips.warps, pictures_at(clips.hands, some), some, now)

        if frames is not None:
            return flow.velocity_toward(paint(frames), pictures_at(x, frames), t)
        future = torch.arange(now + 1, self.config.frames, device=x.device).expand(len(x), -1)
        pictures = [unstack_pictures(clips.rgb)[:, : now + 1], *map(paint, future.split(_PAINTED_AT_ONCE, 1))]
        return flow.velocity_toward(stack_pictures(torch.cat(pictures, 1)), x, t)

    def _action_velocity(self, output: Tensor, clips: Clips, x: Tensor, t: Times) -> Tensor:
        if self.config.released:
            return -output
        # The output is the change since the last observed action, which starts at nothing.
        now = clips.pattern.actions - 1
        elapsed = (torch.arange(self.config.frames, device=x.device) - now).clamp_min(0)[:, None]
        return flow.velocity_toward(clips.actions[:, now, None] + output * (1 - torch.exp(-elapsed / 10)), x, t)

    def checkpoint(self, half: bool = False) -> Checkpoint:
        tensors = {name: tensor.half() if half else tensor for name, tensor in self.state_dict().items()}
        facts = {"kind": KIND, "config": asdict(self.config), "trained": self.trained, "notice": self.notice}
        return Checkpoint(tensors, facts)

    @classmethod
    def empty(cls, config: WorldConfig, notice: str = "") -> Self:
        """A network whose parameters take no memory until weights are assigned to them."""
        from accelerate import init_empty_weights

        # Each parameter is still made before it is dropped, and a small one may draw random numbers.
        with torch.random.fork_rng(devices=[]), init_empty_weights(include_buffers=False):
            return cls(config, notice)

    @classmethod
    def described_by(cls, facts: dict) -> Self:
        if facts.get("kind") != KIND:
            raise HandcastError(f"it is a {facts.get('kind')}, and not a {KIND}")
        try:
            network = cls.empty(TypeAdapter(WorldConfig).validate_python(facts["config"]), facts["notice"])
            network.trained = tuple(facts["trained"])
        except (ValidationError, KeyError) as error:
            raise HandcastError("its config is damaged; copy it again") from error
        return network


def pictures_at(latents: Tensor, frames: Int[Tensor, "batch n"]) -> Float[Tensor, "batch n 3 height width"]:
    """Some pictures of the pixel codec's latents."""
    rows, places = torch.arange(len(frames), device=frames.device)[:, None], frames + 3
    return latents.unflatten(1, (4, 3))[rows, places % 4, :, places // 4]


def _without_padding(text: Float[Tensor, "batch words width"]) -> tuple[Tensor, Tensor | None]:
    """The networks attend to hundreds of rows of zeros. One such row, counted that many times, gives the same."""
    words = text.shape[1]
    used = int((text.any(-1).any(0) * torch.arange(1, words + 1, device=text.device)).max())
    if used >= words - 1:
        return text, None
    bias = text.new_zeros(1, 1, 1, used + 1)
    bias[..., -1] = torch.tensor(float(words - used)).log()
    return text[:, : used + 1], bias
