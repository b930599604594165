"""From the INPUT, `--at`, `--point` and `--object` of a command to episodes and points in the world."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from handcast.data import Episode
from handcast.data.episode import frame_at
from handcast.errors import HandcastError, naming
from handcast.geometry import intrinsics_from_fov, transform_points, unproject
from handcast.geometry.cameras import GUESSED_DEPTH
from handcast.media.footage import FOOTAGE_SUFFIXES, FPS, open_footage
from handcast.media.video import Box
from handcast.progress import note
from handcast.readers import files_of, read_all
from handcast.readers.surfaces import read_surface

# A long video is tracked from this many frames before the last observed one.
_LEAD_IN = 300


def input_files(*paths: Path | None) -> Iterator[Path]:
    """All that is read for some photos, videos, episodes or data sets."""
    for path in filter(None, paths):
        yield from [path] if path.suffix.lower() in FOOTAGE_SUFFIXES else files_of(path)


def open_inputs(
    path: Path,
    at: float | None,
    after: int,
    fov: float | None,
    crop: Box | None,
    hand_length: float | None,
    networks: Path | None,
) -> tuple[Sequence[Episode], int]:
    """What a path holds, and the last observed frame of its first episode. A video is tracked `after` frames on."""
    if path.suffix.lower() not in FOOTAGE_SUFFIXES:
        episode = (episodes := read_all(path))[0]
        if crop or hand_length:
            raise HandcastError("--crop and --hand-length are for photos and videos; leave them out")
        if fov is not None:
            if episode.size is None:
                raise HandcastError("--fov describes a picture, and this input has none; leave it out")
            episodes = [replace(episode, intrinsics=intrinsics_from_fov(fov, episode.size))]
        return episodes, frame_at(at, len(episode), episode.fps)

    from handcast.tracking.mediapipe import MediaPipeDetector
    from handcast.tracking.tracker import track_footage

    footage = open_footage(path, fov, crop=crop)
    now = frame_at(at, len(footage.video), FPS)
    start, detector = max(0, now - _LEAD_IN), MediaPipeDetector(networks)
    with naming(path):
        episode = track_footage(footage.between(start, now + 1 + max(after, 0)), hand_length, detector)
    for remark in filter(None, (footage.caveat, *footage.remarks)):
        note(remark)
    return [replace(episode, name=path.name)], now - start


def world_surface(past: Episode, path: Path, frame: str | None, source: Path) -> np.ndarray:
    """An object's points in the world. A tracked video's world is arbitrary, so there they default to the camera's."""
    in_camera = frame == "camera" or (frame is None and source.suffix.lower() in FOOTAGE_SUFFIXES)
    points = read_surface(path)
    return transform_points(past.T_world_camera[-1], points) if in_camera else points


def world_point(past: Episode, point: tuple[float, ...], crop: Box | None) -> np.ndarray:
    """The point behind a pixel of the last picture, as it was before any crop."""
    if len(point) not in (2, 3):
        raise HandcastError("--point takes a pixel and, if you know it, a depth in metres: X Y [DEPTH]")
    if past.intrinsics is None:
        raise HandcastError("--point is a pixel, but this input has no intrinsics; give --fov, if it has a picture")
    x, y, depth = (*point, GUESSED_DEPTH)[:3]
    pixel = np.array([x, y]) - (crop or (0, 0))[:2]
    if past.size and not ((pixel >= 0) & (pixel <= past.size[::-1])).all():
        raise HandcastError(f"--point {x:g} {y:g} is outside the picture, which is {past.size[1]}×{past.size[0]}")
    if not depth > 0:
        raise HandcastError(f"the depth of --point is {depth:g}; give metres in front of the camera")
    if len(point) == 2:
        note(f"--point has no depth, so it is guessed to be {depth} m; give a third number to set it")
    return transform_points(past.T_world_camera[-1], unproject(past.intrinsics, pixel[None], depth))[0]
