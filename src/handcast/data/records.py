"""An episode as plain values and arrays, which is how every handcast file stores one.

A record holds its video's path from the data set and its absolute path, so that either may move. `links`, in the
manifest, add where it was found since: they map a recorded folder, or a file that was renamed, to more such pairs.
"""

import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from numpy import ndarray

from handcast.data.episode import Episode
from handcast.files import content_digest
from handcast.geometry.lenses import Lens
from handcast.media.decoding import Playback
from handcast.media.video import ArrayVideo, VideoFile

Links = dict[str, list[str]]


def to_record(episode: Episode, home: Path | None = None) -> tuple[dict[str, Any], dict[str, ndarray]]:
    """Split an episode into JSON values and arrays. A video file's path is given from `home`."""
    fields = {name: value for name, value in vars(episode).items() if value is not None}
    video = fields.pop("video", None)
    if isinstance(video, VideoFile):
        first, *absolute = places(video.path, home) if home else [str(video.path)]
        playback = {name: value for name, value in vars(video.playback).items() if value != getattr(Playback, name)}
        lens = video.lens and vars(video.lens)
        known = {"absolute": "".join(absolute), "digest": video.digest, "playback": playback, "lens": lens}
        fields["video"] = {"path": first, "size": video.upright_size, "crop": video.crop}
        fields["video"] |= {name: value for name, value in known.items() if value}
        fields["video_times"] = video.times
    elif isinstance(video, ArrayVideo):
        fields["video_pixels"] = video.pixels[video.order]
    arrays = {name: value for name, value in fields.items() if isinstance(value, ndarray)}
    return {name: value for name, value in fields.items() if name not in arrays}, arrays


def from_record(
    values: dict[str, Any], arrays: dict[str, ndarray], home: Path, links: Links | None = None, checked: bool = False
) -> Episode:
    """The inverse of `to_record`."""
    fields: dict[str, Any] = values | arrays
    if (video := fields.get("video")) is not None:
        fields["video"] = VideoFile(
            locate(video, home, links or {}),
            fields.pop("video_times"),
            tuple(video["size"]),
            video["crop"] and tuple(video["crop"]),
            Playback(**_with_tuples(video.get("playback", {}))),
            video.get("digest", ""),
            Lens(**_with_tuples(video["lens"])) if "lens" in video else None,
        )
    elif "video_pixels" in fields:
        fields["video"] = ArrayVideo(fields.pop("video_pixels"))
    return Episode(**fields, _checked=checked, _vetted=fields.get("joints"))


def places(path: Path, home: Path) -> list[str]:
    """The path from `home`, where there is one; and the absolute path, unless it lies inside."""
    found = []
    with suppress(ValueError):  # Windows has no path from one drive to another.
        found.append(Path(os.path.relpath(path, home)).as_posix())
    return found if path.is_relative_to(home) else [*found, path.as_posix()]


def locate(video: dict[str, Any], home: Path, links: Links) -> Path:
    recorded = video.get("absolute", video["path"])
    folder, name = _parted(recorded)
    linked = *links.get(recorded, ()), *(f"{place}/{name}" for place in links.get(folder, ()))
    paths = list(dict.fromkeys(os.path.normpath(home / place) for place in (*linked, video["path"], recorded)))
    present = [path for path in map(Path, paths) if len(paths) == 1 or path.is_file()]
    if len(present) > 1 and "digest" in video:
        present.sort(key=lambda path: content_digest(path) != video["digest"])
    return present[0] if present else Path(paths[0])


def link(links: Links, video: dict[str, Any], home: Path, path: Path) -> None:
    """Record that a video is at `path`."""
    recorded = video.get("absolute", video["path"])
    folder, name = _parted(recorded)
    key, place = (folder, path.parent) if name == path.name else (recorded, path)
    links[key] = list(dict.fromkeys([*places(place, home), *links.get(key, ())]))


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}


def _parted(recorded: str) -> tuple[str, str]:
    """A folder and a name, on whichever system the path was written."""
    name = PureWindowsPath(recorded).name
    return recorded.removesuffix(name), name
