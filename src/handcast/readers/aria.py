"""Project Aria's Machine Perception Services: the hands' landmarks, and the closed-loop trajectory."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode
from handcast.data.clock import FPS, frames_between, nearest, resampled
from handcast.errors import HandcastError, parsing
from handcast.files import require_file
from handcast.geometry import rigid, transform_points
from handcast.hands.orders import UMETRACK
from handcast.hands.skeleton import SIDES
from handcast.progress import note
from handcast.readers.sources import Companions, Format

_TRAJECTORY, _CALIBRATION, _TIME = "closed_loop_trajectory.csv", "online_calibration.jsonl", "tracking_timestamp_us"
_POSE = [f"{part}_world_device" for part in ("tx", "ty", "tz", "qx", "qy", "qz", "qw")]
_LANDMARKS = [f"t{axis}_{side}_landmark_{n}_device" for side in SIDES for n in UMETRACK for axis in "xyz"]
# The base of the thumb, from the wrist, as a sum of these joints: fitted to the UmeTrack hands of HOT3D.
_THUMB_BASE = {2: 0.23, 5: 0.41, 17: -0.07}
UP = np.array([0.0, 0, 1])


def _clips(path: Path, companions: Companions) -> Iterator[Episode]:
    """Each graph of the trajectory has a world of its own, and so is an episode."""
    trajectory, calibration = (_beside(path, name) for name in (_TRAJECTORY, _CALIBRATION))
    if trajectory is None:
        raise HandcastError(f"there is no {_TRAJECTORY} beside it or in ../slam; ask MPS for SLAM too")
    if calibration is None:
        note(f"{path}: there is no {_CALIBRATION}, so the camera is the device's own frame, and not the colour one")
    T_device_camera = np.eye(4) if calibration is None else colour_camera(calibration)
    with parsing(path, "Aria's hand tracking, with landmarks"):
        rows = np.stack(_columns(path, [_TIME, *(f"{side}_tracking_confidence" for side in SIDES), *_LANDMARKS]), 1)
        times, scores, hands = rows[:, 0] / 1e6, rows[:, 1:3], _with_thumb_base(rows[:, 3:].reshape(-1, 2, 21, 3))
        known, step = (scores >= 0) & np.isfinite(hands).all((2, 3)), np.median(np.diff(times)) if len(rows) > 1 else 0
    with parsing(trajectory, "Aria's closed-loop trajectory"):
        graphs, stamps, *poses = _columns(trajectory, ["graph_uid", _TIME, *_POSE])
        names, steps = list(dict.fromkeys(graphs)), np.stack([stamps / 1e6, *poses], 1)
    folder, made = _recording(path), False
    for number, graph in enumerate(names):
        own = steps[graphs == graph]
        start, end = max(times.min(), own[:, 0].min()), min(times.max(), own[:, 0].max())
        if start > end:
            continue
        clock, (devices, placed) = start + frames_between(0, end - start) / FPS, _devices(own, times)
        world = transform_points(devices[:, None], np.nan_to_num(hands))
        sides = [resampled(times, world[:, s], known[:, s] & placed, clock, gap=min(1.5 * step, 0.3)) for s in (0, 1)]
        joints, valid = (np.stack(values, 1) for values in zip(*sides, strict=True))
        (devices, placed), made = _devices(own, clock), True
        yield Episode(
            joints,
            valid & placed[:, None],
            upright(devices @ T_device_camera, UP),
            name=folder + f"/{number}" * (len(names) > 1),
            up=UP,
            confidence=np.nan_to_num(scores[nearest(times, clock)[0]]).clip(0, 1) * valid,
            camera_lost=~placed,
            labels={"recording": folder},
        )
    if not made:
        raise HandcastError(f"its times lie outside those of {trajectory}; give the two files of one recording")


def colour_camera(calibration: Path) -> Float[ndarray, "4 4"]:
    """`T_device_camera`, from the first line of an online calibration."""
    with parsing(calibration, "Aria's calibration"), require_file(calibration).open("rb") as file:
        listed = json.loads(file.readline())["CameraCalibrations"]
        pose = {camera["Label"]: camera["T_Device_Camera"] for camera in listed}["camera-rgb"]
        w, xyz = pose["UnitQuaternion"]
        return rigid(Rotation.from_quat([*xyz, w]).as_matrix(), np.array(pose["Translation"], float))


def upright(T_world_camera: ndarray, up: ndarray) -> ndarray:
    """The sensors are mounted on their sides, so take the quarter turn that puts the top of the picture up."""
    turns = rigid(Rotation.from_rotvec(np.outer(range(4), [0, 0, np.pi / 2])).as_matrix(), np.zeros(3))
    return max((T_world_camera @ turn for turn in turns), key=lambda T: -(T[:, :3, 1] @ up).mean())


def _columns(path: Path, names: Sequence[str]) -> list[ndarray]:
    """A trajectory has a thousand rows a second."""
    from pyarrow import csv

    types = {name: "string" if name == "graph_uid" else "float64" for name in names}
    table = csv.read_csv(
        require_file(path), convert_options=csv.ConvertOptions(include_columns=names, column_types=types)
    )
    return [table[name].to_numpy() for name in names]


def _devices(steps: Float[ndarray, "rows 8"], times: ndarray) -> tuple[Float[ndarray, "n 4 4"], ndarray]:
    """The pose at each time, and whether the trajectory has one that near."""
    rows, near = nearest(steps[:, 0], times)
    return rigid(Rotation.from_quat(steps[rows, 4:]).as_matrix(), steps[rows, 1:4]), near


def _with_thumb_base(hands: Float[ndarray, "T 2 21 3"]) -> Float[ndarray, "T 2 21 3"]:
    wrists = hands[:, :, 0]
    hands[:, :, 1] = wrists + sum(share * (hands[:, :, joint] - wrists) for joint, share in _THUMB_BASE.items())
    return hands


def _beside(path: Path, name: str) -> Path | None:
    folder = path.resolve().parent
    places = folder, folder / "slam", folder.parent / "slam", folder.parent / "trajectory"
    return next((place / name for place in places if (place / name).is_file()), None)


def _recording(path: Path) -> str:
    return next(folder.name for folder in path.resolve().parents if folder.name not in ("hand_tracking", "mps"))


def _is_hands(path: Path) -> bool:
    """HOT3D's recordings hold MPS's files too, and better hands of their own."""
    is_named = path.name.startswith("hand_tracking_results") and path.suffix.lower() == ".csv"
    return is_named and not (path.parent / "../../umetrack_hand_pose_trajectory.jsonl").exists()


ARIA = Format(
    _is_hands,
    _clips,
    parts=lambda path, _: filter(None, (_beside(path, n) for n in (_TRAJECTORY, _CALIBRATION))),
    depth=1,
)
