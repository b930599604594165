"""The released network: hints that see both noisy states and the time, and DiTs that give velocities."""

from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from handcast.models import flow
from handcast.models.randomness import uniform
from handcast.models.world_base.clips import Clips, Problem
from handcast.models.world_base.config import latent_frames
from handcast.models.world_base.network import Conditions, Times, WorldNetwork


class HandWorldNetwork(WorldNetwork):
    large = True
    learners: ClassVar = {"video": ("video",), "action": ("action",), "joint": ()}

    def conditions(self, clips: Clips) -> Conditions:
        return self._embedded(clips, *self.masked(clips))

    def forward(
        self, given: Conditions, video: Tensor | None, actions: Tensor | None, t: Times
    ) -> tuple[Tensor | None, Tensor | None]:
        """Wan's time runs the other way, so its outputs are negated."""
        assert video is not None and actions is not None
        mask, contexts = given.clips.mask, self._contexts(given, t)
        states = self._video_tokens(video), self._action_tokens(actions)
        hints = self.condition(given.streams, states, contexts, self.recompute)
        video_velocity = action_velocity = None
        if mask.pictures < self.config.frames:
            tokens = self.video.blocks(states[0], contexts[0], hints.video, self.recompute)
            video_velocity = -self.video.head(tokens, contexts[0]).float()
        if mask.actions < self.config.frames:
            tokens = self.action.blocks(states[1], contexts[1], hints.action, self.recompute)
            action_velocity = -self.action.head(tokens).float()
        return video_velocity, action_velocity

    def losses(self, problem: Problem, generator: Generator) -> dict[str, Tensor]:
        assert problem.video is not None
        mask, t = problem.clips.mask, flow.shifted(uniform([len(problem.actions)], generator), self.config.shift)
        video = flow.noised(problem.video, t, generator)
        video.x[:, :, 0] = problem.video[:, :, 0]
        # Where every action is observed their state stays noise, as it does in sampling.
        actions = flow.noised(problem.actions, t * (mask.actions < self.config.frames), generator)
        video_velocity, action_velocity = self(self.conditions(problem.clips), video.x, actions.x, t)

        losses = {}
        if video_velocity is not None:
            unobserved = torch.arange(video.x.shape[2], device=t.device) >= latent_frames(mask.pictures)
            losses["video"] = flow.flow_loss(video_velocity, video, unobserved[:, None, None].float())
        if action_velocity is not None:
            losses["action"] = flow.flow_loss(action_velocity, actions, problem.action_weights)
        return losses

    @torch.no_grad()
    def start_from(self, wan: dict[str, Tensor]) -> None:
        """Take the weights of Wan's transformer. Hints start at zero, so that they leave it as it was."""
        self.video.load_state_dict(wan)
        blocks: list[Any] = list(self.condition.blocks)
        for layer, block in zip(self.config.hint_layers, blocks, strict=True):
            block.video.block.load_state_dict(self.video.blocks[layer].state_dict())
            for linear in (block.video.after_proj, block.action.after_proj, block.video.exchange.to_out[0]):
                linear.weight.zero_()
                linear.bias.zero_()
