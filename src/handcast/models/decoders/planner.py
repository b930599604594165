"""A decoder of our own: CoherentHand with a plan beside the codes.

Its indexer proposes a few plans, each a path for the palms, and predicts codes for one of them. Plan 0 is the best
single guess; the others divide the possible futures between them. Its DiT sees the plan and the inputs as well as the
latents, and the palms are then moved onto the plan. So the plan makes the forecast, and the codes add little.
"""

from typing import ClassVar

import torch
from jaxtyping import Float, Int
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from handcast.models.batching import Losses, Track, masked_mean, rows_of
from handcast.models.coherenthand.codebook import Codebook
from handcast.models.coherenthand.dit import FlowDiT
from handcast.models.coherenthand.indexer import IndexerBase
from handcast.models.coherenthand.losses import code_loss, denoised, shape_and_contact_losses
from handcast.models.coherenthand.quantiser import ResidualQuantiser
from handcast.models.decoders.base import CODEBOOK, Component, Decoder, Forecast
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.observation import Example
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import HAND_CHOICES, choice_of, sides_of
from handcast.models.motion_base.layers import mlp
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.plans import chosen_plans, plan_losses
from handcast.models.motion_base.trajectory import CAMERA, HAND, STATE, Poses, Target, palms
from handcast.models.randomness import gumbel, some_rows

# The palms' offsets from the anchor, in metres.
Plan = Float[Tensor, "batch T 2 3"]
# A plan is a straight line between this many knots, and is joined over this many frames.
_KNOTS, _JOINING = 7, 8
_CODED_ROWS = 16
# The share of the DiT's examples that get the true codes, and not the indexer's.
_TRUE_CODES = 0.15
# The weight of the contacts overlapping the true ones, as a soft F1.
_OVERLAP = 0.2


class PlanningIndexer(IndexerBase):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__(config, config.horizon)
        width = config.width
        self.paths = mlp(2 * width, config.feedforward, (config.plans + 1) * _KNOTS * 3, config.dropout)
        self.plan_logits = mlp(width, width, config.plans)
        self.embed_plan = nn.Linear(6, width)

    def plans(self, context: Tensor, hands: Tensor) -> tuple[Float[Tensor, "batch plans+1 T 2 3"], Tensor]:
        """The plans, and logits of each after the first being the nearest."""
        summary = context.mean(1) + self.embed_hands(hands)
        knots = self.paths(torch.cat([context[:, :2], summary[:, None].expand(-1, 2, -1)], -1)).float()
        knots = knots.unflatten(-1, (-1, _KNOTS))
        plans = F.interpolate(knots.flatten(1, 2), self.config.horizon, mode="linear", align_corners=True)
        plans = 0.1 * plans.unflatten(1, (2, -1, 3)).permute(0, 2, 4, 1, 3)
        # The alternatives are offsets from the best guess, so they need only learn how they differ.
        plans = torch.cat([plans[:, :1], plans[:, :1].detach() + plans[:, 1:]], 1)
        return plans * sides_of(hands)[:, None, None, :, None], self.plan_logits(summary).float()

    def codes(self, context: Tensor, hands: Tensor, plan: Plan) -> Float[Tensor, "batch T levels codes"]:
        queries = self.queries + self.embed_plan(10 * plan.flatten(-2)) + self.embed_hands(hands)[:, None]
        return self._logits(queries, context)

    def choose_plan(self, context: Tensor, hands: Tensor, noise: Noise) -> Plan:
        plans, logits = self.plans(context, hands)
        return _picked(plans, chosen_plans(logits, noise))

    def latents(
        self, context: Tensor, hands: Tensor, noise: Noise, quantiser: ResidualQuantiser, plan: Plan | None = None
    ) -> Tensor:
        plan = self.choose_plan(context, hands, noise) if plan is None else plan
        return quantiser.lookup((self.codes(context, hands, plan) + noise.codes).argmax(-1))


class PlannedDiT(FlowDiT):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__(config, start_width=STATE + 2 + 2 * config.width)
        self.embed_plan = nn.Linear(6, config.width)
        self.embed_context = nn.Linear(config.width, config.width)

    def planned_conditions(
        self, latents: Tensor, start: Tensor, active: Tensor, plan: Plan, context: Tensor
    ) -> tuple[Tensor, ...]:
        by_frame = self.embed_latents(latents) + self.embed_plan(20 * plan.flatten(-2))
        whole = self.embed_start(torch.cat([start, active, context[:, :2].flatten(1)], -1))
        return active, by_frame, whole, self.embed_context(context)


def planning_losses(
    codebook: Codebook,
    indexer: PlanningIndexer,
    batch: Example,
    target: Target,
    encoding: Encoding,
    generator: Generator,
) -> Losses:
    context, hands = indexer.context(batch.observation.past, target.anchor, encoding), choice_of(target.poses.valid)
    plans, logits = indexer.plans(context, hands)
    errors = _errors(plans, batch, target)
    nearest, choice = plan_losses(errors, logits)
    # The codes are most of the work and the plans most of the error, so a few rows serve for the codes.
    few = slice(max(_CODED_ROWS, len(hands) // 4))
    codes = codebook.encode(rows_of(batch, few), rows_of(target, few), generator).codes
    predicted = indexer.codes(context[few], hands[few], _teaching_plan(plans, errors, generator)[few].detach())
    return {
        "codes": 0.1 * code_loss(predicted, codes, batch.future.valid[few]),
        "hands": indexer.hand_loss(context, hands),
        "best guess": 10 * errors[:, 0].mean(),
        "nearest plan": 10 * nearest.mean(),
        "plan choice": 0.05 * choice.mean(),
    }


def planned_flow_losses(
    codebook: Codebook,
    indexer: PlanningIndexer,
    dit: PlannedDiT,
    batch: Example,
    target: Target,
    encoding: Encoding,
    generator: Generator,
) -> Losses:
    context, active = indexer.context(batch.observation.past, target.anchor, encoding), target.poses.valid
    with torch.no_grad():
        plans, _ = indexer.plans(context, choice_of(active))
        plan = _teaching_plan(plans, _errors(plans, batch, target), generator)
        logits = indexer.codes(context, choice_of(active), plan)
        # In use the codes are the likeliest ones or drawn ones, and never the true ones.
        temperature = indexer.config.code_temperature * some_rows(0.5, logits, generator)
        codes = (logits + temperature * gumbel(logits.shape, generator)).argmax(-1)
        codes = codebook.encode(batch, target, generator).codes.where(some_rows(_TRUE_CODES, codes, generator), codes)
    conditions = dit.planned_conditions(codebook.quantiser.lookup(codes), target.anchor.state, active, plan, context)
    decoded, error = denoised(dit, conditions, target, generator)
    losses = {"velocity": masked_mean(error**2, target.weights)}
    return losses | shape_and_contact_losses(dit.heads, decoded, batch, target, _OVERLAP)


class Planner(Decoder):
    components: ClassVar = {
        "codebook": CODEBOOK,
        "indexer": Component(PlanningIndexer, planning_losses, ("codebook",), "indexer"),
        "flow": Component(PlannedDiT, planned_flow_losses, ("codebook", "indexer"), "indexer"),
    }
    readers = ("indexer",)
    codebook: Codebook
    indexer: PlanningIndexer
    flow: PlannedDiT

    def __call__(
        self, past: Track, anchor: Poses, encodings: dict[str, Encoding], hands: Tensor, noise: Noise, steps: int
    ) -> Forecast:
        indexer = self.indexer
        context = indexer.context(past, anchor, encodings["indexer"])
        hands = indexer.choose_hands(context, hands, noise.hands)
        plan, active = indexer.choose_plan(context, hands, noise), sides_of(hands)
        latents = indexer.latents(context, hands, noise, self.codebook.quantiser, plan)
        conditions = self.flow.planned_conditions(latents, anchor.state, active, plan, context)
        motion, shape, features = self.flow.integrate(noise.flow, steps, conditions)
        poses = self.space.decode(anchor, motion, shape, active)
        if self.config.follow_plans:
            # A hand that is unseen and takes no part is still best put where it would be if it did.
            both = indexer.plans(context, torch.full_like(hands, HAND_CHOICES.index("both")))[0][:, 0]
            poses = _following(poses, anchor, plan.where((active | anchor.valid)[:, None, :, None], both))
        return Forecast(poses, self.flow.heads.contacts(features))


def _following(poses: Poses, anchor: Poses, plan: Plan) -> Poses:
    """Each wrist is moved so that its palm follows the plan; gradually, since a plan is too coarse to join the past."""
    share = (torch.arange(plan.shape[1], device=plan.device) / _JOINING).clamp_max(1)[:, None, None]
    strays = (plan - palms(poses.state - anchor.state[:, None])) * share.where(anchor.valid[:, None, :, None], 1)
    return poses._replace(state=poses.state + F.pad(F.pad(strays, (0, HAND - 3)).flatten(-2), (0, CAMERA)))


def _picked(plans: Tensor, chosen: Int[Tensor, " batch"]) -> Plan:
    return plans[torch.arange(chosen.shape[0], device=chosen.device), chosen]


def _errors(plans: Tensor, batch: Example, target: Target) -> Float[Tensor, "batch plans+1"]:
    true = palms(target.poses.state - target.anchor.state[:, None])
    distances, valid = (plans - true[:, None]).norm(dim=-1), batch.future.valid[:, None]
    return (distances * valid).sum((2, 3)) / valid.sum((2, 3))


def _teaching_plan(plans: Tensor, errors: Tensor, generator: Generator) -> Plan:
    """The nearest alternative or, at times, the best guess, so that what follows learns to serve both."""
    nearest = errors[:, 1:].argmin(-1) + 1
    return _picked(plans, nearest * some_rows(0.7, nearest, generator))
