"""An episode as plain values and arrays, which is how every handcast file stores one."""

from pathlib import Path
from typing import Any

from numpy import ndarray

from handcast.data.episode import Episode
from handcast.data.locations import Links, locate, places
from handcast.media.decoding import Playback
from handcast.media.video import ArrayVideo, VideoFile


def to_record(episode: Episode, home: Path | None = None) -> tuple[dict[str, Any], dict[str, ndarray]]:
    """Split an episode into JSON values and arrays. A video file's path is given from `home`."""
    fields = {name: value for name, value in vars(episode).items() if value is not None}
    video = fields.pop("video", None)
    if isinstance(video, VideoFile):
        first, *absolute = places(video.path, home) if home else [str(video.path)]
        playback = {name: value for name, value in vars(video.playback).items() if value != getattr(Playback, name)}
        known = {"absolute": "".join(absolute), "digest": video.digest, "playback": playback}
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
        playback: dict[str, Any] = {
            name: tuple(x) if isinstance(x, list) else x for name, x in video.get("playback", {}).items()
        }
        fields["video"] = VideoFile(
            locate(video, home, links or {}),
            fields.pop("video_times"),
            tuple(video["size"]),
            video["crop"] and tuple(video["crop"]),
            Playback(**playback),
            video.get("digest", ""),
        )
    elif "video_pixels" in fields:
        fields["video"] = ArrayVideo(fields.pop("video_pixels"))
    return Episode(**fields, _checked=checked)
