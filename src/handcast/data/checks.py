"""What an `Episode` accepts, and what it says about the rest."""

from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy import ndarray

from handcast.errors import HandcastError
from handcast.geometry import is_rigid
from handcast.geometry.cameras import check_intrinsics
from handcast.hands.skeleton import SIDES, hand_length
from handcast.hands.template import template
from handcast.media.video import ArrayVideo, Video, VideoFile

Source = Literal["measured", "model-labelled", "simulated", "predicted"]
SOURCES = get_args(Source)
# Metres from the wrist to the middle fingertip: from under a newborn's hand to over any adult's.
_SHORTEST, _LONGEST = 0.04, 0.6
_UNITS = {"millimetres": 1000, "centimetres": 100, "inches": 39.37}
# Metres from the origin. Up to here, float32 keeps an eighth of a millimetre.
_FURTHEST = 2000
_CAMERAS = "T_world_camera", "causal_T_world_camera"
_POINTS = "point", "destination", "contact_points", "object_points"
_PLACED = "joints", "causal_joints", *_CAMERAS, *_POINTS, "T_world_object"
# Frame numbers. In a slice they may lie before its first frame or after its last.
MOMENTS = "point_frame", "end_frame"

# "T" is the number of frames, and any other letter is free. A type of None keeps booleans as they are.
_ARRAYS: dict[str, tuple[tuple[int | str, ...], type | None]] = {
    "joints": (("T", 2, 21, 3), np.float32),
    "valid": (("T", 2), bool),
    "T_world_camera": (("T", 4, 4), np.float32),
    "intrinsics": ((3, 3), np.float64),
    "up": ((3,), np.float32),
    "contacts": (("T", 2, "V"), None),
    "hand_parameters": (("T", 2, "P"), np.float32),
    "wrist_rotations": (("T", 2, 3, 3), np.float32),
    "causal_joints": (("T", 2, 21, 3), np.float32),
    "causal_valid": (("T", 2), bool),
    "causal_T_world_camera": (("T", 4, 4), np.float32),
    "camera_lost": (("T",), bool),
    "confidence": (("T", 2), np.float32),
    "point": ((3,), np.float32),
    "destination": ((3,), np.float32),
    "object_points": (("N", 3), np.float32),
    "T_world_object": (("T", 4, 4), np.float32),
    "image_without_hands": (("H", "W", 3), np.uint8),
    "contact_points": (("T", 3), np.float32),
    "image_features": (("T", "D"), np.float16),
    "image_features_without_hands": (("T", "D"), np.float16),
    "text_features": (("D",), np.float32),
}


def checked_fields(given: dict[str, Any]) -> dict[str, Any]:
    """An episode's fields with their defaults filled in and their types settled."""
    fields = dict(given)
    frames = len(_array("joints", fields["joints"], None))
    if frames == 0:
        raise HandcastError("joints has no frames; an episode needs at least one")
    if fields["valid"] is None:
        fields["valid"] = np.ones((frames, 2), bool)
    if fields["T_world_camera"] is None:
        fields["T_world_camera"] = np.tile(np.eye(4), (frames, 1, 1))
    if fields["causal_joints"] is None or fields["causal_valid"] is None:
        fields["causal_valid"] = None if fields["causal_joints"] is None else fields["valid"]
    if fields["causal_joints"] is None:
        fields["causal_T_world_camera"] = None
    fields |= {name: _array(name, fields[name], frames) for name in _ARRAYS if fields[name] is not None}
    fields["video"] = None if fields["video"] is None else _video(fields["video"], frames)

    for joints, valid in (("joints", "valid"), ("causal_joints", "causal_valid")):
        if fields[joints] is not None:
            fields[joints] = _masked_joints(joints, fields[joints], fields[valid])
    for name in _ARRAYS:
        if fields[name] is not None and not np.isfinite(fields[name]).all():
            raise HandcastError(f"{name} holds NaN or infinite values; repair or drop them")
    if fields["confidence"] is not None and not (np.abs(fields["confidence"] - 0.5) <= 0.5).all():
        raise HandcastError("confidence has values outside 0 to 1; scale them")
    _check_camera(fields)
    for name in _PLACED:
        if fields[name] is not None:
            _require_near(name, fields[name][..., :3, 3] if "T_" in name else fields[name])
    if fields["contacts"] is not None and fields["hand_model"] == "builtin":
        found, wanted = fields["contacts"].shape[-1], len(template().anchors)
        if found != wanted:
            raise HandcastError(
                f"contacts has {found} vertices and the built-in hand {wanted}; name their mesh in hand_model"
            )
    if not 0 < fields["fps"] <= 1000:
        raise HandcastError(f"fps is {fields['fps']}; give a frame rate above 0, up to 1000")
    if fields["source"] not in SOURCES:
        raise HandcastError(f"source is {fields['source']!r}; choose from {', '.join(SOURCES)}")
    if not isinstance(fields["text"], str):
        raise HandcastError(f"text is a {type(fields['text']).__name__}; give a string")
    return fields | {
        "fps": float(fields["fps"]),
        "text": str(fields["text"]),
        "name": str(fields["name"]),
        "camera_translation_known": bool(fields["camera_translation_known"]),
        **{name: None if fields[name] is None else int(fields[name]) for name in MOMENTS},
        "labels": {str(key): str(value) for key, value in fields["labels"].items()},
    }


def _array(name: str, value: Any, frames: int | None) -> ndarray:
    shape, dtype = _ARRAYS[name]
    try:
        array: ndarray = np.asarray(value, dtype or (bool if np.asarray(value).dtype == bool else np.float32))
    except (TypeError, ValueError) as error:
        raise HandcastError(f"{name} is not an array of numbers ({error})") from error
    wanted = [frames if size == "T" and frames is not None else size for size in shape]
    if array.ndim != len(wanted) or any(
        isinstance(size, int) and size != found for size, found in zip(wanted, array.shape, strict=True)
    ):
        raise HandcastError(f"{name} has shape {array.shape}; it must be {'×'.join(map(str, wanted))}")
    return array


def _masked_joints(name: str, joints: ndarray, valid: ndarray) -> ndarray:
    joints = np.where(valid[..., None, None], joints, np.float32(0))
    _refuse(name, ~np.isfinite(joints).all((2, 3)), "are NaN or infinite")
    lengths = hand_length(joints)
    # So far out, rounding alone may have flattened a hand. Millimetres, which are named below, stop short of this.
    if np.abs(joints).max() > 1e5:
        _require_near(name, joints)
    _refuse(name, valid & (lengths == 0), "all lie at one point")
    typical = float(np.median(lengths[valid])) if valid.any() else _SHORTEST
    if not _SHORTEST <= typical <= _LONGEST:
        unit = min(_UNITS, key=lambda unit: abs(np.log(typical / _UNITS[unit] / 0.18)))
        fix = f"they look like {unit}: divide by {_UNITS[unit]}" if typical > 3 else "check their unit"
        raise HandcastError(f"{name} must be in metres, but a hand is {typical:.4g} long; {fix}")
    return joints


def _require_near(name: str, positions: ndarray) -> None:
    if (furthest := np.abs(positions).max(initial=0)) > _FURTHEST:
        raise HandcastError(
            f"{name} reaches {furthest:.4g} from the origin, and past {_FURTHEST} m float32 is too coarse for a hand; "
            "subtract one nearby point from all positions first"
        )


def _refuse(name: str, faulty: ndarray, fault: str) -> None:
    if faulty.any():
        frame, side = np.argwhere(faulty)[0]
        raise HandcastError(
            f"the {SIDES[side]} hand's {name} {fault} in frame {frame}; "
            "repair them, or mark the hand as not valid there"
        )


def _check_camera(fields: dict[str, Any]) -> None:
    for name in _CAMERAS:
        if fields[name] is not None and not (rigid := is_rigid(fields[name])).all():
            raise HandcastError(
                f"{name} is not a rotation and a translation in frame {rigid.argmin()}; "
                "check that it is not scaled, mirrored or transposed"
            )
    K, video = fields["intrinsics"], fields["video"]
    if K is not None:
        check_intrinsics(K, video.size if video is not None and video.is_whole else None)


def _video(video: Any, frames: int) -> Video:
    if isinstance(video, str | Path):
        video = VideoFile.open(video)
    elif not isinstance(video, Video):
        video = ArrayVideo(np.asarray(video), is_whole=True)
    if len(video) != frames:
        raise HandcastError(f"the video has {len(video)} frames and the poses {frames}; cut them to match")
    return video
