"""Finds a robot hand's palm, fingers and tips in its tree, and how it lies against a human hand."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.errors import HandcastError
from handcast.geometry import invert, rigid, transform_points, unit
from handcast.hands.skeleton import SIDES, hand_length
from handcast.hands.template import template
from handcast.robots.urdf import Robot

_FEWEST, _MOST = 3, 5
# Metres from a finger's last joint, within which a link does not mark its tip.
_AT_THE_JOINT = 0.008
# A last phalanx of which nothing is known, against the one before.
_LAST = 0.9


class Finger(NamedTuple):
    # From the palm outward. The last one's body has the tip.
    joints: list[int]
    tip: Float[ndarray, "3"]
    # The link at the tip or, without one, the last link.
    name: str


class Anatomy(NamedTuple):
    palm: int
    # The thumb, and then the others from the index on.
    fingers: list[Finger]
    side: str
    # In the robot's root: where the wrist of a human hand would be, with y to the knuckles and z out of the back.
    T_base_wrist: Float[ndarray, "4 4"]
    # Metres from there to the middle fingertip of that hand.
    length: float


def anatomy_of(robot: Robot, palm: str | None = None, tips: Sequence[str] = ()) -> Anatomy:
    """`tips` are links, from the thumb to the last finger."""
    top = -1 if palm is None else robot.link(palm)[0]
    ends = [robot.link(name)[0] for name in tips] or _ends(robot, top)
    chains = [robot.chain(end) for end in ends]
    if not _FEWEST <= len(set(ends)) == len(ends) <= _MOST or not all(chains):
        raise HandcastError(
            f"{robot.path} seems to have {len(set(ends))} fingers, and a hand has {_FEWEST} to {_MOST}; name the tips' "
            "links with --tips, or use --robot gripper"
        )
    shared = [joints[0] for joints in zip(*chains, strict=False) if len(set(joints)) == 1]
    if palm is not None and top not in (-1, *shared):
        raise HandcastError(f"not every finger grows from the link {palm}; give the palm's")
    held = len(robot.chain(top)) if palm is not None else len(shared)
    flat = robot.poses(np.zeros((1, len(robot.lower))).clip(robot.lower, robot.upper))[:, 0]
    fingers = [
        _finger(robot, chain[held:], flat, name) for chain, name in zip(chains, tips or [""] * len(ends), strict=True)
    ]
    fingers = fingers if tips else _ordered(robot, fingers, flat)
    return Anatomy(shared[held - 1] if held else -1, fingers, *_lie(robot, fingers, flat))


def tips_at(fingers: Sequence[Finger], poses: ndarray) -> Float[ndarray, "*T fingers 3"]:
    return np.stack([poses[finger.joints[-1]][..., :3, :] @ [*finger.tip, 1] for finger in fingers], -2)


def _ends(robot: Robot, top: int) -> list[int]:
    """The bodies that carry no other. Of too many some are linkages, so each branch keeps its longest."""
    parents = {joint.parent for joint in robot.joints}
    ends = [body for body in range(len(robot.joints)) if body not in parents and top in (-1, *robot.chain(body))]
    if len(ends) <= _MOST:
        return ends
    chains = sorted(map(robot.chain, ends), key=len)
    depth = sum(len(set(joints)) == 1 for joints in zip(*chains, strict=False))
    return list({chain[depth]: chain[-1] for chain in chains}.values())


def _finger(robot: Robot, joints: list[int], flat: ndarray, name: str) -> Finger:
    if not joints:
        raise HandcastError(f"no joint moves the link {name} against the palm; give a fingertip's")
    places = {link: pose[:3, 3] for link, (body, pose) in robot.links.items() if body == joints[-1]}
    name = name or max(
        places,
        key=lambda link: (
            np.linalg.norm(places[link]) > _AT_THE_JOINT,
            "tip" in link.lower(),
            np.linalg.norm(places[link]),
        ),
    )
    if np.linalg.norm(places[name]) > _AT_THE_JOINT:
        return Finger(joints, places[name], name)
    # No link marks the tip, so the last bone goes on as the one before does, for as far as its mesh reaches.
    earlier = transform_points(invert(flat[joints[-1]]), flat[[robot.joints[joints[0]].parent, *joints], :3, 3])
    bone = -next((place for place in earlier[::-1] if np.linalg.norm(place) > _AT_THE_JOINT), np.array([0, 0, 0.03]))
    if (mesh := robot.mesh(joints[-1])) is None:
        return Finger(joints, _LAST * bone, name)
    way = unit(middle) if np.linalg.norm(middle := (mesh[0].min(0) + mesh[0].max(0)) / 2) > 0.004 else unit(bone)
    return Finger(joints, way * (mesh[0] @ way).max(), name)


def _ordered(robot: Robot, fingers: list[Finger], flat: ndarray) -> list[Finger]:
    """The thumb is the one that is named so, or else the one that lies furthest back. The index is beside it."""
    tips, roots = tips_at(fingers, flat), flat[[finger.joints[0] for finger in fingers], :3, 3]
    ahead = unit(np.median(unit(tips - roots), 0))
    named = [bool(re.search("thumb", f"{f.name} {robot.joints[f.joints[-1]].name}", re.IGNORECASE)) for f in fingers]
    thumb = named.index(True) if sum(named) == 1 else int(((tips + roots) @ ahead).argmin())
    others = [number for number in range(len(fingers)) if number != thumb]
    spread = tips[others] - tips[others].mean(0)
    across = np.linalg.svd(spread - np.outer(spread @ ahead, ahead))[2][0]
    across *= 1 if (tips[thumb] + roots[thumb] - tips[others].mean(0) - roots[others].mean(0)) @ across < 0 else -1
    return [fingers[thumb], *(fingers[others[place]] for place in np.argsort(spread @ across))]


def _lie(robot: Robot, fingers: list[Finger], flat: ndarray) -> tuple[str, ndarray, float]:
    """A human hand is laid so that its knuckles meet the robot's, and is as large as makes their fingers agree."""
    others = fingers[1:]
    tips, knuckles = tips_at(others, flat), np.array([_knuckle(finger, flat) for finger in others])
    y = unit((tips - knuckles).sum(0))
    across = tips[-1] - tips[0] + knuckles[-1] - knuckles[0]
    back = unit(np.cross(across, y))
    # Fingers bend much further toward the palm than away from it, and the thumb lies on that side.
    bent = tips_at(fingers, robot.poses(rest_of(robot)[None])[:, 0])
    is_right = (bent[1:] - tips).mean(0) @ back + 0.2 * (bent[0] - tips.mean(0)) @ back < 0
    z = back if is_right else -back
    axes, human = np.stack([np.cross(y, z), y, z], 1), template().joints
    own = human[5 : 1 + 4 * len(fingers)].reshape(-1, 4, 3)
    scale = np.linalg.norm(tips - knuckles, axis=-1).mean() / np.linalg.norm(own[:, 3] - own[:, 0], axis=-1).mean()
    wrist = knuckles.mean(0) - scale * axes @ (own[:, 0].mean(0) * [1 if is_right else -1, 1, 1])
    return SIDES[int(is_right)], rigid(axes, wrist), float(scale * hand_length(human))


def _knuckle(finger: Finger, flat: ndarray) -> Float[ndarray, "3"]:
    """The first joint, but for one deep in the palm, which a little finger may have."""
    places = np.vstack([flat[finger.joints, :3, 3], tips_at([finger], flat)])
    is_deep = len(finger.joints) > 4 and np.linalg.norm(places[1] - places[0]) > 0.3 * np.linalg.norm(
        places[-1] - places[0]
    )
    return places[int(is_deep)]


def rest_of(robot: Robot) -> Float[ndarray, " free"]:
    """A relaxed pose: most of the way from straight to the middle of each joint's range."""
    middle = (robot.lower.clip(-np.pi) + robot.upper.clip(max=np.pi)) / 2
    return (0.7 * middle).clip(robot.lower, robot.upper)
