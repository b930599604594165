"""HOT3D in its own layout: a folder for each recording, with UmeTrack's hands. Its fisheye video is not read."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode
from handcast.data.clock import FPS, frames_between, nearest, resampled
from handcast.errors import parsing
from handcast.files import require_file
from handcast.geometry import rigid, transform_points
from handcast.hands.orders import UMETRACK
from handcast.readers.aria import UP, colour_camera, upright
from handcast.readers.sources import Companions, Format
from handcast.tables import read_text

# Metres. A hand further than this from the head is a pose that was never solved.
_REACH = 1.5
_PARTS = (
    "headset_trajectory.csv",
    "masks/mask_qa_pass.csv",
    "umetrack_hand_user_profile.json",
    "camera_models.json",
    "mps/slam/online_calibration.jsonl",
)


def _clips(path: Path, companions: Companions) -> Iterator[Episode]:
    folder = path.resolve().parent
    with parsing(path, "a line of hand poses for each time"):
        lines = [json.loads(line) for line in require_file(path).read_bytes().splitlines() if line.strip()]
        origin = int(lines[0]["timestamp_ns"])
        times = np.array([(int(line["timestamp_ns"]) - origin) / 1e9 for line in lines])
        hands = [_hand_poses([line["hand_poses"].get(side) for line in lines]) for side in "01"]
    clock = frames_between(times.min(), times.max()) / FPS
    with parsing(head := folder / "headset_trajectory.csv", "a table of the headset's poses"):
        rows = _table(head)
        columns = [f"t_wo_{axis}[m]" for axis in "xyz"] + [f"q_wo_{axis}" for axis in "wxyz"]
        poses = np.array([[row[column] for column in columns] for row in rows], float)
        at, usable = nearest(_times(rows, origin), clock)
        T_world_device = _pose(poses[at, :3], poses[at, 3:])
    if (checked := folder / "masks" / "mask_qa_pass.csv").exists():
        with parsing(checked, "a table of times and masks"):
            rows = _table(checked)
            usable &= np.array([row["mask"] == "True" for row in rows])[nearest(_times(rows, origin), clock)[0]]

    joints, valid = np.zeros((len(clock), 2, 21, 3)), np.zeros((len(clock), 2), bool)
    for side, (wrists, angles, known) in enumerate(hands):
        # The profile is of a left hand.
        local = _landmarks(folder / "umetrack_hand_user_profile.json", angles) * [1 - 2 * side, 1, 1]
        joints[:, side], valid[:, side] = resampled(times, transform_points(wrists, local), known, clock)
    valid &= usable[:, None] & (np.linalg.norm(joints[:, :, 0] - T_world_device[:, None, :3, 3], axis=-1) < _REACH)
    T_device_camera, up = _camera(folder)
    yield Episode(
        joints,
        valid,
        upright(T_world_device @ T_device_camera, up),
        name=folder.name,
        up=up,
        labels={"recording": folder.name, "subject": folder.name.split("_")[0]},
    )


def _hand_poses(hands: list[dict | None]) -> tuple[ndarray, ndarray, ndarray]:
    values = np.zeros((len(hands), 28))
    for row, hand in zip(values, hands, strict=True):
        if hand and hand.get("hand_confidence", 1) > 0:
            row[:] = [*hand["wrist_xform"]["t_xyz"], *hand["wrist_xform"]["q_wxyz"], *hand["joint_angles"][:20], 1]
    known = np.isfinite(values).all(-1) & values[:, :3].any(-1) & values[:, 3:7].any(-1)
    values[~known] = np.eye(28)[3]
    return _pose(values[:, :3], values[:, 3:7]), values[:, 7:27], np.asarray(known)


def _landmarks(profile: Path, angles: ndarray) -> ndarray:
    """Forward kinematics. Each finger turns about four axes in turn, and the last three results move its bones."""
    with parsing(profile, "a UmeTrack hand model"):
        model = json.loads(require_file(profile).read_bytes())["hand_model"]
        axes, pivots, rest = (
            np.array(model[key], float)
            for key in ("joint_rotation_axes", "joint_rest_positions", "landmark_rest_positions")
        )
        bones = np.array(model["landmark_rest_bone_indices"], int)[:, 0]
        # The palm's landmark is moved to the base of the thumb.
        rest[20], bones[20] = pivots[1], 2
        turns = Rotation.from_rotvec((angles[..., None] * axes[:20]).reshape(-1, 3)).as_matrix().reshape(-1, 20, 3, 3)
        moves = rigid(turns, pivots[:20] - (turns @ pivots[:20, :, None])[..., 0]).reshape(-1, 5, 4, 4, 4)
        for joint in range(1, 4):
            moves[:, :, joint] = moves[:, :, joint - 1] @ moves[:, :, joint]
        frames = np.concatenate([np.tile(np.eye(4), (len(moves), 2, 1, 1)), moves[:, :, 1:].reshape(-1, 15, 4, 4)], 1)
        return transform_points(frames[:, bones], rest[:, None])[:, UMETRACK, 0] / 1000


def _camera(folder: Path) -> tuple[ndarray, ndarray]:
    """`T_device_camera` of Quest 3's left camera or Aria's colour camera, and that headset's up direction."""
    if (path := folder / "camera_models.json").exists():
        with parsing(path, "a list of cameras"):
            cameras = {camera["label"]: camera["T_Device_Camera"] for camera in json.loads(path.read_bytes())}
        if "camera-rgb" not in cameras or not (folder / "mps").exists():
            with parsing(path, "a list of cameras"):
                pose = cameras.get("camera-rgb") or cameras["camera-slam-left"]
                return _pose(pose["translation_xyz"], pose["quaternion_wxyz"]), np.eye(3)[1 + ("camera-rgb" in cameras)]
    return colour_camera(folder / "mps" / "slam" / "online_calibration.jsonl"), UP


def _pose(translation: object, wxyz: object) -> ndarray:
    return rigid(Rotation.from_quat(wxyz, scalar_first=True).as_matrix(), np.asarray(translation, float))


def _table(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(path).splitlines()))


def _times(rows: list[dict[str, str]], origin: int) -> ndarray:
    return np.array([(int(row["timestamp[ns]"]) - origin) / 1e9 for row in rows])


HOT3D = Format(
    lambda path: path.name == "umetrack_hand_pose_trajectory.jsonl",
    _clips,
    parts=lambda path, _: (path.resolve().parent / name for name in _PARTS),
    depth=0,
)
