"""A robot's motion, and its files."""

import csv
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.errors import HandcastError
from handcast.files import PathLike, atomic, require_replaceable
from handcast.tables import as_text

VERSION = 1
_POSE = "x", "y", "z", "qx", "qy", "qz", "qw"


@dataclass(frozen=True, eq=False, repr=False)
class RobotMotion:
    """Where the hand is not `valid`, the robot goes straight from where it was last seen to where it is next."""

    # Every joint that moves, in the URDF's order. A gripper's one is its "width".
    joint_names: tuple[str, ...]
    # Radians, or metres for a joint that slides.
    positions: Float[ndarray, "T J"]
    # Of the URDF's root link, or of a gripper's tool.
    T_world_base: Float[ndarray, "T 4 4"]
    # The human wrist's: y points to the knuckles, and z out of the back of the hand.
    T_world_wrist: Float[ndarray, "T 4 4"]
    valid: Bool[ndarray, " T"]
    fps: float
    hand: str
    # The robot's size against the human hand's.
    scale: float = 1.0
    # Of a gripper.
    closed: Bool[ndarray, " T"] | None = None

    def __len__(self) -> int:
        return len(self.valid)

    def __repr__(self) -> str:
        return f"RobotMotion({len(self)} frames of {len(self.joint_names)} joints at {self.fps:g} fps)"

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """As NPZ or CSV, by the suffix."""
        write_motions(Path(path), [(0, self)], overwrite)


def require_motion_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".npz", ".csv"):
        raise HandcastError(f"{path} names no format; give an .npz or a .csv file")
    require_replaceable(path, overwrite)


def write_motions(path: Path, motions: Iterable[tuple[int, RobotMotion]], overwrite: bool = False) -> None:
    """One after the other, each with its episode's number."""
    require_motion_path(path, overwrite)
    with atomic(path, overwrite) as draft:
        (_write_npz if path.suffix.lower() == ".npz" else _write_csv)(draft, motions)


def _write_npz(path: Path, motions: Iterable[tuple[int, RobotMotion]]) -> None:
    parts, facts = defaultdict(list), dict[str, Any](version=VERSION)
    for number, motion in motions:
        arrays = {name: value for name, value in vars(motion).items() if isinstance(value, ndarray)}
        arrays |= {"episode": np.full(len(motion), number), "seconds": np.arange(len(motion)) / motion.fps}
        for name, array in arrays.items():
            parts[name].append(array)
        facts |= {"joint_names": motion.joint_names, "hand": motion.hand}
    with path.open("wb") as file:
        np.savez(file, **facts, **{name: np.concatenate(arrays) for name, arrays in parts.items()})  # type: ignore[arg-type]


def _write_csv(path: Path, motions: Iterable[tuple[int, RobotMotion]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for count, (number, motion) in enumerate(motions):
            flags = {"valid": motion.valid} | ({} if motion.closed is None else {"closed": motion.closed})
            if not count:
                poses = (f"{frame}_{part}" for frame in ("base", "wrist") for part in _POSE)
                writer.writerow(["episode", "frame", "seconds", *flags, *map(as_text, motion.joint_names), *poses])
            values = np.hstack([motion.positions, _flat(motion.T_world_base), _flat(motion.T_world_wrist)])
            for frame, row in enumerate(values.tolist()):
                marks = (int(flag[frame]) for flag in flags.values())
                writer.writerow([number, frame, f"{frame / motion.fps:.4f}", *marks, *(f"{x:.9g}" for x in row)])


def _flat(poses: Float[ndarray, "T 4 4"]) -> Float[ndarray, "T 7"]:
    """A quaternion keeps its sign from one frame to the next, so that it can be interpolated."""
    turns = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    turns[1:] *= np.cumprod(np.where((turns[1:] * turns[:-1]).sum(-1) < 0, -1, 1))[:, None]
    return np.hstack([poses[:, :3, 3], turns])
