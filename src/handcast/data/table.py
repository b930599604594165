"""An episode as a CSV table with a row for each frame. docs/exporting.md gives the columns."""

import csv
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from handcast.data.episode import Episode, Span
from handcast.errors import HandcastError, parsing
from handcast.geometry import rigid
from handcast.hands.skeleton import JOINT_NAMES, SIDES
from handcast.limits import MOST_FRAMES
from handcast.tables import as_text, read_columns

_JOINTS = [f"{side}_{joint}_{axis}" for side in SIDES for joint in JOINT_NAMES for axis in "xyz"]
_CAMERA = [f"camera_{axis}" for axis in ("x", "y", "z", "qx", "qy", "qz", "qw")]
_NUMBERS = ["frame", "fps", *_JOINTS, *_CAMERA, "up_x", "up_y", "up_z"]
_HEADER_WITHIN = 32_768


def write_table(path: Path, episode: Episode) -> None:
    joints = np.where(episode.valid[..., None, None], episode.joints, np.nan).reshape(len(episode), -1)
    cameras = episode.T_world_camera
    turns, up = Rotation.from_matrix(cameras[:, :3, :3]).as_quat(), np.tile(episode.upward, (len(episode), 1))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*_NUMBERS[:2], "seconds", "source", "text", *_NUMBERS[2:]])
        for frame, numbers in enumerate(np.hstack([joints, cameras[:, :3, 3], turns, up]).tolist()):
            text = as_text(episode.text_at(frame))
            cells = (f"{x:.6f}" if x == x else "" for x in numbers)
            writer.writerow([frame, f"{episode.fps:.8g}", f"{frame / episode.fps:.4f}", episode.source, text, *cells])


def is_table(path: Path) -> bool:
    """Other tables, such as captions, lie among recordings too. Excel saves its "Unicode Text" as .txt."""
    if path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return _JOINTS[0].encode() in file.read(_HEADER_WITHIN).replace(b"\0", b"").lower()
    return False


def read_table(path: Path) -> Episode:
    with parsing(path, "a table from `handcast export`"):
        table = read_columns(path, (*_NUMBERS, "source", "text"))
        if table.lines > MOST_FRAMES:
            raise HandcastError(f"it is over the limit of {MOST_FRAMES} frames; split it up")
        if not (rows := [cells for _, cells in table.rows]):
            raise HandcastError("it has a header and no frames; export it again")
        # Where commas do not part the cells, a spreadsheet may have made them the decimal mark.
        mark = "." if table.delimiter == "," else ","
        numbers = np.array([[_number(row[i], mark, name) for i, name in enumerate(_NUMBERS)] for row in rows])
        frames, fps, joints, position, turn, up = np.split(numbers, np.cumsum([1, 1, len(_JOINTS), 3, 4]), 1)
        if (np.diff(frames[:, 0]) != 1).any():
            raise HandcastError("its frames do not count up by one; sort the rows by frame, with none left out")
        joints, texts = joints.reshape(len(rows), 2, -1, 3), [row[-1].removeprefix("'") for row in rows]
        runs = [(text, [*run]) for text, run in groupby(range(len(rows)), texts.__getitem__)]
        return Episode(
            joints,
            ~np.isnan(joints).all((2, 3)),
            rigid(Rotation.from_quat(turn).as_matrix(), position),
            text=texts[0],
            fps=fps[0, 0],
            name=path.stem,
            source=rows[0][-2].strip().lower(),  # type: ignore[arg-type]
            up=up[0],
            _vetted=joints,
            spans=tuple(Span(run[0] / fps[0, 0], (run[-1] + 1) / fps[0, 0], text) for text, run in runs[1:]),
        )


def _number(cell: str, decimal_mark: str, column: str) -> float:
    try:
        return float(cell.strip().replace(decimal_mark, ".") or "nan")
    except ValueError as error:
        raise HandcastError(f"its column {column} holds {cell[:30]!r}; give plain numbers, such as -0.25") from error
