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
from handcast.media.video import VideoFile
from handcast.readers.openego import JOINTS_FILE
from handcast.readers.sources import Companions, Format, hdf5_array

_JOINTS = ["Hand"] + [
    finger + joint
    for finger in ("Thumb", "IndexFinger", "MiddleFinger", "RingFinger", "LittleFinger")
    for joint in ("Knuckle", "IntermediateBase", "IntermediateTip", "Tip")
]


def _clips(path: Path, companions: Companions) -> Iterator[Episode]:
    try:
        with h5py.File(path, "r") as file:
            camera = _array(file, "transforms/camera", (None, 4, 4))
            frames = len(camera)
            joints = [
                [_array(file, f"transforms/{side}{joint}", (frames, 4, 4))[:, :3, 3] for joint in _JOINTS]
                for side in SIDES
            ]
            valid = np.stack([_tracked(file, side, frames) for side in SIDES], 1)
            intrinsics = _array(file, "camera/intrinsic", (3, 3))
            attributes = {key: _text(value) for key, value in file.attrs.items()}
    except (OSError, KeyError, RuntimeError) as error:
        raise HandcastError(f"{path} is cut short or is not HDF5; copy or download it again") from error
    task, part = path.resolve().parent.name, path.resolve().parent.parent.name
    labels = {"task": task, "object": attributes.get("object"), "scene": attributes.get("environment")}
    labels["split"] = "test" if part == "test" else "train" if re.fullmatch(r"part\d|extra", part) else None
    videos = [video for suffix in (".mp4", ".MP4") if (video := path.with_suffix(suffix)).exists()]
    yield Episode(
        joints=np.array(joints).transpose(2, 0, 1, 3),
        valid=valid,
        T_world_camera=camera,
        intrinsics=intrinsics,
        text=_caption(attributes),
        name=f"{task}/{path.stem}",
        video=VideoFile.open(videos[0]) if videos else None,
        up=np.array([0.0, 1.0, 0.0]),
        labels={key: value for key, value in labels.items() if value},
    )


def _array(file: h5py.File, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    return hdf5_array(file, name, shape, "an EgoDex episode")


def _tracked(file: h5py.File, side: str, frames: int) -> np.ndarray:
    # Fingers score about 0.5 when they are tracked well, so only the wrist's score is used.
    name = f"confidences/{side}Hand"
    return _array(file, name, (frames,)) > 0 if name in file else np.ones(frames, bool)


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


EGODEX = Format(_marks, _clips)
