"""The actor's losses. Distances are not squared, so the best guess is a median, and a resting hand stays at rest."""

import torch
from jaxtyping import Bool, Float
from torch import Generator, Tensor
from torch.nn import functional as F

from handcast.hands.skeleton import FINGERTIPS, KEY_JOINTS
from handcast.models.actor.drift import along, has_history
from handcast.models.actor.network import ActorNetwork, Guess, Motion, is_aimed, varied
from handcast.models.actor.scheduling import scheduled
from handcast.models.actor.situation import Situation, situation_of
from handcast.models.batching import Losses, masked_mean
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.observation import Example
from handcast.models.inputs.progress import Schedule
from handcast.models.motion_base.hand_choice import choice_of
from handcast.models.motion_base.plans import plan_losses

# Every third frame is enough for the losses that have much to compute in each.
_SOME = slice(2, None, 3)
# How much more a missed contact counts than a false one.
_MISSED = 2.0
# How much an aimed window counts for the drift, which never forecasts one.
_AIMED = 0.3


def actor_losses(actor: ActorNetwork, batch: Example, _: None, encoding: Encoding, generator: Generator) -> Losses:
    """An aimed action is decoded on its true schedule, which keeps it sharp."""
    situation, valid = situation_of(batch.observation.past, encoding), batch.future.valid.mT
    context, active, aimed = actor.context(situation, encoding), valid.any(-1), is_aimed(encoding.tokens)
    true = Schedule.of(encoding.tokens["schedule"] if batch.schedule is None else batch.schedule)
    guess, known = actor.guessed(context), Schedule(*(values * aimed for values in true))
    with torch.no_grad():
        ends = actor.config.data.width("schedule") > 0
        schedule = scheduled(guess, active, aimed, known, guess.hold.new_zeros(len(active), 3), ends)
    # A recording that does not say when it ends may go on past the guess.
    motion = actor(context, encoding, situation, schedule._replace(has_end=known.has_end))

    future = batch.future.joints.transpose(1, 2)
    with torch.autocast(future.device.type, enabled=False):
        future = (future.flatten(2, 3) @ situation.axes).view_as(future)
    centre = future[..., FINGERTIPS, :].mean(-2)
    shift, misshape = motion.centre - centre, motion.joints - (future - centre[..., None, :])
    errors = (shift[..., None, :] + misshape)[..., KEY_JOINTS, :]
    losses = {
        "best guess": 10 * masked_mean(_length(errors).mean(-1), valid),
        "shape": 10 * masked_mean(_length(misshape).mean(-1), valid),
        "velocity": 30 * masked_mean(_length(shift.diff(dim=2)), valid[..., 1:] & valid[..., :-1]),
        "jerk": 10 * _length((motion.centre[..., None, :] + motion.joints[..., KEY_JOINTS, :]).diff(3, 2)).mean(),
        "hands": actor.hand_loss(context.flatten(1)[:, None], choice_of(active)),
        "camera": _camera_loss(actor, motion, batch),
    }
    losses |= _schedule_losses(guess, true, active) | _alternative_losses(actor, motion, errors, valid)
    losses["drift"] = _drift_loss(actor, batch, situation, future, aimed[:, 0])
    return losses | _contact_losses(actor, motion, batch)


def _length(vectors: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch"]:
    return torch.linalg.vector_norm(vectors.contiguous(), dim=-1)


def _schedule_losses(guess: Guess, true: Schedule, active: Bool[Tensor, "batch 2"]) -> Losses:
    leading = true.leads * true.has_hold
    grip = F.binary_cross_entropy_with_logits(guess.from_above, true.from_above, reduction="none")
    times = masked_mean((guess.hold - true.hold).abs() / (1 + true.hold.abs() / 60), leading)
    times = times + 0.5 * masked_mean((guess.verb - true.end + true.hold).abs(), leading * true.has_end)
    choices = masked_mean(grip, leading) - masked_mean(guess.leads.log_softmax(-1), leading * active.all(-1, True))
    return {"times": 0.015 * times, "choices": 0.1 * choices}


def _alternative_losses(actor: ActorNetwork, motion: Motion, errors: Tensor, valid: Tensor) -> Losses:
    joints, errors = (x.detach()[:, :, None, _SOME] for x in (motion.joints[..., KEY_JOINTS, :], errors))
    changes = actor.alternatives(motion)[..., _SOME, :]
    errors = _by_plan(torch.cat([errors, errors + varied(joints, changes) - joints], 2), valid)
    nearest, choice = plan_losses(errors, actor.plan_logits(motion.state.mean(1)).float())
    return {"nearest plan": 10 * nearest.mean(), "plan choice": 0.02 * choice.mean()}


def _drift_loss(actor: ActorNetwork, batch: Example, situation: Situation, future: Tensor, aimed: Tensor) -> Tensor:
    """It learns apart from the rest, so that their errors differ."""
    moves, logits = actor.drift(batch.observation.past, situation)
    with torch.autocast(future.device.type, enabled=False):
        paths = along(moves[..., KEY_JOINTS, :], future.shape[2])[:, :, :, _SOME]
    best = paths[:, :, :1] + (situation.start[:, :, None] - future[:, :, _SOME])[:, :, None, :, KEY_JOINTS]
    valid = batch.future.valid.mT & situation.seen[..., None]
    errors = _by_plan(torch.cat([best, best.detach() + paths[:, :, 1:]], 2), valid)
    nearest, choice = plan_losses(errors, logits)
    weights = has_history(batch.observation.past) * torch.where(aimed, _AIMED, 1)
    return masked_mean(10 * (errors[:, 0] + nearest) + 0.02 * choice, weights)


def _by_plan(errors: Float[Tensor, "batch 2 plans some n 3"], valid: Tensor) -> Float[Tensor, "batch plans"]:
    valid = valid[:, :, None, _SOME]
    return (_length(errors).mean(-1) * valid).sum((1, 3)) / valid.sum((1, 3)).clamp_min(1)


def _camera_loss(actor: ActorNetwork, motion: Motion, batch: Example) -> Tensor:
    errors = actor.travel(motion, batch.observation.past) - batch.future.camera[..., :3, 3]
    return masked_mean(_length(errors), batch.camera_known[..., 0])


def _contact_losses(actor: ActorNetwork, motion: Motion, batch: Example) -> Losses:
    if actor.vertices is None or batch.contacts is None:
        return {}
    true, known = batch.contacts.transpose(1, 2), batch.future.valid.mT & batch.has_contacts[:, None, None]
    true, missed = true if true.dtype == torch.bool else true > 0.5, motion.centre.new_tensor(_MISSED)
    touching = true.view(torch.uint8).amax(-1) > 0  # Several times as fast as `any`.
    any_vertex = F.binary_cross_entropy_with_logits(
        motion.contacts[..., 0], touching.float(), reduction="none", pos_weight=missed
    )
    some = (touching & known)[..., _SOME]
    logits, marks = actor.contact_logits(motion.contacts[:, :, _SOME][some]), true[:, :, _SOME][some].float()
    each = F.binary_cross_entropy_with_logits(logits, marks, reduction="sum", pos_weight=missed)
    chances = logits.sigmoid()
    return {
        "touching": 0.3 * masked_mean(any_vertex, known),
        "contacts": 2 * each / max(logits.numel(), 1),
        # One less a soft F1.
        "contact overlap": 0.5 * (chances + marks - 2 * chances * marks).sum() / ((chances + marks).sum() + 1),
    }
