"""LatentAct's preprocessed HoloAssist and ARCTIC: right hands with MANO's contacts, and pooled features."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from handcast.data import Episode
from handcast.errors import HandcastError, naming, parsing
from handcast.files import require_file
from handcast.geometry import invert, is_rigid, transform_points
from handcast.media.video import VideoFile
from handcast.pickles import read_pickle
from handcast.readers.holoassist import T_HOLOLENS_OURS, open_video, recorded_rate, video_files
from handcast.readers.sources import Companions, Format
from handcast.tables import read_text

_FILE = re.compile(r"contact_(\d+)_(\d+)_fix\.pkl|arctic_(?P<part>train|val)_r\.pkl")
# Its names for the four levels of generalisation.
_LEVELS = {"tasks": "task", "categories": "object", "actions": "action", "instances": "scene"}
_KIND, _RATE = "LatentAct's clips", "recorded fps"
_open_video = lru_cache(4)(open_video)


def _clips(path: Path, companions: Companions) -> Iterator[Episode | str]:
    lists, match = read_pickle(path), _FILE.fullmatch(path.name)
    assert match is not None
    with parsing(path, _KIND):
        clips = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
        keys = [(str(clip["names"]), (int(clip["ranges"][0]), int(clip["ranges"][1]))) for clip in clips]
    part = match["part"]  # Only ARCTIC's files name theirs.
    source = "arctic" if part else "holo"
    shown, painted_out = (_features(path, f"{source}_video{kind}_feats", keys) for kind in ("", "_inpaint"))
    labels = [{"split": part}] * len(clips) if part else _published_splits(path, len(clips), companions)
    for clip, key, own in zip(clips, keys, labels, strict=True):
        name = f"{key[0]}/{key[1][0]}-{key[1][1]}"
        try:
            with naming(name), parsing(name, _KIND):
                fields = _motion(clip) | _pictures(key, len(clip["rel_c2c"]), shown, painted_out, companions.videos)
                text = str(clip["tasks"]).replace("_", " ")
                action, _, thing = str(clip["tasks"]).partition(" ")
                own = own | {"recording": key[0], "scene": key[0], "task": text, "action": action, "object": thing}
                if not part and companions.annotations and (rate := recorded_rate(key[0], companions.annotations)):
                    own[_RATE] = f"{rate:g}"
                # HoloAssist's hands were fitted by a network, and ARCTIC's come from motion capture.
                fields["source"] = "measured" if part else "model-labelled"
                yield Episode(**fields, text=text, name=name, labels=own)
        except HandcastError as error:
            yield str(error)


def is_as_published(episode: Episode) -> bool:
    """Whether it is one of the HoloAssist clips, with the published cameras and frame rate."""
    match = _FILE.fullmatch(PurePosixPath(episode.labels.get("file", "")).name)
    return bool(match and not match["part"])


def corrected(episode: Episode) -> Episode:
    """A HoloAssist clip as it was recorded. The published hands are in OpenCV's axes, but were carried into the first
    frame by camera motion in HoloLens's; and every clip counts as 30 frames a second."""
    rate = float(episode.labels.get(_RATE, 0))
    if not rate and isinstance(video := episode.video, VideoFile):
        rate = (len(video) - 1) / float(np.ptp(video.times)) if len(video) > 1 else episode.fps
    if not rate:
        raise HandcastError(
            "LatentAct's HoloAssist clips run at 17 to 30 frames a second and do not say which, so they cannot be "
            "mixed with other data; import them again with --annotations or --videos"
        )
    cameras = T_HOLOLENS_OURS.T @ episode.T_world_camera @ T_HOLOLENS_OURS
    T_true_published = cameras @ invert(episode.T_world_camera)
    assert episode.contact_points is not None
    touching = episode.contact_points.any(-1, keepdims=True)
    points = transform_points(T_true_published, episode.contact_points[:, None])[:, 0] * touching
    return replace(
        episode,
        joints=transform_points(T_true_published[:, None], episode.joints),
        T_world_camera=cameras,
        contact_points=points,
        point=points[touching.argmax()] if touching.any() else None,
        point_frame=int(touching.argmax()) if touching.any() else None,
        fps=rate,
    )


def _motion(clip: dict[str, Any]) -> dict[str, Any]:
    T_camera_world = np.asarray(clip["rel_c2c"], float).reshape(-1, 4, 4)
    frames, posed = len(T_camera_world), is_rigid(T_camera_world)
    right = np.asarray(clip["joints_ref"], float).reshape(frames, 21, 3)
    if not (valid := posed & np.isfinite(right).all((1, 2))).any():
        raise HandcastError("no frame has both a hand and a camera")
    cameras = invert(T_camera_world[np.maximum.accumulate(np.where(posed, np.arange(frames), posed.argmax()))])
    parameters = np.hstack(
        [np.reshape(clip[key], (frames, n)) for key, n in (("thetas", 48), ("betas", 10), ("cam_t", 3))]
    )
    centroids = np.array([np.mean(points, 0) if len(points) else np.full(3, np.nan) for points in clip["contacts"]])
    touching = valid & np.isfinite(centroids).all(-1)
    centroids = np.nan_to_num(transform_points(cameras, centroids[:, None])[:, 0]) * touching[:, None]

    def as_right(values: np.ndarray) -> np.ndarray:
        return np.stack([np.zeros_like(values), np.nan_to_num(values)], 1)

    fields = {
        "joints": as_right(right),
        "valid": as_right(valid),
        "T_world_camera": cameras,
        "hand_model": "mano",
        "hand_parameters": as_right(parameters),
        "contacts": as_right(np.reshape(clip["contact_maps"], (frames, 778)) > 0.5),
        "contact_points": centroids,
    }
    first = touching.argmax()
    return fields | ({"point": centroids[first], "point_frame": first} if touching.any() else {})


def _pictures(key: tuple, frames: int, shown: dict, painted_out: dict, videos: Path | None) -> dict[str, Any]:
    """Its files leave out frames without a hand and do not say which. Like its code, we pair the rest in order."""
    fields: dict[str, Any] = {}
    if key in shown:
        fields |= {"image_features": shown[key]["tf_feat"][:frames], "text_features": shown[key]["text_feat"][0]}
    if key in painted_out:
        fields["image_features_without_hands"] = painted_out[key]["tf_feat"][:frames]
    if videos is not None:
        video, K = _open_video(videos / key[0] / "Export_py", None)
        if video is None:
            raise HandcastError(f"{videos / key[0]} holds no video; check --videos")
        fields |= {"video": video[key[1][0] : key[1][0] + frames], "intrinsics": K}
    return fields


def _features(clips: Path, folder: str, keys: list[tuple]) -> dict[tuple, dict[str, Any]]:
    """The files are large, so those whose numbers match go first, and the search ends when all are found."""
    numbers, found = [int(n) for n in re.findall(r"\d+", clips.name)], {}

    def distant(path: Path) -> bool:
        own = [int(n) for n in re.findall(r"\d+", path.name)]
        return not (len(own) == len(numbers) == 2 and own[0] <= numbers[0] and numbers[1] <= own[1])

    for path in sorted(sorted((clips.resolve().parent.parent / folder).glob("[!.]*feat*.pkl")), key=distant):
        by_name = read_pickle(path)
        with parsing(path, "LatentAct's features"):
            for name, span in (key for key in keys if key[1] in by_name.get(key[0], ())):
                found[name, span] = {kind: np.asarray(by_name[name][span][kind]) for kind in ("tf_feat", "text_feat")}
        if len(found) == len(set(keys)):
            break
    return found


def _published_splits(path: Path, count: int, companions: Companions) -> list[dict[str, str]]:
    """Its `settings.json` numbers the clips in the order in which its authors' machine listed the files."""
    if companions.splits is None and companions.listing is None:
        return [{}] * count
    if companions.splits is None or companions.listing is None:
        raise HandcastError("LatentAct's split needs both --splits, its settings.json, and --listing, its files' order")
    starts, labels = _numbering(path.parent, companions.listing, companions.splits)
    if path.name not in starts:
        raise HandcastError(f"{companions.listing} does not name {path.name}; list every contact file")
    return [labels.get(starts[path.name] + clip, {}) for clip in range(count)]


@lru_cache(1)
def _numbering(folder: Path, listing: Path, settings: Path) -> tuple[dict[str, int], dict[int, dict[str, str]]]:
    starts, total = {}, 0
    with parsing(listing, "a list of contact files"):
        for name in (match[0] for match in _FILE.finditer(read_text(listing))):
            starts[name], total = total, total + len(read_pickle(folder / name)["names"])
    labels: dict[int, dict[str, str]] = {}
    with parsing(settings, "LatentAct's settings.json"):
        for level, parts in json.loads(require_file(settings).read_bytes()).items():
            for part, numbers in parts.items() if level in _LEVELS else ():
                for number in numbers:
                    labels.setdefault(int(number), {})[f"{_LEVELS[level]} split"] = part
    if max(labels, default=0) >= total:
        raise HandcastError(
            f"{settings} numbers {max(labels) + 1} clips and the listed files hold {total}; list them all"
        )
    return starts, labels


def _parts(path: Path, companions: Companions) -> Iterator[Path]:
    yield from sorted(path.resolve().parent.parent.glob("*_feats/[!.]*feat*.pkl"))
    for given in (companions.splits, companions.listing, companions.annotations):
        yield from () if given is None else sorted(given.rglob("*.json")) if given.is_dir() else [given]
    for export in sorted(companions.videos.glob("*/Export_py")) if companions.videos else ():
        yield from video_files(export)


LATENTACT = Format(lambda path: bool(_FILE.fullmatch(path.name)), _clips, parts=_parts)
