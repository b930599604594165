"""Settles a schedule, and then gives the coefficients of the curves that each hand follows."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from handcast.hands.registry import VERTEX_COUNTS
from handcast.hands.skeleton import JOINTS
from handcast.models.actor.curves import BROAD, CURVES, DYING, SHORTEST_VERB, curves
from handcast.models.actor.drift import Drift
from handcast.models.actor.situation import LAGS, PULLS, Situation, feature_count
from handcast.models.batching import Track
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.encoder import InputReader
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.progress import Schedule
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import HAND_CHOICES, HandChooser
from handcast.models.motion_base.layers import mlp

# The numbers that describe a change of the hand's shape, its contacts, the other hand and the sentence's verb.
_SHAPE, _CONTACT, _OTHER, _VERB = 32, 12, 64, 64
# Each curve moves the fingertips' centroid, freely and along the pulls; maps the joints around it linearly; and adds
# to those, and to the contacts.
_CHANNELS = [3, PULLS, 9, _SHAPE, 1 + _CONTACT]
# The inputs that are taken as they are, and their shapes.
_PLAIN = {
    "point": (4,),
    "destination": (4,),
    "size": (2,),
    "up": (4,),
    "touching": (2, 1),
    "schedule": (2, len(Schedule._fields)),
}


class Guess(NamedTuple):
    """Of a schedule. The first two are logits."""

    leads: Float[Tensor, "batch 2"]
    from_above: Float[Tensor, "batch 2"]
    hold: Float[Tensor, "batch 2"]
    verb: Float[Tensor, "batch 2"]


class Motion(NamedTuple):
    """The best guess, in each hand's own axes."""

    centre: Float[Tensor, "batch 2 T 3"]
    joints: Float[Tensor, "batch 2 T 21 3"]
    # The logit that the hand touches anything, and then what tells where.
    contacts: Float[Tensor, "batch 2 T values"]
    curves: Float[Tensor, "batch 2 T curves"]
    state: Float[Tensor, "batch 2 width"]


class PlainReader(InputReader):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.add_encoders(config)
        self._acts = config.data.width("schedule") > 0

    def read(self, observation: Observation) -> Encoding:
        """An aimed action goes by geometry alone, and so is the same in a real picture as in a simulated one."""
        inputs, camera = observation.inputs, observation.past.camera
        plain = {name: inputs.get(name, camera.new_zeros(len(camera), *shape)) for name, shape in _PLAIN.items()}
        if "image" in inputs and self._acts:
            inputs = inputs | {"image": inputs["image"] * ~is_aimed(plain)[..., None]}
        encoding = super().read(observation._replace(inputs=inputs))
        return encoding._replace(tokens=encoding.tokens | plain)


class Block(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.norm, self.other = nn.LayerNorm(config.width), nn.Linear(config.width, _OTHER)
        self.mlp = mlp(config.width + _OTHER, config.feedforward, config.width, config.dropout)

    def forward(self, state: Float[Tensor, "batch 2 width"]) -> Float[Tensor, "batch 2 width"]:
        own = self.norm(state)
        return state + self.mlp(torch.cat([own, self.other(own).flip(1)], -1))


class ActorNetwork(HandChooser):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.inputs = PlainReader(config)
        self.blur, self.embed = nn.Dropout(config.dropout), nn.Linear(feature_count(config.history), width)
        self.before = nn.Sequential(*(Block(config) for _ in range(config.context_layers)))
        self.which_hands = nn.Linear(2 * width, len(HAND_CHOICES))
        self.guess = nn.Sequential(nn.LayerNorm(width), mlp(width, _OTHER, len(Guess._fields)))
        self.embed_schedule = mlp(8, _OTHER, width)
        self.after = nn.Sequential(*(Block(config) for _ in range(config.flow_blocks)), nn.LayerNorm(width))
        self.coefficients = nn.Linear(width + _VERB, CURVES * sum(_CHANNELS))
        self.roles = nn.Linear(2, width, bias=False)
        self.verb = nn.Sequential(nn.LayerNorm(width), mlp(width, width // 2, _VERB), nn.LayerNorm(_VERB))
        self.shapes = nn.Linear(_SHAPE, 3 * JOINTS, bias=False)
        self.first_contacts = nn.Linear(width, 1 + _CONTACT)
        self.vertices = mlp(_CONTACT, _OTHER, VERTEX_COUNTS[config.contact_mesh]) if config.data.contacts else None
        self.others = nn.Linear(width, config.plans * (BROAD.stop - BROAD.start) * 12)
        self.plan_logits = nn.Linear(width, config.plans)
        self.head = nn.Linear(width, len(LAGS) * (DYING.stop - DYING.start))
        self.drift = Drift(config)
        for parameter in (*self.coefficients.parameters(), *self.head.parameters()):
            nn.init.zeros_(parameter)
        nn.init.normal_(self.others.weight, std=0.2 * width**-0.5)

    def context(self, situation: Situation, encoding: Encoding) -> Float[Tensor, "batch 2 width"]:
        tokens = [values for name, values in encoding.tokens.items() if name not in _PLAIN]
        features = torch.cat([self.blur(situation.motion), situation.features], -1)
        return self.before(self.embed(features) + torch.cat(tokens, 1).sum(1, keepdim=True))

    def guessed(self, context: Tensor) -> Guess:
        """Each hand's guess holds if it is the one that leads."""
        leads, from_above, hold, verb = self.guess(context).float().unbind(-1)
        return Guess(leads, from_above, 20 * (1 + hold), SHORTEST_VERB + 30 * nn.functional.softplus(verb + 1))

    def forward(self, context: Tensor, encoding: Encoding, situation: Situation, schedule: Schedule) -> Motion:
        _, has_end, leads, from_above, hold, end = schedule
        times = hold / 30, end / 60, (hold / 6).tanh(), (end / 10).tanh(), (hold / (end - hold).clamp_min(1)).tanh()
        state = self.after(context + self.embed_schedule(2 * torch.stack([has_end, leads, from_above, *times], -1)))
        # A verb's form hardly depends on how things stand, and is learned much sooner by this short path. It does
        # depend on which hand leads, and on the side, since a mirror reverses a turn.
        roles = torch.stack([2 * leads - 1, leads.new_tensor([-1, 1]).expand_as(leads)], -1)
        verb = self.verb(encoding.tokens["text"] + 0.3 * self.roles(roles)) * schedule.has_hold[..., None]
        coefficients, first = (
            self.coefficients(torch.cat([state, 2 * verb], -1)).float(),
            self.first_contacts(state).float(),
        )
        with torch.autocast(state.device.type, enabled=False):
            basis = curves(schedule, situation.seen, self.config.horizon)
            free, pulled, linear, shape, contacts = (basis @ coefficients.unflatten(-1, (CURVES, -1))).split(
                _CHANNELS, -1
            )
            centre = situation.centre[:, :, None] + 0.03 * free + 0.2 * pulled @ situation.pulls
            joints = situation.mapped(0.1 * linear) + 0.02 * self.shapes(shape).unflatten(-1, (JOINTS, 3))
        return Motion(centre, situation.joints[:, :, None] + joints, first[:, :, None] + 2 * contacts, basis, state)

    def alternatives(self, motion: Motion) -> Float[Tensor, "batch 2 plans T 12"]:
        """Other futures, each as a shift of the best guess and a linear map of its joints."""
        coefficients = self.others(motion.state).float().unflatten(-1, (self.config.plans, -1, 12))
        return motion.curves[:, :, None, :, BROAD] @ coefficients * motion.curves.new_tensor([0.04] * 3 + [0.1] * 9)

    def contact_logits(self, values: Float[Tensor, "*batch values"]) -> Float[Tensor, "*batch vertices"]:
        """Of each vertex, if the hand touches anything."""
        assert self.vertices is not None
        return 2 * self.vertices(values[..., 1:]).float() - 2

    def travel(self, motion: Motion, past: Track) -> Float[Tensor, "batch T 3"]:
        """The head's last velocity, carried on for as long as is useful. Its turn is better not forecast at all."""
        gains = self.head(motion.state.mean(1)).float().unflatten(-1, (-1, len(LAGS)))
        places = past.camera[..., :3, 3]
        moves = torch.stack([(places[:, -1] - places[:, max(-places.shape[1], -1 - lag)]) / lag for lag in LAGS], 1)
        return places[:, -1:] + motion.curves[:, 0, :, DYING] @ gains @ moves


def varied(joints: Float[Tensor, "*batch n 3"], changes: Float[Tensor, "*batch 12"]) -> Float[Tensor, "*batch n 3"]:
    return joints + changes[..., None, :3] + joints @ changes[..., 3:].unflatten(-1, (3, 3))


def is_aimed(given: dict[str, Tensor]) -> Bool[Tensor, "batch 1"]:
    """Whether the hands are sent somewhere, hold something or have a schedule, so that there is an action to finish."""
    marks = given["point"][:, 3:], given["destination"][:, 3:], given["touching"][..., 0], given["schedule"][..., 0]
    return torch.cat(marks, -1).amax(-1, keepdim=True) > 0
