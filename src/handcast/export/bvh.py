"""Both hands under one root as BVH: centimetres and degrees, y up."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode
from handcast.export.rig import Rig, rigs, upright
from handcast.hands.skeleton import BONE_STARTS, JOINT_NAMES

_CHANNELS = "Xposition", "Yposition", "Zposition", "Zrotation", "Xrotation", "Yrotation"
# Metres by which a bone may stray from its rest, if rotations alone are to move it.
_RIGID = 1e-4


class _Joint(NamedTuple):
    name: str
    offset: ndarray
    # A row for each frame: the three angles, after a position if it has one.
    values: ndarray
    children: list["_Joint"]


def write_bvh(path: Path, episode: Episode) -> None:
    hands = [_joint(rig, 0, _is_rigid(rig)) for rig in rigs(episode.transformed(upright(episode)))]
    root = _Joint("hands", np.zeros(3), np.zeros((len(episode), 6)), hands)
    motion = "MOTION", f"Frames: {len(episode)}", f"Frame Time: {1 / episode.fps:.8f}"
    header = "\n".join(["HIERARCHY", *_lines(root, "ROOT"), *motion])
    np.savetxt(path, np.hstack(list(_values(root))), "%.4f", header=header, comments="")


def _is_rigid(rig: Rig) -> bool:
    strays = rig.translations[:, 1:] - (rig.rest[1:] - rig.rest[BONE_STARTS])
    return bool(rig.valid.all() and np.linalg.norm(strays, axis=-1).max() < _RIGID)


def _joint(rig: Rig, joint: int, is_rigid: bool) -> _Joint:
    name, position = f"{rig.name}_{JOINT_NAMES[joint]}", 100 * rig.translations[:, joint]
    with warnings.catch_warnings(action="ignore"):  # At a gimbal lock the angles are still right.
        angles = np.unwrap(Rotation.from_matrix(rig.rotations[:, joint]).as_euler("ZXY", True), axis=0, period=360)
    children = [_joint(rig, child, is_rigid) for child, parent in enumerate(BONE_STARTS, 1) if parent == joint]
    if not joint:
        return _Joint(name, np.zeros(3), np.hstack([position, angles]), children)
    own = _Joint(name, 100 * (rig.rest[joint] - rig.rest[BONE_STARTS[joint - 1]]), angles, children)
    if is_rigid:
        return own
    # Readers disagree on whether a position replaces its joint's offset or adds to it, so it gets a joint with none.
    # BVH cannot hide a hand, so one that is not valid shrinks into its wrist.
    slide = position * rig.valid[:, None] - own.offset
    return _Joint(f"{name}_slide", np.zeros(3), np.hstack([slide, 0 * angles]), [own])


def _lines(joint: _Joint, kind: str = "JOINT") -> Iterator[str]:
    count = joint.values.shape[1]
    body = ["OFFSET {:.4f} {:.4f} {:.4f}".format(*joint.offset), f"CHANNELS {count} {' '.join(_CHANNELS[-count:])}"]
    body += [line for child in joint.children for line in _lines(child)] or ["End Site", "{", "\tOFFSET 0 0 0", "}"]
    yield from (f"{kind} {joint.name}", "{", *(f"\t{line}" for line in body), "}")


def _values(joint: _Joint) -> Iterator[ndarray]:
    yield joint.values
    for child in joint.children:
        yield from _values(child)
