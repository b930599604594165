"""Our own decoder, which the bundled models use. It carries an action through, and says when that is done."""

from dataclasses import replace
from typing import ClassVar

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from handcast.hands.skeleton import KEY_JOINTS
from handcast.models.actor.drift import along, has_history
from handcast.models.actor.losses import actor_losses
from handcast.models.actor.network import ActorNetwork, Motion, is_aimed, varied
from handcast.models.actor.scheduling import scheduled
from handcast.models.actor.situation import Situation, situation_of
from handcast.models.batching import Track
from handcast.models.decoders.base import Component, Decoder, Forecast
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.progress import Schedule
from handcast.models.motion_base.hand_choice import sides_of
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.plans import chosen_plans
from handcast.models.motion_base.trajectory import Poses, channels, pack

# Of a best guess from history. The two networks err differently, so their mean beats either.
OWN_SHARE = 0.5


class Actor(Decoder):
    components: ClassVar = {"actor": Component(ActorNetwork, actor_losses, (), "actor", takes_poses=False)}
    readers = ("actor",)
    default_steps = None
    light = acts = True
    actor: ActorNetwork

    def __call__(
        self, past: Track, anchor: Poses, encodings: dict[str, Encoding], hands: Tensor, noise: Noise, steps: int
    ) -> Forecast:
        actor, encoding = self.actor, encodings["actor"]
        situation = situation_of(past, encoding)
        context = actor.context(situation, encoding)
        active = sides_of(actor.choose_hands(context.flatten(1)[:, None], hands, noise.hands))
        known, ends = Schedule.of(encoding.tokens["schedule"]), self.config.data.width("schedule") > 0
        schedule = scheduled(
            actor.guessed(context), active, is_aimed(encoding.tokens), known, noise.flow[:, 0, :3], ends
        )
        motion = actor(context, encoding, situation, schedule)
        joints = self._joints(past, situation, motion, situation.seen & (schedule.has_hold == 0), noise)
        joints = (joints.flatten(2, 3) @ situation.axes.mT).view_as(joints).transpose(1, 2)
        camera = (
            past.camera[:, -1:, :3, :3].expand(-1, self.config.horizon, -1, -1),
            actor.travel(motion, past)[..., None],
        )
        poses = self._poses(joints, torch.cat(camera, -1), anchor, active)
        # Once the hand has been there, or while it cannot be yet, the point is nothing to steer by.
        arrives = (schedule.hold[:, :1] > 0) & (schedule.hold[:, :1] <= self.config.horizon)
        point = encoding.point * (arrives | (schedule.has_end[:, :1] == 0))
        return Forecast(poses, self._contacts(motion), point, schedule.packed() * schedule.has_end[..., None])

    def _joints(
        self, past: Track, situation: Situation, motion: Motion, hedges: Bool[Tensor, "rows 2"], noise: Noise
    ) -> Float[Tensor, "rows 2 T 21 3"]:
        """A forecast that is not aimed holds back. If it has history, it is in part the drift's."""
        actor, boldness, start = self.actor, self.config.boldness, situation.start[:, :, None]
        shares = self._shares(actor.plan_logits(motion.state.mean(1)), noise)
        changes = (actor.alternatives(motion) * shares[:, None, :, None, None]).sum(2)
        own = motion.centre[..., None, :] + varied(motion.joints, changes)
        own = own.where(~hedges[..., None, None, None], start + boldness * (own - start))

        moves, logits = actor.drift(past, situation)
        other = (moves[:, :, 1:] * self._shares(logits, noise)[:, None, :, None, None, None]).sum(2)
        drifted = start + along(boldness * (1 - OWN_SHARE) * moves[:, :, 0] + other, self.config.horizon)
        drifted = drifted + boldness * OWN_SHARE * (motion.centre[..., None, :] + motion.joints - start)
        return drifted.where((hedges & has_history(past)[:, None])[..., None, None, None], own)

    def _shares(self, logits: Float[Tensor, "rows plans"], noise: Noise) -> Float[Tensor, "rows plans"]:
        """How much of each alternative a sample has: all of its own, and a little of the others."""
        count = self.config.plans
        blend = noise.flow[:, 1, :count] * torch.where(noise.sample[:, None] > count, 0.4, 0.05)
        return (chosen_plans(logits, noise)[:, None] == torch.arange(1, count + 1, device=logits.device)) + blend

    def _poses(self, joints: Tensor, camera: Tensor, anchor: Poses, active: Tensor) -> Poses:
        """The hands that have their own bones, in the place of these joints. One that takes no part holds still."""
        hand, shape = self.space.hand, anchor.shape.where(anchor.valid[..., None], self.space.mean_shape)
        pose = hand.fit(joints, torch.ones_like(joints[..., 0, 0], dtype=torch.bool)).pose
        strays = (joints - hand.joints(shape[:, None], pose))[..., KEY_JOINTS, :].mean(-2)
        state = pack(replace(pose, position=pose.position + strays), camera)
        return Poses(state.where(channels(active | ~anchor.valid)[:, None], anchor.state[:, None]), shape, active)

    def _contacts(self, motion: Motion) -> Float[Tensor, "rows T 2 vertices"]:
        values = motion.contacts.transpose(1, 2)
        if self.actor.vertices is None:
            return values.new_zeros(*values.shape[:3], self.space.hand.vertex_count)
        return self.actor.contact_logits(values).minimum(values[..., :1]).sigmoid()
