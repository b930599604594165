"""OpenEgo: a folder for each episode, with `joints.hdf5`, `annotation.json` and a video."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from handcast.data import Episode, Span
from handcast.data.finding import is_our_video
from handcast.errors import parsing
from handcast.hands.skeleton import SIDES
from handcast.readers.sources import Companions, Format, hdf5_array, with_video

JOINTS_FILE, _KIND = "joints.hdf5", "an OpenEgo episode"


def _clips(path: Path, companions: Companions) -> Iterator[Episode]:
    folder = path.resolve().parent
    with parsing(path, "HDF5", OSError, RuntimeError), h5py.File(path, "r") as file:
        # The file's joint names are wrong; the order is ours.
        joints = np.stack([hdf5_array(file, f"{side}_hand", (None, 21, 3), _KIND) for side in SIDES], 1)
        seen = np.stack([hdf5_array(file, f"{side}_hand_visibility", (len(joints),), _KIND) for side in SIDES], 1)
        calibrated = getattr(file.get("intrinsics"), "size", 0)
        intrinsics = hdf5_array(file, "intrinsics", (3, 3), _KIND) if calibrated else None
    with parsing(notes := folder / "annotation.json", "OpenEgo's annotation"):
        annotation = json.loads(notes.read_bytes()) if notes.exists() else {}
        spans = [
            Span(float(a["start_timestamp"]), float(a["end_timestamp"]), a["label"])
            for a in annotation.get("actions", [])
        ]
        text, fps = annotation.get("task", ""), float(annotation.get("video_info", {}).get("fps", 30))
    name = f"{folder.parent.name}/{folder.name}"
    # The hands are in each frame's own camera, whose motion is not given.
    fields = {"joints": joints, "valid": (seen > 0) & joints.any((2, 3)) & np.isfinite(joints).all((2, 3))}
    yield Episode(
        **with_video(path, fields | {"intrinsics": intrinsics}, next(_videos(folder), None), list(fields)),
        text=text,
        fps=fps,
        name=name,
        camera_translation_known=False,
        spans=tuple(spans),
        labels={"recording": name},
    )


def _videos(folder: Path) -> Iterator[Path]:
    return (video for video in sorted(folder.glob("[!.]*.mp4")) if not is_our_video(video))


def _parts(path: Path, companions: Companions) -> list[Path]:
    return [path.with_name("annotation.json"), *_videos(path.resolve().parent)]


OPENEGO = Format(lambda path: path.name == JOINTS_FILE, _clips, parts=_parts, depth=0)
