"""The networks together: how they sample, and how they are saved."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from handcast.errors import HandcastError
from handcast.hands.model import HandPose
from handcast.models import flow
from handcast.models.checkpoint import Checkpoint
from handcast.models.motion.batches import HAND_CHOICES, Batch, Observation, Sparse, Tracks
from handcast.models.motion.clearance import cleared
from handcast.models.motion.codebook import Codebook
from handcast.models.motion.config import MotionConfig
from handcast.models.motion.diffusion import LatentDiffusion
from handcast.models.motion.dit import Conditions, FlowDecoder
from handcast.models.motion.indexer import Indexer
from handcast.models.motion.inputs import Extras
from handcast.models.motion.layers import Decoded, Heads
from handcast.models.motion.objects import ObjectReader
from handcast.models.motion.quantiser import gumbel
from handcast.models.motion.steering import toward_point
from handcast.models.motion.trajectory import STATE, Anchor, TrajectorySpace, steady_wrists, unpack

STAGES = ("codebook", "indexer", "flow")
# Every stage, in order, with the stages that it builds on. Each trains the module of its name.
BUILDS_ON = {"codebook": (), "indexer": STAGES[:1], "flow": STAGES[:2], "objects": STAGES, "diffusion": STAGES[:1]}
_KIND = "motion model"


class Draws(NamedTuple):
    """All the chance in some samples. Sample 0 has none."""

    sample: Int[Tensor, " rows"]
    hands: Float[Tensor, "rows 3"]
    plans: Float[Tensor, "rows plans"]
    codes: Float[Tensor, "rows T levels codes"]
    noise: Float[Tensor, "rows T 207"]
    # For LatentActDiff, which draws anew at every step.
    seed: Int[Tensor, " rows"]

    @staticmethod
    def of(config: MotionConfig, samples: int, seed: Sequence[int], repeats: int) -> "Draws":
        """Each sample has a generator of its own, so it depends on neither the batch nor the count."""
        shapes = (
            (len(HAND_CHOICES),),
            (config.plans,),
            (config.horizon, config.levels, config.codes),
            (config.horizon, STATE),
        )
        # From NumPy, or torch would wake its threads to fill them, and those would spin against the graph's.
        hands, plans, codes, noise = (torch.from_numpy(np.zeros((repeats, samples, *s), np.float32)) for s in shapes)
        seeds = [k and int(np.random.default_rng([*seed, k]).integers(2**63)) for k in range(samples)]
        for k in range(1, samples):
            generator = torch.Generator().manual_seed(seeds[k])
            hands[:, k], plans[:, k] = gumbel(shapes[0], generator), gumbel(shapes[1], generator)
            codes[:, k] = gumbel(shapes[2], generator) * config.code_temperature
            noise[:, k] = torch.randn(shapes[3], generator=generator) * config.noise_scale
        drawn = (x.flatten(0, 1) for x in (hands, plans, codes, noise))
        return Draws._make([torch.arange(samples).repeat(repeats), *drawn, torch.tensor(seeds * repeats)])


class Request(NamedTuple):
    """Plain tensors with a row for each sample, in the frame of its last observed camera."""

    past: Tracks
    extras: Extras
    # An index in `HAND_CHOICES`, or −1 for the model to choose.
    hands: Int[Tensor, " rows"]
    draws: Draws


class Samples(NamedTuple):
    """In the frame of the last observed camera."""

    joints: Float[Tensor, "rows T 2 21 3"]
    wrist_rotations: Float[Tensor, "rows T 2 3 3"]
    camera: Float[Tensor, "rows T 4 4"]
    contacts: Float[Tensor, "rows T 2 vertices"]
    active: Bool[Tensor, "rows 2"]
    hands: Int[Tensor, " rows"]


class MotionNetwork(nn.Module):
    def __init__(self, config: MotionConfig, notice: str = "") -> None:
        super().__init__()
        self.config = config
        # The terms and credit that come with the weights.
        self.notice = notice
        self.trained: tuple[str, ...] = ()
        self.space = TrajectorySpace(config)
        self.codebook = Codebook(config)
        self.indexer = Indexer(config)
        self.flow = FlowDecoder(config)
        self.objects = ObjectReader(config) if config.seen.object_points else None
        self.diffusion = LatentDiffusion(config) if config.diffusion else None

    def extras(self, observation: Observation) -> Extras:
        """The optional inputs, as the indexer takes them."""
        extras = self.indexer.inputs.read(observation)[0]
        return self.objects(observation.object_points, extras) if self.objects and observation.object_points else extras

    def forward(self, request: Request, steps: int) -> Samples:
        """The indexer, then the flow decoder."""
        anchor = self.space.anchor(request.past)
        context, hands, path, latents = self._index(request, anchor)
        active = self.indexer.choices[hands]
        decoded = self._integrate(Conditions(latents, context, path, anchor.state, active), request.draws.noise, steps)
        if not self.config.steer:
            return self._samples(anchor, decoded, self.flow.heads, hands)
        # A hand that is unseen and takes no part is still best put where it would be if it did.
        both = self.indexer.plans(context, torch.full_like(hands, list(HAND_CHOICES).index("both"))).paths[:, 0]
        path = path.where((active | anchor.seen)[:, None, :, None], both)
        samples = self._samples(anchor, decoded, self.flow.heads, hands, path)
        return samples._replace(joints=samples.joints + toward_point(samples.joints, active, request.extras.aim))

    def kept_clear(self, samples: Samples, surface: Sparse | None) -> Samples:
        """The last step of steering, for the rows that have an object. It is too rare to belong in the fast graph."""
        if surface is None or not self.config.steer:
            return samples
        joints = surface.take(samples.joints)
        change = cleared(self.space, joints, surface.take(samples.contacts), surface.values) - joints
        return samples._replace(joints=samples.joints + surface.spread(change) * samples.active[:, None, :, None, None])

    def baseline(self, request: Request, extras: Extras, diffusion_steps: int | None = None) -> Samples:
        """LatentAct or, given steps, LatentActDiff. Both end in the codebook's decoder, which reads these `extras`."""
        past, anchor = request.past, self.space.anchor(request.past)
        if diffusion_steps and self.diffusion:
            context = self.diffusion.inputs.tokens(past, request.extras, anchor)
            hands = _choose_hands(self.diffusion.hand_logits(context), request)
            latents = self.diffusion.sample(context, hands, request.draws.seed, diffusion_steps)
        else:
            _, hands, _, latents = self._index(request, anchor)
        decoded = self.codebook.decode(latents, self.codebook.inputs.tokens(past, extras, anchor))
        return self._samples(anchor, decoded, self.codebook.heads, hands)

    def _index(self, request: Request, anchor: Anchor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The context, the choice of hands, the palms' path and the latents."""
        indexer, draws = self.indexer, request.draws
        context = indexer.encode(request.past, request.extras, anchor)
        hands = _choose_hands(indexer.hand_logits(context), request)
        plans = indexer.plans(context, hands)
        path = plans.paths[torch.arange(hands.shape[0], device=hands.device), _choose_plans(plans.logits, draws)]
        codes = (indexer.codes(context, hands, path) + draws.codes).argmax(-1)
        return context, hands, path, self.codebook.quantiser.lookup(codes)

    def _samples(
        self, anchor: Anchor, decoded: Decoded, heads: Heads, hands: Tensor, path: Tensor | None = None
    ) -> Samples:
        """Given a path, the hands follow it and keep within their joint limits."""
        active, hand = self.indexer.choices[hands], self.space.hand
        state, shape = self.space.decode(anchor, decoded.motion, decoded.shape, active, path)
        pose, camera = unpack(state)
        if path is not None:
            pose = HandPose(pose.position, steady_wrists(state), hand.limited(pose.fingers))
        contacts = state.new_zeros(*state.shape[:2], 2, hand.vertex_count)
        if self.config.seen.contacts:
            contacts = heads.contacts(decoded.features)[0].sigmoid() * active[:, None, :, None]
        return Samples(hand.joints(shape[:, None], pose), pose.rotation, camera, contacts, active, hands)

    def true_codes(self, batch: Batch, generator: torch.Generator) -> Int[Tensor, "frames levels"]:
        """The codes that the codebook gives a batch's futures, in the frames that have a hand."""
        target = self.space.target(self.space.anchor(batch.observation.past), batch)
        return self.codebook.encode(batch, target, generator).codes[batch.future.valid.any(-1)]

    def _integrate(self, given: Conditions, noise: Tensor, steps: int) -> Decoded:
        estimates: list[Decoded] = []

        def velocity(x: Tensor, t: Tensor, d: Tensor) -> Tensor:
            estimates[:] = [self.flow(x, t, d, given)]
            return flow.velocity_toward(estimates[0].motion, x, t)

        motion = flow.sample(velocity, noise, steps)
        return Decoded(motion, estimates[0].shape, estimates[0].features)

    def checkpoint(self, half: bool = False) -> Checkpoint:
        """`half` stores the networks, but not the statistics, in float16."""
        tensors = {
            name: tensor.half() if half and not name.startswith("space.") else tensor
            for name, tensor in self.state_dict().items()
        }
        facts = {"kind": _KIND, "config": asdict(self.config), "trained": self.trained, "notice": self.notice}
        return Checkpoint(tensors, facts)

    @classmethod
    def read(cls, path: Path) -> Self:
        checkpoint = Checkpoint.read(path, _KIND)
        try:
            config = TypeAdapter(MotionConfig).validate_python(checkpoint.facts["config"])
            # The config is believed only as far as the file could hold such a network.
            widths = (
                config.width,
                config.feedforward,
                config.seen.image_width,
                config.seen.text_width,
                config.seen.vlm_width,
            )
            counts = config.history, config.plans, config.levels * config.codes, config.flow_patch * config.width
            blocks = config.context_layers + config.flow_blocks + config.diffusion * config.diffusion_layers
            layers = blocks * (config.width + config.feedforward)
            if config.width * max(*widths, *counts, layers) > sum(
                tensor.numel() for tensor in checkpoint.tensors.values()
            ):
                raise KeyError("sizes")
            with torch.random.fork_rng(devices=[]):
                network = cls(config, checkpoint.facts["notice"])
            network.load_state_dict(checkpoint.tensors)
            network.trained = tuple(checkpoint.facts["trained"])
        except (ValidationError, KeyError, RuntimeError) as error:
            raise HandcastError(f"{path} has weights that do not fit its config; copy it again") from error
        return network


def _choose_hands(logits: Float[Tensor, "rows 3"], request: Request) -> Int[Tensor, " rows"]:
    """Only choices nearly as likely as the best are drawn, so no hand vanishes by chance."""
    plausible = logits > logits.amax(-1, keepdim=True) - 1.5
    drawn = (logits + request.draws.hands).where(plausible, -torch.inf).argmax(-1)
    return request.hands.where(request.hands >= 0, drawn)


def _choose_plans(logits: Float[Tensor, "rows plans"], draws: Draws) -> Int[Tensor, " rows"]:
    """Sample 0 takes the best guess, the next take each alternative, likeliest first, and the rest draw."""
    in_order = nn.functional.pad(logits.topk(logits.shape[1]).indices + 1, (1, 0))
    ranked = in_order.gather(1, draws.sample.clamp_max(logits.shape[1])[:, None])[:, 0]
    return ranked.where(draws.sample <= logits.shape[1], (logits + draws.plans).argmax(-1) + 1)
