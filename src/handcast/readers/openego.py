"""OpenEgo: a folder for each episode, with `joints.hdf5`, `annotation.json` and a video."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from handcast.data import Episode
from handcast.data.episode import Span
from handcast.errors import parsing
from handcast.hands.skeleton import SIDES
from handcast.media.video import VideoFile
from handcast.readers.sources import Companions, Format, hdf5_array

JOINTS_FILE, _KIND = "joints.hdf5", "an OpenEgo episode"


def _clips(path: Path, companions: Companions) -> Iterator[Episode]:
    folder = path.resolve().parent
    with parsing(path, "HDF5", OSError, RuntimeError), h5py.File(path, "r") as file:
        # The file's joint names are wrong; the order is ours.
        joints = np.stack([hdf5_array(file, f"{side}_hand", (None, 21, 3), _KIND) for side in SIDES], 1)
        seen = np.stack([hdf5_array(file, f"{side}_hand_visibility", (len(joints),), _KIND) for side in SIDES], 1)
        intrinsics = hdf5_array(file, "intrinsics", (3, 3), _KIND) if "intrinsics" in file else None
    with parsing(notes := folder / "annotation.json", "OpenEgo's annotation"):
        annotation = json.loads(notes.read_bytes()) if notes.exists() else {}
        spans = [
            Span(float(a["start_timestamp"]), float(a["end_timestamp"]), a["label"])
            for a in annotation.get("actions", [])
        ]
        text, fps = annotation.get("task", ""), float(annotation.get("video_info", {}).get("fps", 30))
    videos = [video for video in sorted(folder.glob("*.mp4")) if not video.name.startswith(".")]
    name = f"{folder.parent.name}/{folder.name}"
    # The hands are in each frame's own camera, whose motion is not given.
    yield Episode(
        joints,
        (seen > 0) & joints.any((2, 3)) & np.isfinite(joints).all((2, 3)),
        intrinsics=intrinsics,
        text=text,
        fps=fps,
        name=name,
        video=VideoFile.open(videos[0]) if videos else None,
        camera_translation_known=False,
        spans=tuple(spans),
        labels={"recording": name},
    )


OPENEGO = Format(lambda path: path.name == JOINTS_FILE, _clips)
