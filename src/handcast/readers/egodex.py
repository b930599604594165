"""EgoDex: `<task>/<n>.hdf5`, with its video in `<n>.mp4` if there is one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.hands.skeleton import SIDES
from handcast.progress import note
from handcast.readers.openego import JOINTS_FILE
from handcast.readers.sources import SPARE_FRAMES, Companions, Format, hdf5_array, with_video

_JOINTS = ["Hand"] + [
    finger + joint
    for finger in ("Thumb", "IndexFinger", "MiddleFinger", "RingFinger", "LittleFinger")
    for joint in ("Knuckle", "IntermediateBase", "IntermediateTip", "Tip")
]
# Every recording has this camera, for 1920×1080.
_CAMERA = np.array([[736.6339, 0, 960], [0, 736.6339, 540], [0, 0, 1]])


def _clips(path: Path, companions: Companions) -> Iterator[Episode]:
    try:
        with h5py.File(path, "r") as file:
            camera = _array(file, "transforms/camera", (None, 4, 4))
            joints = [_array(file, f"transforms/{side}{joint}", (None, 4, 4)) for side in SIDES for joint in _JOINTS]
            # Fingers score about 0.5 when they are tracked well, so only the wrist's score is used.
            names = [f"confidences/{side}Hand" for side in SIDES]
            scores = [_array(file, name, (None,)) if name in file else np.ones(len(camera)) for name in names]
            given = file.get("camera/intrinsic")
            intrinsics = _array(file, "camera/intrinsic", (3, 3)) if getattr(given, "size", 0) else np.zeros((3, 3))
            attributes = {key: _text(value) for key, value in file.attrs.items()}
    except (OSError, KeyError, RuntimeError) as error:
        raise HandcastError(f"{path} is cut short or is not HDF5; copy or download it again") from error
    task, part = path.resolve().parent.name, path.resolve().parent.parent.name
    labels = {"task": task, "object": attributes.get("object"), "scene": attributes.get("environment")}
    labels["split"] = "test" if part == "test" else "train" if re.fullmatch(r"part\d|extra", part) else None
    lengths = [len(array) for array in (camera, *joints, *scores)]
    if max(lengths) - (frames := min(lengths)) > SPARE_FRAMES:
        raise HandcastError(f"its poses have from {frames} to {max(lengths)} frames; download it again")
    if not np.nan_to_num(intrinsics[0, 0]):
        note(f"{path}: its intrinsics are empty, so those of EgoDex's camera are used")
        intrinsics = _CAMERA.copy()
    fields = {
        "joints": np.stack([poses[:frames, :3, 3] for poses in joints], 1).reshape(frames, 2, len(_JOINTS), 3),
        "valid": np.stack([score[:frames] > 0 for score in scores], 1),
        "T_world_camera": camera[:frames],
    }
    video = next(filter(Path.exists, _videos(path, companions)), None)
    yield Episode(
        **with_video(path, fields | {"intrinsics": intrinsics}, video, list(fields)),
        text=_caption(attributes),
        name=f"{task}/{path.stem}",
        up=np.array([0.0, 1.0, 0.0]),
        labels={key: value for key, value in labels.items() if value},
    )


def _videos(path: Path, companions: Companions) -> list[Path]:
    return [path.with_suffix(suffix) for suffix in (".mp4", ".MP4")]


def _array(file: h5py.File, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    return hdf5_array(file, name, shape, "an EgoDex episode")


def _text(value: Any) -> str:
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    return "" if text == "None" else text


def _caption(attributes: dict[str, str]) -> str:
    # A reversible task carries both captions, and the second describes the opposite action.
    if attributes.get("which_llm_description") in ("2", "2.0"):
        return attributes.get("llm_description2", "")
    return attributes.get("llm_description") or attributes.get("description", "")


def _marks(path: Path) -> bool:
    # OpenEgo keeps other HDF5 files beside its joints.
    return path.suffix.lower() in (".hdf5", ".h5") and not path.with_name(JOINTS_FILE).exists()


EGODEX = Format(_marks, _clips, parts=_videos)
