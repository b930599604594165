"""Other people's orders of the joints, and telling from a hand's geometry whether it is in ours, and on its side."""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.errors import HandcastError
from handcast.geometry.transforms import cross
from handcast.hands.skeleton import BONE_STARTS, JOINTS, SIDES
from handcast.hands.template import template

# For each of our joints, its number among theirs. MANO's 16 are followed by the five tips, thumb first.
_ARKIT = [0, 1, 2, 3, 4, *(joint for base in (6, 11, 16, 21) for joint in range(base, base + 4))]
ORDERS = {
    "handcast": list(range(JOINTS)),
    "mano": [0, 13, 14, 15, 16, 1, 2, 3, 17, 4, 5, 6, 18, 10, 11, 12, 19, 7, 8, 9, 20],
    "openxr": [joint + 1 for joint in _ARKIT],
    "arkit": _ARKIT,
}
# How many joints each has. ARKit's last two, of the forearm, are often left out.
COUNTS = {"handcast": (21,), "mano": (21,), "openxr": (26,), "arkit": (25, 27)}
# UmeTrack's and Aria's landmarks. They have none at the base of the thumb, so the palm's holds that place.
UMETRACK = [5, 20, 6, 7, 0, 8, 9, 10, 1, 11, 12, 13, 2, 14, 15, 16, 3, 17, 18, 19, 4]
_RECOGNISED = {
    "MANO's order": ORDERS["mano"],
    "UmeTrack's order": UMETRACK,
    "an order with the thumb last": [0, *range(17, 21), *range(1, 17)],
    "an order that runs from the tips to the wrist": [20, *(4 * (n // 4) + 3 - n % 4 for n in range(20))],
}

# The bones, and the gaps between the knuckles.
_FROM, _TO = [*BONE_STARTS, 1, 5, 9, 13, 5], [*range(1, JOINTS), 5, 9, 13, 17, 17]
# The spread of the logarithms of those against an average hand's. Real hands stay under 0.26.
_MISSHAPEN = 0.33
# Of `_inward`, for a hand that bends backward beyond doubt; and the share of frames that must.
_BACKWARD, _MOSTLY = -0.1, 0.9
_SAMPLED = 16


def require_anatomy(joints: Float[ndarray, "T 2 21 3"], valid: Bool[ndarray, "T 2"], each: bool = False) -> None:
    """Refuse joints in another order, and hands on the wrong side: all of them or, with `each`, either."""
    hands = {side: _sample(joints[:, side], valid[:, side]) for side in np.flatnonzero(valid.any(0))}
    for side, hand in hands.items():
        if not _is_hand(hand):
            known = (name for name, order in _RECOGNISED.items() if _is_hand(hand[:, order]))
            raise HandcastError(
                f"the {SIDES[side]} hand's joints are in {next(known, 'another order than ours, or are no hand')}; "
                "give the wrist, then the thumb to the little finger from base to tip, or import with --order"
            )
    wrong = [side for side, hand in hands.items() if ((2 * side - 1) * _inward(hand) < _BACKWARD).mean() >= _MOSTLY]
    if wrong and (each or len(wrong) == len(hands)):
        raise HandcastError(
            f"the {SIDES[wrong[0]]} hand has the shape of a {SIDES[1 - wrong[0]]} one; left and right are swapped, "
            "or the axes are mirrored, as Unity's are. Give the left hand first, in right-handed axes"
        )


def _sample(joints: Float[ndarray, "T 21 3"], valid: Bool[ndarray, " T"]) -> Float[ndarray, "n 21 3"]:
    frames = np.flatnonzero(valid)
    return joints[frames[:: -(-len(frames) // _SAMPLED)]]


def _is_hand(joints: Float[ndarray, "n 21 3"]) -> bool:
    """In most frames: it has about a hand's proportions, and its knuckles lie in their order."""
    misfit = (_log_lengths(joints) - _usual()).std(-1)
    across = joints[:, 17:18] - joints[:, 5:6]
    steps = (np.diff(joints[:, 5::4], axis=1) * across).sum(-1)
    return bool(((misfit < _MISSHAPEN) & (steps > 0).all(-1)).mean() > 1 - _MOSTLY)


def _log_lengths(joints: Float[ndarray, "*n 21 3"]) -> Float[ndarray, "*n lengths"]:
    return np.log(np.linalg.norm(joints[..., _FROM, :] - joints[..., _TO, :], axis=-1) + 1e-6)


@cache
def _usual() -> Float[ndarray, " lengths"]:
    return _log_lengths(template().joints)


def _inward(joints: Float[ndarray, "n 21 3"]) -> Float[ndarray, " n"]:
    """How far the fingers curl, and the thumb lies, toward a right hand's palm. A left hand gives the opposite."""

    def direction(vectors: ndarray) -> ndarray:
        return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)

    joints = joints - joints[:, :1]
    bones = direction(joints[:, 5:] - joints[:, BONE_STARTS[4:]]).reshape(-1, 4, 4, 3)
    bends = cross(bones[:, :, :-1], bones[:, :, 1:]).mean((1, 2))
    curl = (bends * direction(joints[:, 5] - joints[:, 17])).sum(-1)
    thumb = (direction(joints[:, 2]) * direction(cross(joints[:, 5], joints[:, 17]))).sum(-1)
    return curl + thumb / 2
