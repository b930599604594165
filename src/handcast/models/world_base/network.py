"""The two DiTs and the condition network together. Each architecture says how they are run, and what they learn."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import torch
from jaxtyping import Float
from torch import Generator, Tensor, nn

from handcast.models.world_base.clips import Clips, Problem
from handcast.models.world_base.condition import ConditionNetwork
from handcast.models.world_base.config import ConditionMask, WorldConfig, latent_frames
from handcast.models.world_base.dits import ActionDiT, Context, Tokens, VideoDiT, embed_patches

KIND = "world model"
Times = Float[Tensor, " batch"]


@dataclass(frozen=True)
class Conditions:
    """All that stays the same from one pass to the next."""

    clips: Clips
    streams: tuple[Tokens, Tokens]
    texts: tuple[Tensor, Tensor]
    text_bias: Tensor | None


class WorldNetwork(nn.Module, ABC):
    # Whether its weights are too many to copy, and are worth keeping in a short type or off a small GPU.
    large: ClassVar[bool]
    # By stage, the modules that train beside the condition network.
    learners: ClassVar[dict[str, tuple[str, ...]]]
    # Whether it can tell the motion that a video shows. The tracker does that for one that cannot.
    reads_video: ClassVar[bool] = True

    def __init__(self, config: Any, video_outputs: int = 0, more_condition_channels: int = 0) -> None:
        super().__init__()
        self.config: WorldConfig = config
        # The terms and credit that come with the weights.
        self.notice = ""
        self.trained: tuple[str, ...] = ()
        # Gradient checkpointing.
        self.recompute = False
        self.video, self.action = VideoDiT(config, video_outputs or config.latent_channels), ActionDiT(config)
        self.condition = ConditionNetwork(config, more_condition_channels)

    @classmethod
    def empty(cls, config: WorldConfig) -> Self:
        """A network whose parameters take no memory until weights are assigned to them."""
        from accelerate import init_empty_weights

        # Each parameter is still made before it is dropped, and a small one may draw random numbers.
        with torch.random.fork_rng(devices=[]), init_empty_weights(include_buffers=False):
            return cls(config)

    @abstractmethod
    def conditions(self, clips: Clips) -> Conditions: ...

    @abstractmethod
    def forward(
        self, given: Any, video: Tensor | None, actions: Tensor | None, t: Times
    ) -> tuple[Tensor | None, Tensor | None]:
        """The velocity of each state that is not observed throughout."""

    @abstractmethod
    def losses(self, problem: Problem, generator: Generator) -> dict[str, Tensor]:
        """Flow matching on whatever the mask leaves unobserved."""

    @staticmethod
    def tasks(config: WorldConfig, stage: str) -> dict[str, ConditionMask]:
        """What a stage trains on."""
        film, recover = {"film": config.filming}, {"recover": config.recovering}
        return {"video": film, "action": recover, "joint": film | recover | {"forecast": config.forecasting}}[stage]

    @staticmethod
    def passes_for(config: WorldConfig, mask: ConditionMask) -> list[ConditionMask]:
        """The masks under which it runs to do a task."""
        return [mask]

    @torch.no_grad()
    def initialise(self) -> None:
        self.action.head.weight.mul_(0.1)
        self.action.head.bias.zero_()

    def masked(self, clips: Clips) -> tuple[Tensor, Tensor]:
        """The video condition and the action condition: mask tokens take the place of what is not observed."""
        mask, frames = clips.mask, latent_frames(self.config.video_frames(clips.mask))
        rgb, hands = clips.rgb[:, :, : latent_frames(mask.pictures)], clips.hands[:, :, : latent_frames(mask.actions)]
        video = self.condition.masked_video(
            self._at_latent_size(rgb), self._at_latent_size(hands), frames, clips.hidden_patches, clips.hidden_frames
        )
        return video, self.condition.masked_actions(clips.actions[:, : mask.actions], clips.hidden_frames)

    def facts(self) -> dict[str, Any]:
        return {"kind": KIND, "config": asdict(self.config), "trained": self.trained, "notice": self.notice}

    def _at_latent_size(self, video: Tensor) -> Tensor:
        return video

    def _embedded(self, clips: Clips, video: Tensor, actions: Tensor) -> Conditions:
        streams = embed_patches(self.condition.video_embedding, video), self.condition.action_embedding(actions)
        text, text_bias = _without_padding(clips.text)
        text = self.video.condition_embedder.text_embedder(text.to(streams[1]))
        text_bias = None if text_bias is None else text_bias.to(text)
        return Conditions(clips, streams, (text, self.condition.action_text(text)), text_bias)

    def _contexts(self, given: Conditions, t: Times) -> tuple[Context, Context]:
        frames = latent_frames(self.config.video_frames(given.clips.mask))
        video = self.video.context(given.texts[0], given.text_bias, frames, t)
        return video, self.action.context(given.texts[1], given.text_bias, t)

    def _video_tokens(self, video: Tensor) -> Tokens:
        return embed_patches(self.video.patch_embedding, self._at_latent_size(video))

    def _action_tokens(self, actions: Tensor) -> Tokens:
        return self.action.input_embedding(actions.to(self.action.input_embedding.weight.dtype))


def _without_padding(text: Float[Tensor, "batch words width"]) -> tuple[Tensor, Tensor | None]:
    """The networks attend to hundreds of rows of zeros. One such row, counted that many times, gives the same."""
    words = text.shape[1]
    used = int((text.any(-1).any(0) * torch.arange(1, words + 1, device=text.device)).max())
    if used >= words - 1:
        return text, None
    bias = text.new_zeros(1, 1, 1, used + 1)
    bias[..., -1] = torch.tensor(float(words - used)).log()
    return text[:, : used + 1], bias
