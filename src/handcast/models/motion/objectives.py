"""The losses of the stages. Each is masked wherever the data lacks a hand, a camera or contacts."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from handcast.hands.model import HandPose
from handcast.models import flow
from handcast.models.batching import map_tensors
from handcast.models.motion.batches import Batch, Sparse
from handcast.models.motion.diffusion import NOISE_LEVELS, noised
from handcast.models.motion.dit import Conditions
from handcast.models.motion.indexer import Plans
from handcast.models.motion.layers import Decoded, Heads
from handcast.models.motion.network import MotionNetwork
from handcast.models.motion.pointer import Reading
from handcast.models.motion.quantiser import gumbel
from handcast.models.motion.trajectory import CAMERA, Anchor, Target, palms, unpack

Losses = dict[str, Tensor]

COMMITMENT, CONTACT, CONTACT_POSITIVE, SHAPE = 0.02, 0.1, 5.0, 0.1
# The weight of the flow decoder's contacts overlapping the true ones, as a soft F1.
OVERLAP = 0.2
# The share of the flow decoder's examples that get the true codes, and not the indexer's.
TRUE_CODES = 0.15
# Plans that are not the nearest still get this much of the loss, so that none strays for good.
_RELAXATION = 0.02
_CODED_ROWS = 16


def codebook_losses(network: MotionNetwork, batch: Batch, generator: torch.Generator) -> Losses:
    anchor, target = _prepare(network, batch)
    codebook = network.codebook
    latents, _, commitment = codebook.encode(batch, target, generator)
    decoded = codebook.decode(latents, codebook.context(batch.observation, anchor))
    hands, camera = slice(None, -CAMERA), slice(-CAMERA, None)
    pose = F.smooth_l1_loss(decoded.motion[..., hands], target.motion[..., hands], reduction="none")
    losses = {
        "pose": _mean(pose, target.weights[..., hands]),
        "camera": _mean((decoded.motion - target.motion)[..., camera].abs(), target.weights[..., camera]) / 4,
        "commitment": COMMITMENT * commitment,
    }
    losses |= _shape_and_contacts(codebook.heads, decoded, batch, target)
    if codebook.heads.contact and batch.contacts and not network.config.seen.contact_mesh:
        losses["contact centroid"] = CONTACT * _centroid_loss(network, decoded, batch, batch.contacts, target)
    return losses


def indexer_losses(network: MotionNetwork, batch: Batch, generator: torch.Generator) -> Losses:
    anchor, target = _prepare(network, batch)
    context, reading = network.indexer.context(batch.observation, anchor)
    return _indexing_losses(network, batch, generator, anchor, target, context) | _location_losses(reading, batch)


def flow_losses(network: MotionNetwork, batch: Batch, generator: torch.Generator) -> Losses:
    anchor, target = _prepare(network, batch)
    with torch.no_grad():
        context = network.indexer.context(batch.observation, anchor).tokens
    return _decoding_losses(network, batch, generator, anchor, target, context)


def object_losses(network: MotionNetwork, batch: Batch, generator: torch.Generator) -> Losses:
    """Those of the indexer and of the flow decoder, which reach the object's reader through the frozen networks."""
    anchor, target = _prepare(network, batch)
    extras = network.extras(batch.observation)
    given = network, batch, generator, anchor, target
    context = network.indexer.encode(batch.observation.past, extras, anchor)
    losses = _indexing_losses(*given, context) | _decoding_losses(*given, context)
    if batch.point:
        aim = extras.aim[batch.point.present]
        losses["guess"] = 3 * _mean((aim[:, :3] - batch.point.values).norm(dim=-1), aim[:, 3] < 0)
    return losses


def diffusion_losses(network: MotionNetwork, batch: Batch, generator: torch.Generator) -> Losses:
    anchor, target = _prepare(network, batch)
    diffusion, hands = network.diffusion, _true_hands(batch)
    assert diffusion is not None
    with torch.no_grad():
        latents = network.codebook.encode(batch, target, generator).latents
    level = torch.randint(1, NOISE_LEVELS + 1, hands.shape, generator=generator).to(latents.device)
    x = noised(latents, level, torch.randn(latents.shape, generator=generator).to(latents))
    context, reading = diffusion.inputs(batch.observation, anchor)
    errors = (diffusion(x, level, context, hands) - latents).square()
    losses = {
        "latents": 4 * _mean(errors, batch.future.valid.any(-1, keepdim=True)),
        "hands": 0.2 * F.cross_entropy(diffusion.hand_logits(context), hands),
    }
    return losses | _location_losses(reading, batch)


OBJECTIVES: dict[str, Callable[[MotionNetwork, Batch, torch.Generator], Losses]] = {
    "codebook": codebook_losses,
    "indexer": indexer_losses,
    "flow": flow_losses,
    "objects": object_losses,
    "diffusion": diffusion_losses,
}


def _indexing_losses(
    network: MotionNetwork, batch: Batch, generator: torch.Generator, anchor: Anchor, target: Target, context: Tensor
) -> Losses:
    indexer, hands = network.indexer, _true_hands(batch)
    plans = indexer.plans(context, hands)
    errors = _plan_errors(plans, anchor, target, batch)
    nearest = errors[:, 1:].argmin(-1)
    # The codes are most of the work and the plans most of the error, so a few rows serve for the codes.
    few = max(_CODED_ROWS, len(hands) // 4)
    with torch.no_grad():
        codes = network.codebook.encode(batch.first(few), map_tensors(target, lambda t: t[:few]), generator).codes
    logits = indexer.codes(context[:few], hands[:few], _teaching_path(plans, nearest, generator)[:few].detach())
    code_loss = F.cross_entropy(logits.flatten(0, 2), codes.flatten(), reduction="none").view_as(codes)
    return {
        "codes": 0.1 * _mean(code_loss, batch.future.valid[:few].any(-1, keepdim=True)),
        "hands": 0.2 * F.cross_entropy(indexer.hand_logits(context), hands),
        "best guess": 10 * errors[:, 0].mean(),
        # The best guess competes too, so the alternatives are not spent on what it covers.
        "nearest plan": 10 * (errors.amin(-1) + _RELAXATION * errors[:, 1:].mean(-1)).mean(),
        "plan choice": 0.05 * F.cross_entropy(plans.logits, nearest),
    }


def _decoding_losses(
    network: MotionNetwork, batch: Batch, generator: torch.Generator, anchor: Anchor, target: Target, context: Tensor
) -> Losses:
    indexer, hands = network.indexer, _true_hands(batch)
    with torch.no_grad():
        plans = indexer.plans(context, hands)
        path = _teaching_path(plans, _plan_errors(plans, anchor, target, batch)[:, 1:].argmin(-1), generator)
        logits = indexer.codes(context, hands, path)
        # In use the codes are the likeliest ones or drawn ones, and never the true ones.
        temperature = network.config.code_temperature * _chance(0.5, logits, generator)
        codes = (logits + temperature * gumbel(logits.shape, generator).to(logits)).argmax(-1)
        true_codes = network.codebook.encode(batch, target, generator).codes
        codes = true_codes.where(_chance(TRUE_CODES, codes, generator), codes)
    latents = network.codebook.quantiser.lookup(codes)
    given = Conditions(latents, context, path, anchor.state, indexer.choices[hands])

    def velocity(x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        decoded = network.flow(x, t, d, map_tensors(given, lambda tensor: tensor[: len(x)]))
        return flow.velocity_toward(decoded.motion, x, t)

    problem = flow.flow_problem(target.motion, velocity, generator)
    decoded = network.flow(problem.x, problem.t, problem.d, given)
    predicted = flow.velocity_toward(decoded.motion, problem.x, problem.t)
    losses = {"velocity": flow.flow_loss(predicted, problem, target.weights)}
    return losses | _shape_and_contacts(network.flow.heads, decoded, batch, target, OVERLAP)


@torch.no_grad()
def _prepare(network: MotionNetwork, batch: Batch) -> tuple[Anchor, Target]:
    with torch.autocast(batch.future.joints.device.type, enabled=False):
        anchor = network.space.anchor(batch.observation.past)
        return anchor, network.space.target(anchor, batch)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights.expand_as(values)
    return (values * weights).sum() / weights.sum().clamp_min(1e-8)


def _chance(probability: float, like: Tensor, generator: torch.Generator) -> Tensor:
    """A flag for each row, shaped to broadcast against `like`."""
    return (torch.rand(len(like), *[1] * (like.ndim - 1), generator=generator) < probability).to(like.device)


def _true_hands(batch: Batch) -> Tensor:
    """The index in `HAND_CHOICES`."""
    left, right = batch.future.valid.any(1).long().unbind(-1)
    return left + 2 * right - 1


def _plan_errors(plans: Plans, anchor: Anchor, target: Target, batch: Batch) -> Tensor:
    true = palms(target.state) - palms(anchor.state)[:, None]
    distances, valid = (plans.paths - true[:, None]).norm(dim=-1), batch.future.valid[:, None]
    return (distances * valid).sum((2, 3)) / valid.sum((2, 3))


def _teaching_path(plans: Plans, nearest: Tensor, generator: torch.Generator) -> Tensor:
    """The nearest plan or, at times, the best guess, so that what follows learns to serve both."""
    chosen = (nearest + 1) * _chance(0.7, nearest, generator)
    return plans.paths[torch.arange(len(chosen)), chosen]


def _shape_and_contacts(heads: Heads, decoded: Decoded, batch: Batch, target: Target, overlap: float = 0) -> Losses:
    valid = batch.future.valid
    shape = F.smooth_l1_loss(decoded.shape, target.shape, reduction="none")
    losses = {"shape": SHAPE * _mean(shape, valid.any(1)[..., None])}
    if heads.contact and batch.contacts:
        logits, _ = heads.contacts(decoded.features[batch.contacts.present])
        bce = F.binary_cross_entropy_with_logits(
            logits, batch.contacts.values.float(), reduction="none", pos_weight=logits.new_tensor(CONTACT_POSITIVE)
        )
        losses["contacts"] = CONTACT * _mean(bce.mean(-1), valid[batch.contacts.present])
        if overlap:
            guessed, true = (
                x * valid[batch.contacts.present][..., None] for x in (logits.sigmoid(), batch.contacts.values)
            )
            losses["contact overlap"] = overlap * (
                1 - (2 * (guessed * true).sum() + 1) / (guessed.sum() + true.sum() + 1)
            )
    return losses


def _centroid_loss(network: MotionNetwork, decoded: Decoded, batch: Batch, contacts: Sparse, target: Target) -> Tensor:
    # Every fifth frame is enough, and spares most of the skinning.
    rows, frames, space = contacts.present, slice(None, None, 5), network.space
    touching = contacts.values[:, frames] * batch.future.valid[rows][:, frames, :, None].float()
    with torch.no_grad():
        pose, _ = unpack(target.state[rows][:, frames])
        upright = HandPose(0 * pose.position, torch.eye(3).to(touching).expand_as(pose.rotation), pose.fingers)
        shape = space.mean_shape + target.shape[rows] * space.shape_spread
        vertices = space.hand.vertices(shape[:, None], upright)
        centroids = (touching[..., None] * vertices).sum(-2) / touching.sum(-1, keepdim=True).clamp_min(1e-6)
    _, predicted = network.codebook.heads.contacts(decoded.features[rows][:, frames])
    return _mean((predicted - 10 * centroids).abs(), touching.amax(-1, keepdim=True) > 0.5)


def _location_losses(reading: Reading | None, batch: Batch) -> Losses:
    """For pictures that show the contact point: cross-entropy against a blob around it, and the guess's distance."""
    image, point = batch.observation.image, batch.point
    if not (reading and image and point):
        return {}
    points = point.spread(point.values)[image.features.present]
    squares = image.patches_from(points[:, None, :2] / points[:, None, 2:].clamp_min(1e-3))
    in_view = (points[:, 2] > 0) & (squares.amin(-1) < 1)
    place = F.cross_entropy(reading.logits.float(), (-2 * squares).softmax(-1), reduction="none")
    losses = {"location": 0.2 * _mean(place, in_view)}
    if reading.guess is not None:
        # Where it points at the wrong thing, its guess has nothing to learn.
        found = squares.gather(1, reading.logits.argmax(-1, keepdim=True))[:, 0] < 2.5
        losses["guess"] = 3 * _mean((reading.guess[:, :3] - points).norm(dim=-1), in_view & found)
    return losses
