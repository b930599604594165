"""A user's own camera poses, from files in the TUM format: `timestamp tx ty tz qx qy qz qw`."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.spatial.transform import Rotation, Slerp

from handcast.data.clock import resampled
from handcast.errors import HandcastError, naming
from handcast.geometry import rigid
from handcast.tables import read_text

_COLUMNS = "timestamp tx ty tz qx qy qz qw"
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)")
_SUFFIXES = ".txt", ".tum", ".csv", ".tsv"
# Seconds: rows further apart than the first have a gap between them, and a file's usual step may be up to the second.
_GAP, _SLOWEST = 0.25, 0.6


@dataclass(frozen=True)
class Trajectory:
    path: Path
    # Seconds on the file's own clock, rising.
    times: Float[ndarray, " rows"]
    positions: Float[ndarray, "rows 3"]
    quaternions: Float[ndarray, "rows 4"]

    @property
    def digest(self) -> str:
        """Of what it says, however it was saved."""
        return hashlib.sha256(np.c_[self.times, self.positions, self.quaternions].tobytes()).hexdigest()[:16]

    def at(self, times: Float[ndarray, " T"]) -> tuple[Float[ndarray, "T 4 4"], Bool[ndarray, " T"]]:
        """`T_world_camera`, and where it is known. It glides across gaps, and holds still outside the rows."""
        step, within = float(np.median(np.diff(self.times))), times.clip(self.times[0], self.times[-1])
        _, known = resampled(self.times, self.times, np.ones(len(self.times), bool), times, gap=max(_GAP, 1.5 * step))
        positions = np.stack([np.interp(within, self.times, axis) for axis in self.positions.T], -1)
        return rigid(Slerp(self.times, Rotation.from_quat(self.quaternions))(within).as_matrix(), positions), known


def read_trajectory(path: Path) -> Trajectory:
    if path.is_dir():
        raise HandcastError(f"{path} is a folder; give the video's own trajectory file")
    text = read_text(path)
    with naming(path):
        rows = _rows(text)
        # Some systems write a row of zeros or NaN where they are lost.
        rows = rows[np.isfinite(rows).all(-1) & rows[:, 5:].any(-1)]
        rows = rows[np.unique(rows[:, 1], return_index=True)[1]]
        if len(rows) < 2:
            raise HandcastError(f"it has fewer than two poses at different times; give rows of {_COLUMNS}")
        lines, times, positions, quaternions = rows[:, 0], rows[:, 1], rows[:, 2:5], rows[:, 5:]
        if (bad := np.abs(np.linalg.norm(quaternions, axis=-1) - 1) > 0.02).any():
            raise HandcastError(f"line {lines[bad][0]:.0f} does not end in a unit quaternion; give {_COLUMNS}")
        return Trajectory(path, _seconds(times), positions, quaternions)


def trajectory_files(cameras: Path, videos: list[str]) -> dict[str, Path]:
    """For each video, the file under `cameras` with its relative path or else its name, less or with its suffix."""
    if not cameras.is_dir():
        if len(videos) > 1 and cameras.exists():
            raise HandcastError(f"{cameras} is one file, for {len(videos)} videos; give a folder with a file for each")
        return dict.fromkeys(videos, cameras)
    files: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(cameras.rglob("*")):
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            files[path.relative_to(cameras).with_suffix("").as_posix().casefold()].append(path)
    namesakes = defaultdict(list)
    for video in videos:
        namesakes[PurePosixPath(video).stem.casefold()].append(video)
    found = {}
    for video in videos:
        own = PurePosixPath(video.casefold())
        keys = [str(own), str(own.with_suffix("")), *[own.name, own.stem] * (len(namesakes[own.stem]) == 1)]
        paths = next((files[key] for key in keys if key in files), [])
        if len(paths) > 1:
            raise HandcastError(f"both {paths[0]} and {paths[1]} could hold the poses of {video}; keep one")
        found[video] = paths[0] if paths else cameras / PurePosixPath(video).with_suffix(".txt")
    if not any(path.exists() for path in found.values()):
        raise HandcastError(f"{cameras} has no file named after a video; for {videos[0]}, add {found[videos[0]]}")
    return found


def _rows(text: str) -> Float[ndarray, "rows 9"]:
    """Each row's line in the file, and its numbers. Words above the first row are a title or a header."""
    rows: list[list[float]] = []
    for line, whole in enumerate(text.splitlines(), 1):
        cells = _cells(whole)
        if not rows and (named := [cell for cell in _cells(whole.replace("#", "")) if re.fullmatch("q_?[wxyz]", cell)]):
            if len(named) == 4 and "".join(name[-1] for name in named) != "xyzw":
                raise HandcastError(f"line {line} names the columns {' '.join(named)}; reorder them as {_COLUMNS}")
            continue
        words = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        if not cells or (not rows and 2 * len(words) >= len(cells)):
            continue
        if words:
            raise HandcastError(f"line {line} holds {words[0][:30]!r}; give plain numbers, as {_COLUMNS}")
        if len(cells) != 8:
            raise HandcastError(f"line {line} has {len(cells)} numbers; give the 8 of the TUM format, {_COLUMNS}")
        rows.append([line, *(float(cell.replace(",", ".")) for cell in cells)])
    return np.array(rows).reshape(-1, 9)


def _cells(line: str) -> list[str]:
    """Where commas do not part the cells, they are a decimal mark."""
    line = normalize("NFKC", line).partition("#")[0].replace('"', "").replace("−", "-").lower()
    cells = re.findall(r"[^\s;|]+", line)
    has_decimal_commas = len(cells) == 8 and not any(cell.endswith(",") for cell in cells)
    return cells if has_decimal_commas else re.findall(r"[^\s;|,]+", line)


def _seconds(times: ndarray) -> ndarray:
    """Times since 1970 show their unit by their size: seconds stay under 1e11 for three thousand years."""
    for _ in range(3):
        times = times / 1000 if times[0] > 1e11 else times
    if (step := np.median(np.diff(times))) > _SLOWEST:
        raise HandcastError(
            f"its timestamps are {step:g} apart; give seconds, not frame numbers or another unit, and a pose for "
            "every frame rather than for key frames alone"
        )
    return times
