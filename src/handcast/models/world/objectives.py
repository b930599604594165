"""The one loss of all three stages: flow matching on whatever the condition mask leaves unobserved."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from handcast.models import flow
from handcast.models.world.clips import Clips
from handcast.models.world.config import latent_frames
from handcast.models.world.network import WorldNetwork, pictures_at

# Of the compact setting: the pictures of each clip that are painted in a step, and the share of clips at t = 0.
_PAINTED, _PURE_NOISE = 6, 0.5


@dataclass(frozen=True)
class Problem:
    """Clips, and the true future of what is to be learned from them."""

    clips: Clips
    video: Float[Tensor, "batch channels frames rows columns"] | None
    actions: Float[Tensor, "batch T 138"]
    # Zero wherever an action is not known.
    action_weights: Float[Tensor, "batch T 138"]


def world_losses(network: WorldNetwork, problem: Problem, generator: torch.Generator) -> dict[str, Tensor]:
    config, pattern, given = network.config, problem.clips.pattern, network.conditions(problem.clips)
    progress = torch.rand(len(problem.actions), generator=generator)
    if not config.released:
        # One step must give a good guess, and the estimate of the data cannot be turned into a velocity at t = 1.
        progress = 0.98 * ((progress - _PURE_NOISE) / (1 - _PURE_NOISE)).clamp_min(0)
    t = flow.shifted(progress, config.shift).to(problem.actions.device)
    actions = flow.noised(problem.actions, t, generator)
    if pattern.actions == config.frames:
        # As in sampling, where nothing moves this state from its noise.
        actions = flow.noised(problem.actions, 0 * t, generator)
    video, frames = None if problem.video is None else flow.noised(problem.video, t, generator), None
    if video is not None and problem.video is not None:
        video.x[:, :, 0] = problem.video[:, :, 0]
        if not config.released:
            frames = torch.rand(len(t), config.frames - pattern.pictures, generator=generator).argsort(-1)
            frames = frames[:, :_PAINTED].to(t.device) + pattern.pictures

    losses = {}
    video_velocity, action_velocity = network(given, video and video.x, actions.x, t, frames)
    if video is not None and video_velocity is not None:
        if frames is None:
            unobserved = torch.arange(video.x.shape[2], device=t.device) >= latent_frames(pattern.pictures)
            losses["video"] = flow.flow_loss(video_velocity, video, unobserved[:, None, None].float(), of_data=False)
        else:
            video = video._replace(velocity=pictures_at(video.velocity, frames))
            losses["video"] = _tempered(video_velocity, video, t.new_ones(()), (2, 3, 4), 0.003)
    if action_velocity is not None:
        weights = problem.action_weights * (torch.arange(config.frames, device=t.device) >= pattern.actions)[:, None]
        if config.released:
            losses["action"] = flow.flow_loss(action_velocity, actions, weights, of_data=False)
        else:
            losses["action"] = _tempered(action_velocity, actions, weights, (1, 2), 0.003)
    return losses


def _tempered(
    velocity: Tensor, problem: flow.FlowProblem, weights: Tensor, axes: tuple[int, ...], floor: float
) -> Tensor:
    """The flow loss with each picture or clip weighted by 1 / its own root mean square error.

    A few badly tracked clips would otherwise swamp the rest, and PSNR and distance both reward the easy ones.
    """
    with torch.no_grad():
        weights = weights.expand_as(velocity)
        squares = flow.data_error(velocity, problem) ** 2
        mean = (squares * weights).sum(axes, keepdim=True) / weights.sum(axes, keepdim=True).clamp_min(1e-8)
        tempered = weights * (mean + floor).rsqrt()
    return flow.flow_loss(velocity, problem, tempered) * tempered.sum() / weights.sum().clamp_min(1e-8)
