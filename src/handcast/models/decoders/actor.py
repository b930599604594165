"""Our own decoder, which the bundled models use. It carries an action through, and says when that is done."""

from dataclasses import replace
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from handcast.hands.skeleton import KEY_JOINTS
from handcast.models.actor.losses import actor_losses
from handcast.models.actor.network import ActorNetwork, Motion, is_aimed, varied
from handcast.models.actor.scheduling import scheduled
from handcast.models.actor.situation import situation_of
from handcast.models.batching import Track
from handcast.models.decoders.base import Component, Decoder, Forecast
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.progress import Schedule
from handcast.models.motion_base.hand_choice import sides_of
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.trajectory import Poses, channels, pack


class Actor(Decoder):
    components: ClassVar = {"actor": Component(ActorNetwork, actor_losses, (), "actor", takes_poses=False)}
    readers = ("actor",)
    default_steps = None
    light = True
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
        joints = motion.centre[..., None, :] + varied(motion.joints, self._changes(motion, noise))
        start, hedges = situation.centre[:, :, None] + situation.joints, situation.seen & (schedule.has_hold == 0)
        joints = joints + (1 - self.config.boldness) * hedges[..., None, None, None] * (start[:, :, None] - joints)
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

    def _changes(self, motion: Motion, noise: Noise) -> Float[Tensor, "rows 2 T 12"]:
        """Sample 0 is the best guess, the next take each alternative, likeliest first, and the rest draw one.

        Each has some of the others blended in.
        """
        logits, count, sample = self.actor.plan_logits(motion.state.mean(1)), self.config.plans, noise.sample[:, None]
        ranked = F.pad(logits.topk(count).indices, (1, 0), value=-1).gather(1, sample.clamp_max(count))
        chosen = ranked.where(sample <= count, (logits + noise.plans).argmax(-1, keepdim=True))
        blend = noise.flow[:, 1, :count] * torch.where(sample > count, 0.4, 0.05)
        shares = (chosen == torch.arange(count, device=chosen.device)) + blend
        return (self.actor.alternatives(motion) * shares[:, None, :, None, None]).sum(2)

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
