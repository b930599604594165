"""MANO's parameters, as HaMeR, WiLoR and HaWoR give them. They need the user's own MANO files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode
from handcast.data.archives import read_arrays
from handcast.errors import HandcastError, parsing
from handcast.geometry import rigid, transform_points
from handcast.limits import MOST_FRAMES
from handcast.pickles import read_joblib
from handcast.readers.sources import Companions, Format

_PARAMETERS = "global_orient", "hand_pose", "betas"
# Metres. With their made-up focal length, HaMeR and WiLoR put a hand much further off than this.
_FURTHEST = 3.5


def has_parameters(arrays: dict[str, ndarray]) -> bool:
    return "hand_pose" in arrays


def joints_of_detections(arrays: dict[str, ndarray], fields: dict[str, Any], least: int) -> Float[ndarray, "T 2 21 3"]:
    """From HaMeR's or WiLoR's row for each hand that was found. It takes what it uses out of `arrays`.

    Both see a left hand as a right one in a mirror, and place it for a camera of their own focal length. The last
    frames may have no row, so the result has at `least` so many.
    """
    turn, pose, shape = (_taken(arrays, name) for name in _PARAMETERS)
    place = _taken(arrays, "cam_t", "pred_cam_t_full").reshape(-1, 3).astype(float)
    is_right, rows = _taken(arrays, "is_right", "right").ravel() > 0.5, len(place)
    frames = arrays.pop("frame", np.arange(rows) if len(set(is_right)) == 1 else None)
    if frames is None:
        raise HandcastError("it has both hands and no array named frame; add each row's frame number")
    if not 0 <= (frames := frames.ravel().astype(int)).min() <= frames.max() < MOST_FRAMES:
        raise HandcastError(f"its frames run from {frames.min()} to {frames.max()}; give 0 to {MOST_FRAMES - 1}")
    if len(np.unique(2 * frames + is_right)) < rows:
        raise HandcastError("a frame has two hands of one side; keep only the wearer's")
    if "focal_length" in arrays and "intrinsics" in fields:
        place[:, 2] *= fields["intrinsics"][0, 0] / np.resize(arrays.pop("focal_length").ravel(), rows)
    if (depth := np.median(place[:, 2])) > _FURTHEST:
        raise HandcastError(
            f"its hands are {depth:.0f} m away, as for a made-up focal length; add that as focal_length, and your "
            "camera's 3×3 intrinsics"
        )
    values = np.hstack([_angles(turn, rows, 1), _angles(pose, rows, 15), shape.reshape(rows, 10), 0 * place])
    right = _joints(np.stack([values, values], 1))[:, 1]
    cameras = fields.get("T_world_camera")
    joints = np.full((max(frames.max() + 1, least if cameras is None else len(cameras)), 2, 21, 3), np.nan)
    joints[frames, is_right.astype(int)] = right * np.where(is_right[:, None, None], 1, [-1, 1, 1]) + place[:, None]
    return joints if cameras is None else transform_points(cameras[:, None], joints)


def _taken(arrays: dict[str, ndarray], *names: str) -> ndarray:
    for name in (name for name in names if name in arrays):
        return arrays.pop(name)
    raise HandcastError(f"it has MANO parameters, and no array named {names[0]}; add it")


def _angles(rotations: ndarray, rows: int, count: int) -> Float[ndarray, "rows values"]:
    """From matrices, or from axis-angle as it is."""
    if rotations.size not in (3 * rows * count, 9 * rows * count):
        raise HandcastError(f"it has rotations of the shape {rotations.shape}; give {count} for each of {rows} hands")
    if rotations.size == 9 * rows * count:
        rotations = Rotation.from_matrix(rotations.reshape(-1, 3, 3)).as_rotvec()
    return rotations.reshape(rows, -1)


def _joints(values: Float[ndarray, "T 2 61"]) -> Float[ndarray, "T 2 21 3"]:
    import torch  # Here, so that no other reader waits for it.

    from handcast.hands.registry import hand_model

    mano: Any = hand_model("mano")
    return mano.joints(*mano.from_parameters(torch.tensor(values, dtype=torch.float32))).numpy()


def _hawor(path: Path, companions: Companions) -> Iterator[Episode]:
    """Its hands are in the world of its SLAM, whose path has a scale apart."""
    if (slam := next(_slam(path, companions), None)) is None:
        raise HandcastError("it has no SLAM/hawor_slam_w_scale_*.npz beside it; keep HaWoR's folder whole")
    with parsing(slam, "HaWoR's camera path"):
        arrays = read_arrays(slam)
        steps, focal, (x, y) = arrays["traj"].astype(float), arrays["img_focal"].item(), arrays["img_center"].ravel()
        cameras = rigid(Rotation.from_quat(steps[:, 3:]).as_matrix(), steps[:, :3] * arrays["scale"])
    with parsing(path, "HaWoR's hands"):
        shift, turn, pose, shape, valid = (np.asarray(part).swapaxes(0, 1) for part in read_joblib(path))
        values = np.concatenate([turn, pose, shape, shift], -1)
        valid = (valid > 0) & np.isfinite(values).all(-1)
    name = path.resolve().parent.name
    yield Episode(
        _joints(np.nan_to_num(values)),
        valid,
        cameras,
        np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]]),
        fps=companions.convention.fps or 30,
        name=name,
        source="model-labelled",
    )


def _slam(path: Path, companions: Companions) -> Iterator[Path]:
    return iter(sorted(path.resolve().parent.glob("SLAM/hawor_slam_w_scale_*.npz"))[:1])


HAWOR = Format(lambda path: path.name == "world_space_res.pth", _hawor, parts=_slam, depth=0)
