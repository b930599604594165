"""An episode as plain values and arrays, which is how every handcast file stores one."""

from pathlib import Path
from typing import Any

from numpy import ndarray

from handcast.data.episode import Episode
from handcast.media.video import ArrayVideo, VideoFile


def to_record(episode: Episode, home: Path | None = None) -> tuple[dict[str, Any], dict[str, ndarray]]:
    """Split an episode into JSON values and arrays. A video file under `home` gets a relative path."""
    fields = {name: value for name, value in vars(episode).items() if value is not None}
    video = fields.pop("video", None)
    if isinstance(video, VideoFile):
        inside = home is not None and video.path.is_relative_to(home)
        path = video.path.relative_to(home).as_posix() if home and inside else str(video.path)
        fields["video"] = {"path": path, "size": video.upright_size, "crop": video.crop}
        fields["video_times"] = video.times
    elif isinstance(video, ArrayVideo):
        fields["video_pixels"] = video.pixels[video.order]
    arrays = {name: value for name, value in fields.items() if isinstance(value, ndarray)}
    return {name: value for name, value in fields.items() if name not in arrays}, arrays


def from_record(values: dict[str, Any], arrays: dict[str, ndarray], home: Path, checked: bool = False) -> Episode:
    """The inverse of `to_record`."""
    fields: dict[str, Any] = values | arrays
    if (video := fields.get("video")) is not None:
        crop = video["crop"] and tuple(video["crop"])
        times = fields.pop("video_times")
        fields["video"] = VideoFile(home / video["path"], times, tuple(video["size"]), crop)
    elif "video_pixels" in fields:
        fields["video"] = ArrayVideo(fields.pop("video_pixels"))
    return Episode(**fields, _checked=checked)
