"""How hands that are already moving go on, whatever they are doing.

The network is small, reads mostly the lengths of recent moves and the angles between them, and answers mostly in
multiples of those moves. So it carries over to new people and cameras better than the actor's own guess, which can
tell its training takes apart.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import normalize

from handcast.hands.skeleton import KEY_JOINTS
from handcast.models.actor.situation import USUAL_PLACE, Situation
from handcast.models.batching import Track
from handcast.models.motion_base.config import MotionConfig

# Frames over which a move is taken. Of them, those for the head and the line of sight, and for the other hand.
_LAGS, _SOME, _FEW = [1, 2, 4, 7, 12], [1, 3, 4], [1, 4]
# The moves: the hand's, the head's travel, what its turn did to the hand's place in view, and the other hand's.
_MOVES = len(_LAGS) + 2 * len(_SOME) + len(_FEW)
# Each curve shifts the hand, freely and along the moves and their parts in depth; maps the joints around its middle
# linearly; and adds each joint's own moves.
_CHANNELS = [3, _MOVES + len(_SOME), 9, len(_LAGS)]
_FEATURES = (1 + len(_FEW)) * _MOVES + (2 + 3 * len(KEY_JOINTS)) * len(_LAGS) + len(_FEW) + 1
_FEATURES += 3 * (_MOVES - len(_LAGS) + len(KEY_JOINTS) + 3)
# Frames in which a move dies away.
_DECAYS = 2.0, 8.0
# The fewest frames that show how a hand moves.
_SHORTEST = 3


class Drifts(NamedTuple):
    # How far each curve takes each joint: in the best guess, and then from there in each alternative.
    moves: Float[Tensor, "batch 2 1+plans curves 21 3"]
    logits: Float[Tensor, "batch plans"]


def has_history(past: Track) -> Bool[Tensor, " batch"]:
    return past.valid.long().sum(1).amax(-1) >= _SHORTEST


def along(moves: Float[Tensor, "*batch curves n 3"], frames: int) -> Float[Tensor, "*batch T n 3"]:
    """Where those moves have taken the joints in each frame. Two die away, one is steady, and one eases in and out."""
    time = torch.arange(1, frames + 1, device=moves.device)[:, None]
    dying = 1 - torch.exp(-time / moves.new_tensor(_DECAYS))
    curves = torch.cat([dying, time / frames, torch.sin(torch.pi / 2 * time / frames).square()], -1)
    return (curves @ moves.flatten(-2)).unflatten(-1, (-1, 3))


class Drift(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        width, self._shape = config.width // 2, (1 + config.plans, len(_DECAYS) + 2, sum(_CHANNELS))
        layers = [(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(config.dropout)) for inputs in (_FEATURES, width)]
        self.layers = nn.Sequential(nn.Dropout(config.dropout / 2), *layers[0], *layers[1])
        self.coefficients = nn.Linear(width, torch.Size(self._shape).numel(), bias=False)
        self.logits = nn.Linear(width, config.plans)
        nn.init.normal_(self.coefficients.weight, std=0.1 * width**-0.5)

    def forward(self, past: Track, situation: Situation) -> Drifts:
        """In each hand's own axes."""
        with torch.autocast(past.joints.device.type, enabled=False):
            features, moves, own_moves = _described(past, situation)
        state = self.layers(features)
        coefficients = self.coefficients(state).float().unflatten(-1, (-1, sum(_CHANNELS)))
        free, pulled, linear, own = coefficients.split(_CHANNELS, -1)
        with torch.autocast(state.device.type, enabled=False):
            shift = 0.03 * free + 0.5 * pulled @ moves
            each = 0.5 * (own @ own_moves.flatten(-2)).unflatten(-1, (-1, 3)) + situation.mapped(0.1 * linear)
        return Drifts((shift[..., None, :] + each).unflatten(2, self._shape[:2]), self.logits(state.mean(1)).float())


def _described(past: Track, situation: Situation) -> tuple[Tensor, Tensor, Tensor]:
    """The network's input; the moves; and each joint's moves within its hand."""
    axes, seen = situation.axes, situation.seen[..., None].float()
    earlier, mirror = [max(0, past.valid.shape[1] - 1 - lag) for lag in _LAGS], axes.new_tensor([-1, 1, 1])
    offsets, shape = situation.offsets[:, :, earlier], situation.joints[:, :, KEY_JOINTS]
    own, centre = offsets[..., KEY_JOINTS, :].mean(-2), situation.centre
    cameras = past.camera[:, None, [earlier[lag] for lag in _SOME], :3]
    in_view = (axes @ centre[..., None])[:, :, None]
    turn, travel = (cameras[..., :3] @ in_view - in_view)[..., 0] @ axes, cameras[..., 3] @ axes
    moves, ray = torch.cat([own, travel, turn, own.flip(1)[:, :, _FEW] * mirror], 2), normalize(centre, dim=-1)
    # A tracker is least sure of depth.
    in_depth = (own[:, :, _SOME] * ray[:, :, None]).sum(-1, keepdim=True) * ray[:, :, None]

    lengths, within = moves.norm(dim=-1, keepdim=True), offsets - own[..., None, :]
    directions = moves / (lengths + 0.001)
    features = [
        torch.asinh(200 * lengths).flatten(2) / 2,
        (directions[:, :, _FEW] @ torch.cat([directions, ray[:, :, None]], 2).mT).flatten(2),
        torch.asinh(300 * within[..., KEY_JOINTS, :].norm(dim=-1).mean(-1)) / 2,
        past.valid.mT[..., earlier].float(),
        seen.flip(1),
        torch.asinh(60 * offsets[..., KEY_JOINTS, :]).flatten(2) / 2,
        torch.asinh(50 * moves[:, :, len(_LAGS) :]).flatten(2) / 2,
        20 * shape.flatten(2),
        torch.asinh(6 * (centre - centre.new_tensor(USUAL_PLACE))),
        4 * (centre.flip(1) * mirror - centre) * seen.flip(1),
        2 * axes[:, :, 2],
    ]
    return torch.cat(features, -1), torch.cat([moves, in_depth], 2), within
