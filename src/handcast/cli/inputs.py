"""From the INPUT, `--at`, `--point` and `--object` of a command to episodes and points in the world."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from handcast.data import Episode, Prediction
from handcast.data.episode import frame_at
from handcast.errors import HandcastError
from handcast.geometry import intrinsics_from_fov, transform_points, unproject
from handcast.grounding.depth import Scene
from handcast.media.calibration import read_calibration
from handcast.media.footage import FOOTAGE_SUFFIXES, FPS, Framing, open_footage
from handcast.media.images import PHOTO_SUFFIXES
from handcast.media.video import Box
from handcast.progress import note
from handcast.readers import files_of, read_all
from handcast.readers.surfaces import read_surface
from handcast.tracking.choice import Tracker, detector_for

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
    calibration: Path | None,
    crop: Box | None,
    hand_length: float | None,
    tracker: Tracker,
    networks: Path | None,
    index: int = 0,
) -> tuple[Sequence[Episode], int, Framing]:
    """What a path holds, the last observed frame of its first episode, and what was done to its pictures.

    A video is tracked `after` frames on. With an `index`, that episode alone.
    """
    if path.suffix.lower() not in FOOTAGE_SUFFIXES:
        episodes = read_all(path)
        if index and (isinstance(episodes, Prediction) or not 0 <= index < len(episodes)):
            most = 0 if isinstance(episodes, Prediction) else len(episodes) - 1
            raise HandcastError(f"--index is {index}, which {path} has no episode for; give 0 to {most}")
        episode = (episodes := [episodes[index]] if index else episodes)[0]
        if crop or hand_length:
            raise HandcastError("--crop and --hand-length are for photos and videos; leave them out")
        if calibration:
            raise HandcastError("--calibration is for photos and videos, and an episode has its camera; leave it out")
        if fov is not None:
            if episode.size is None:
                raise HandcastError("--fov describes a picture, and this input has none; leave it out")
            episodes = [replace(episode, intrinsics=intrinsics_from_fov(fov, episode.size))]
        return episodes, frame_at(at, len(episode), episode.fps), Framing()

    if index:
        raise HandcastError("--index picks an episode of a data set, and this is a photo or a video; leave it out")
    from handcast.tracking.tracker import track_part

    footage = open_footage(path, fov, crop=crop, calibration=read_calibration(calibration) if calibration else None)
    now = frame_at(at, len(footage.video), FPS)
    start, detector = max(0, now - _LEAD_IN), detector_for(tracker, networks)
    episode = track_part(path, footage, start, now + 1 + max(after, 0), hand_length, detector)
    return [episode], now - start, footage.framing


def default_horizon(path: Path, text: str | None) -> Literal["auto"] | None:
    """A photo with a sentence asks for the whole action. Anything else gets the model's own horizon."""
    return "auto" if path.suffix.lower() in PHOTO_SUFFIXES and text and text.strip() else None


def world_surface(past: Episode, path: Path, frame: str | None, source: Path) -> np.ndarray:
    """An object's points in the world. A tracked video's world is arbitrary, so there they default to the camera's."""
    in_camera = frame == "camera" or (frame is None and source.suffix.lower() in FOOTAGE_SUFFIXES)
    points = read_surface(path)
    return transform_points(past.T_world_camera[-1], points) if in_camera else points


def world_points(
    past: Episode, point: tuple[float, ...], to: tuple[float, ...], framing: Framing
) -> dict[str, np.ndarray | None]:
    """`predict`'s point and destination, from pixels of the last picture as it was before any straightening or crop."""
    scene = cache(lambda: Scene(past))

    def behind(option: str, given: tuple[float, ...]) -> np.ndarray:
        if len(given) not in (2, 3):
            raise HandcastError(f"{option} takes a pixel and, if you know it, a depth in metres: X Y [DEPTH]")
        if past.intrinsics is None:
            raise HandcastError(
                f"{option} is a pixel, but this input has no intrinsics; give --fov, if it has a picture"
            )
        pixel = framing.pixel(np.array(given[:2]))
        if not np.isfinite(pixel).all() or (past.size and not ((pixel >= 0) & (pixel <= past.size[::-1])).all()):
            size = f", which is {past.size[1]}×{past.size[0]}" if past.size else ""
            size = ", once it is straightened; give a pixel nearer its middle" if framing.lens else size
            raise HandcastError(f"{option} {given[0]:g} {given[1]:g} is outside the picture{size}")
        if len(given) == 2:
            placed = scene().place(pixel)
            note(f"{option} has no depth, so it is estimated: {placed.depth:.2f} m; give a third number to set it")
            return placed.point
        if not given[2] > 0:
            raise HandcastError(f"the depth of {option} is {given[2]:g}; give metres in front of the camera")
        return transform_points(past.T_world_camera[-1], unproject(past.intrinsics, pixel[None], given[2]))[0]

    return {"point": behind("--point", point) if point else None, "destination": behind("--to", to) if to else None}


def named_detector(name: str | None) -> str | Literal[False] | None:
    return False if name == "none" else name
