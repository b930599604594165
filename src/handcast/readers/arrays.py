"""Your own hands, as plain arrays in NPY or NPZ: joints in any of a few orders, or MANO's parameters."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from handcast.data import Episode
from handcast.data.archives import read_array, read_arrays
from handcast.data.captions import subtitles_of, with_subtitles
from handcast.data.finding import videos_beside
from handcast.data.viewpoint import require_viewpoint
from handcast.errors import HandcastError, parsing
from handcast.hands.orders import COUNTS, ORDERS, require_anatomy
from handcast.hands.skeleton import SIDES
from handcast.limits import MOST_FRAMES
from handcast.media.video import VideoFile
from handcast.progress import note
from handcast.readers.mano import has_parameters, joints_of_detections
from handcast.readers.sources import Companions, Convention, Format, with_video

_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_AXES = {sign + axis: float(f"{sign}1") * np.eye(3)[row] for row, axis in enumerate("xyz") for sign in ("", "-")}
# These are taken as they are.
_FIELDS = "valid", "confidence", "T_world_camera", "intrinsics", "up", "fps", "text", "source"
_PER_FRAME = "joints", "valid", "confidence", "T_world_camera"


def episode_of_arrays(path: Path, arrays: dict[str, ndarray], convention: Convention) -> Episode:
    video = next(videos_beside(path), None)
    with parsing(path, "a file of hands"):
        fields: dict[str, Any] = {name: arrays.pop(name) for name in _FIELDS if name in arrays}
        fields |= {name: fields[name].item() for name in ("fps", "text", "source") if name in fields}
        if "T_world_camera" in fields:
            fields["T_world_camera"] = _cameras(fields["T_world_camera"], convention)
        if has_parameters(arrays):
            fields.setdefault("source", "model-labelled")
            joints = joints_of_detections(arrays, fields, len(VideoFile.open(video)) if video else 0)
        else:
            joints = _hands(arrays, convention)
        if arrays:
            note(f"{path}: these arrays are not used: {', '.join(arrays)}")
        fields = _settled(joints, fields, convention)
    fields["fps"] = convention.fps or fields.get("fps") or _assumed_fps(path, video)
    fields = with_video(path, fields, video, [name for name in _PER_FRAME if name in fields])
    episode = Episode(**fields, name=path.stem)
    require_anatomy(episode.joints, episode.valid, each=True)
    episode = episode if "T_world_camera" in fields else _viewed(path, episode, convention)
    return with_subtitles(episode, video and subtitles_of(video))


def _hands(arrays: dict[str, ndarray], convention: Convention) -> ndarray:
    """T×2×21×3, in metres, and NaN for a hand that is not there. It takes what it uses out of `arrays`."""
    if sides := {side: arrays.pop(side) for side in SIDES if side in arrays}:
        hands = {side: _ordered(values, convention) for side, values in sides.items()}
    elif "joints" in arrays or len(arrays) == 1:
        values = _ordered(arrays.pop("joints" if "joints" in arrays else next(iter(arrays))), convention)
        if values.ndim == 4 and values.shape[1] == 2:
            return values
        if values.ndim == 3 and convention.hand is None:
            raise HandcastError("it holds one hand; say which with --hand left or --hand right")
        hands = {convention.hand or "": values}
    else:
        held = ", ".join(arrays) or "nothing else"
        raise HandcastError(f"it has no array named joints, left or right, and no MANO parameters, but {held}")
    shapes = [values.shape for values in hands.values()]
    if len(shapes[0]) != 3 or len(set(shapes)) > 1:
        raise HandcastError(f"its joints have the shape {shapes[-1]}; give T×2×J×3, or T×J×3 for each hand")
    return np.stack([hands.get(side, np.full(shapes[0], np.nan)) for side in SIDES], 1)


def _ordered(values: ndarray, convention: Convention) -> ndarray:
    """From points or 4×4 poses, in their order and their unit."""
    values, order = values[..., :3, 3] if values.shape[-2:] == (4, 4) else values, convention.order
    if values.ndim < 3 or values.shape[-1] != 3:
        raise HandcastError(f"its joints have the shape {values.shape}; give T×2×J×3, or T×J×3 for one hand")
    if len(values) > MOST_FRAMES:
        raise HandcastError(f"it is over the limit of {MOST_FRAMES} frames; split it up")
    if (count := values.shape[-2]) not in COUNTS[order]:
        fitting = " or ".join(f"--order {name}" for name, counts in COUNTS.items() if count in counts)
        fix = f"give {fitting}" if fitting else "give 21, with the fingertips"
        raise HandcastError(f"a hand has {count} joints, which the order {order} has not; {fix}")
    return values[..., ORDERS[order], :].astype(float) * _METRES[convention.units]


def _cameras(poses: ndarray, convention: Convention) -> ndarray:
    if poses.shape[1:] != (4, 4):
        raise HandcastError(f"T_world_camera has the shape {poses.shape}; give T×4×4")
    cameras = poses.astype(float) * ([1, -1, -1, 1] if convention.camera_axes == "opengl" else 1)
    cameras[:, :3, 3] *= _METRES[convention.units]
    return cameras


def _settled(joints: ndarray, fields: dict[str, Any], convention: Convention) -> dict[str, Any]:
    """The fields in our conventions. A hand whose joints are NaN, or all at one place, is not valid."""
    valid = np.isfinite(joints).all((2, 3)) & np.ptp(np.nan_to_num(joints), axis=2).any(-1)
    for name in {"valid", "confidence"} & fields.keys():
        fields[name] = np.nan_to_num(fields[name][:, None].repeat(2, 1) if fields[name].ndim == 1 else fields[name])
        if fields[name].shape != valid.shape:
            raise HandcastError(f"{name} has the shape {fields[name].shape}; give {len(valid)}×2")
    if not (valid := valid & (fields.get("valid", True) > 0)).any():
        raise HandcastError("no frame has a hand; check its joints and its valid")
    return fields | {"joints": joints, "valid": valid} | ({"up": _AXES[convention.up]} if convention.up else {})


def _assumed_fps(path: Path, video: Path | None) -> float:
    if video is not None and len(times := (pictures := VideoFile.open(video)).times) > 1:
        return round((len(times) - 1) / (times[-1] - times[0]) * pictures.playback.slowed, 3)
    note(f"{path}: it gives no frame rate, so it is taken to be 30; set it with --fps")
    return 30.0


def _viewed(path: Path, episode: Episode, convention: Convention) -> Episode:
    """Without a camera's poses: under a still head where the world has an up, and else in the camera's frame."""
    if episode.video is None and episode.intrinsics is None:
        if episode.up is not None:
            return episode.with_head()
        if convention.order in ("openxr", "arkit"):
            return episode.with_head(_AXES["y"])
    try:
        require_viewpoint(episode)
    except HandcastError:
        note(f"{path}: its joints are not in a camera's frame, so no model takes them; give --up, or T_world_camera")
    return replace(episode, camera_translation_known=False)


def _clips(path: Path, companions: Companions) -> Iterator[Episode]:
    arrays = {"joints": read_array(path)} if path.suffix.lower() == ".npy" else read_arrays(path)
    yield episode_of_arrays(path, arrays, companions.convention)


def _parts(path: Path, companions: Companions) -> Iterator[Path]:
    video = next(videos_beside(path), None)
    return filter(None, [video, video and subtitles_of(video)])


ARRAYS = Format(lambda path: path.suffix.lower() in (".npy", ".npz"), _clips, parts=_parts)
