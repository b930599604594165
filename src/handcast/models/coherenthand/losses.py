"""The losses of the three stages. Each is masked wherever the data lacks a hand, a camera or contacts."""

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from handcast.hands.model import HandPose
from handcast.models import flow
from handcast.models.batching import Losses, masked_mean, rows_of
from handcast.models.coherenthand.codebook import Codebook
from handcast.models.coherenthand.dit import FlowDiT
from handcast.models.coherenthand.indexer import NO_KEY, Indexer
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.observation import Example
from handcast.models.motion_base.hand_choice import choice_of
from handcast.models.motion_base.layers import Decoded, Heads
from handcast.models.motion_base.trajectory import CAMERA, Target, unpack
from handcast.models.randomness import some_rows

COMMITMENT, CONTACT, CONTACT_POSITIVE, SHAPE = 0.02, 0.1, 5.0, 0.1
# The share of examples in which the indexer is given the true key; and in which the flow decoder gets the true codes.
_KEYED, _TRUE_CODES = 0.4, 0.1
# The share of the flow decoder's examples that are pure noise, which is all that its one step ever meets.
_PURE_NOISE = 0.4
# Of the adaptive weights in its loss.
_ERROR_FLOOR, _TEMPERING = 0.01, 0.8


def codebook_losses(
    codebook: Codebook, batch: Example, target: Target, encoding: Encoding, generator: Generator
) -> Losses:
    latents, _, commitment = codebook.encode(batch, target, generator)
    decoded = codebook.decode(latents, batch.observation.past, target.anchor, encoding)
    hands, camera = slice(None, -CAMERA), slice(-CAMERA, None)
    pose = F.smooth_l1_loss(decoded.motion[..., hands], target.motion[..., hands], reduction="none")
    losses = {
        "pose": masked_mean(pose, target.weights[..., hands]),
        "camera": masked_mean((decoded.motion - target.motion)[..., camera].abs(), target.weights[..., camera]) / 4,
        "commitment": COMMITMENT * commitment,
    }
    if codebook.heads.contact and batch.contacts is not None and not codebook.heads.config.data.contact_mesh:
        losses["contact centroid"] = CONTACT * _centroid_loss(codebook.heads, decoded, batch, target)
    return losses | shape_and_contact_losses(codebook.heads, decoded, batch, target)


def indexer_losses(
    codebook: Codebook, indexer: Indexer, batch: Example, target: Target, encoding: Encoding, generator: Generator
) -> Losses:
    """Cross-entropy throughout."""
    context, hands = indexer.context(batch.observation.past, target.anchor, encoding), choice_of(target.poses.valid)
    codes = codebook.encode(batch, target, generator).codes
    logits = indexer.codes(context, hands, _teaching_key(indexer, codes, batch, generator), codebook.quantiser)
    key = F.cross_entropy(indexer.keys(context, hands), codes[:, indexer.key_frame, 0], reduction="none")
    return {
        "codes": code_loss(logits, codes, batch.future.valid),
        "key": 0.15 * masked_mean(key, batch.future.valid[:, indexer.key_frame].any(-1)),
        "hands": indexer.hand_loss(context, hands),
    }


def flow_losses(
    codebook: Codebook,
    indexer: Indexer,
    dit: FlowDiT,
    batch: Example,
    target: Target,
    encoding: Encoding,
    generator: Generator,
) -> Losses:
    """Mostly on the indexer's latents, since the decoder never meets the true ones in use."""
    context, active = indexer.context(batch.observation.past, target.anchor, encoding), target.poses.valid
    true_latents, codes, _ = codebook.encode(batch, target, generator)
    logits = indexer.codes(
        context, choice_of(active), _teaching_key(indexer, codes, batch, generator), codebook.quantiser
    )
    latents = true_latents.where(some_rows(_TRUE_CODES, true_latents, generator), codebook.quantiser.expected(logits))
    conditions = dit.conditions(latents, target.anchor.state, active)
    decoded, error = denoised(dit, conditions, target, generator, _PURE_NOISE)
    losses = {"velocity": flow.tempered_loss(error, target.weights, (2,), _ERROR_FLOOR, _TEMPERING)}
    return losses | shape_and_contact_losses(dit.heads, decoded, batch, target)


def code_loss(logits: Tensor, codes: Tensor, valid: Tensor) -> Tensor:
    losses = F.cross_entropy(logits.flatten(0, 2), codes.flatten(), reduction="none").view_as(codes)
    return masked_mean(losses, valid.any(-1, keepdim=True))


def denoised(
    dit: FlowDiT, conditions: tuple[Tensor, ...], target: Target, generator: Generator, pure_noise: float = 0.0
) -> tuple[Decoded, Tensor]:
    """The DiT's answer to a noised future, and its error: that of its velocity, times 1 − t."""

    def velocity(x: Tensor, t: Tensor, d: Tensor) -> Tensor:
        return flow.velocity_toward(dit(x, t, d, *rows_of(conditions, slice(len(x)))).motion, x, t)

    problem = flow.flow_problem(target.motion, velocity, generator, noise_share=pure_noise)
    decoded = dit(problem.x, problem.t, problem.d, *conditions)
    return decoded, flow.data_error(decoded.motion, problem)


def shape_and_contact_losses(
    heads: Heads, decoded: Decoded, batch: Example, target: Target, overlap: float = 0
) -> Losses:
    """`overlap` weighs a soft F1, which is not among the paper's losses."""
    shape = F.smooth_l1_loss(decoded.shape, target.shape, reduction="none")
    losses = {"shape": SHAPE * masked_mean(shape, target.poses.valid[..., None])}
    if heads.contact and batch.contacts is not None:
        rows = batch.has_contacts
        (logits, _), valid = heads.contact_logits(decoded.features[rows]), batch.future.valid[rows]
        true, positive = batch.contacts[rows].float(), logits.new_tensor(CONTACT_POSITIVE)
        bce = F.binary_cross_entropy_with_logits(logits, true, reduction="none", pos_weight=positive)
        losses["contacts"] = CONTACT * masked_mean(bce.mean(-1), valid)
        if overlap:
            guessed, true = logits.sigmoid() * valid[..., None], true * valid[..., None]
            f1 = (2 * (guessed * true).sum() + 1) / (guessed.sum() + true.sum() + 1)
            losses["contact overlap"] = overlap * (1 - f1)
    return losses


def _teaching_key(indexer: Indexer, codes: Tensor, batch: Example, generator: Generator) -> Tensor:
    key, known = codes[:, indexer.key_frame, 0], batch.future.valid[:, indexer.key_frame].any(-1)
    return key.where(known & some_rows(_KEYED, key, generator), NO_KEY)


def _centroid_loss(heads: Heads, decoded: Decoded, batch: Example, target: Target) -> Tensor:
    # Every fifth frame is enough, and spares most of the skinning.
    assert batch.contacts is not None
    some = batch.has_contacts, slice(None, None, 5)
    touching = batch.contacts[some] * batch.future.valid[some][..., None].float()
    with torch.no_grad():
        pose, _ = unpack(target.poses.state[some])
        upright = HandPose(0 * pose.position, torch.eye(3).to(touching).expand_as(pose.rotation), pose.fingers)
        vertices = heads.hand.vertices(target.poses.shape[batch.has_contacts, None], upright)
        centroids = (touching[..., None] * vertices).sum(-2) / touching.sum(-1, keepdim=True).clamp_min(1e-6)
    _, predicted = heads.contact_logits(decoded.features[some])
    return masked_mean((predicted - 10 * centroids).abs(), touching.amax(-1, keepdim=True) > 0.5)
