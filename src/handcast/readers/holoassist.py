"""HoloAssist: `<recording>/Export_py/`, with the annotations and the official splits beside the recordings."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from handcast.data import Episode, Span
from handcast.data.clock import FPS, frames_between, nearest, resampled
from handcast.data.splits import PARTS
from handcast.errors import HandcastError, parsing
from handcast.files import require_file
from handcast.geometry import is_rigid, resize_intrinsics
from handcast.media.video import VideoFile
from handcast.readers.sources import Companions, Format
from handcast.tables import read_text

# Of its 26 joints we leave out the palm and the four fingers' metacarpals.
_JOINTS = [joint for joint in range(1, 26) if joint not in (6, 11, 16, 21)]
# Its cameras have x forward, y left and z up.
T_HOLOLENS_OURS = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
_TICKS = 10**7
_VIDEOS = "Video_pitchshift.mp4", "Video_compress.mp4"


class _Action(NamedTuple):
    span: Span
    verb: str
    noun: str


class _Annotation(NamedTuple):
    activity: str
    actions: list[_Action]
    rate: float | None


def _clips(poses: Path, companions: Companions) -> Iterator[Episode | str]:
    """One for each fine-grained action. A recording without annotations, as the test split's are, stays whole."""
    whole, actions = _recording(poses, companions)
    if not actions:
        yield whole
    for number, ((start, end, text), verb, noun) in enumerate(actions):
        name, first, last = f"{whole.name}/{number}", max(0, round(start * FPS)), round(end * FPS)
        if not whole.valid[first : max(0, last + 1)].any():
            yield f"{name} ({text}): no hand is tracked in it"
            continue
        labels = whole.labels | {"task": f"{verb} {noun}", "action": verb, "object": noun}
        yield replace(whole[first : last + 1], name=name, text=text, spans=(), labels=labels)


def _recording(poses: Path, companions: Companions) -> tuple[Episode, list[_Action]]:
    export = poses.resolve().parent.parent
    name, timing = export.parent.name, export / "Video" / "VideoMp4Timing.txt"
    with parsing(timing, "a first and a last tick"):
        origin = int(_rows(timing)[0][0])
    with parsing(poses, "rows of two times and a 4×4 pose"):
        rows = _rows(poses)
        times = _seconds(rows, origin)
        cameras = np.array([row[2:] for row in rows], float).reshape(len(rows), 4, 4) @ T_HOLOLENS_OURS
    if not (posed := is_rigid(cameras)).any():
        raise HandcastError(f"{poses} holds no camera pose; download it again")
    times, cameras = times[posed], cameras[posed]
    frames, (video, K) = frames_between(times.min(), times.max()), open_video(export, FPS)
    if video is not None:
        if not len(frames := frames[(frames >= 0) & (frames < len(video))]):
            raise HandcastError(f"{poses} has no pose during the video; check VideoMp4Timing.txt")
        video = video[frames]
    clock = frames / FPS
    at, placed = nearest(times, clock)
    hands = (_hand(export / "Hands" / f"{side}_sync.txt", origin, clock) for side in ("Left", "Right"))
    joints, valid = zip(*hands, strict=True)
    activity, actions, _ = _annotation(name, export, companions.annotations)
    actions = [a._replace(span=Span(a.span.start - clock[0], a.span.end - clock[0], a.span.text)) for a in actions]
    labels = {"recording": name, "scene": name, "activity": activity, "split": _split(name, export, companions.splits)}
    episode = Episode(
        np.stack(joints, 1),
        np.stack(valid, 1) & placed[:, None],
        cameras[at],
        K,
        name=name,
        video=video,
        up=np.array([0.0, 0, 1]),
        spans=tuple(action.span for action in actions),
        labels={key: value for key, value in labels.items() if value},
    )
    return episode, actions


def open_video(export: Path, fps: float | None) -> tuple[VideoFile | None, ndarray | None]:
    """The larger of a recording's videos and its intrinsics, as far as they are there."""
    paths = [export / name for name in _VIDEOS if (export / name).exists()]
    video, path = VideoFile.open(paths[0], fps) if paths else None, export / "Video" / "Intrinsics.txt"
    if not path.exists():
        return video, None
    with parsing(path, "a 3×3 matrix first, and a width and a height last"):
        values = [float(value) for row in _rows(path) for value in row]
        K, size = np.reshape(values[:9], (3, 3)), (int(values[-1]), int(values[-2]))
        return video, K if video is None else resize_intrinsics(K, size, video.size)


def _hand(path: Path, origin: int, clock: ndarray) -> tuple[ndarray, ndarray]:
    if not path.exists():
        raise HandcastError(f"{path} does not exist; unpack HoloAssist's hands archive over the recordings")
    with parsing(path, "rows of times, 26 poses and their flags"):
        rows = _rows(path)
        values = np.zeros((len(rows), 26 * 18))
        for into, row in zip(values, rows, strict=True):
            # A lost hand has a short row, and one version has two more columns at the start.
            if len(row) - len(into) in (3, 5):
                into[:] = row[-len(into) :]
            elif len(row) > 6 and row is not rows[-1]:
                raise ValueError(f"a row has {len(row)} columns")
        joints = values[:, : 26 * 16].reshape(-1, 26, 4, 4)[..., :3, 3][:, _JOINTS]
        # A hand that is not tracked is still marked valid, with its last shape.
        tracked = np.all((values[:, -26:][:, _JOINTS] > 0) & np.isfinite(joints).all(-1), axis=-1)
        return resampled(_seconds(rows, origin), np.nan_to_num(joints, posinf=0, neginf=0), tracked, clock)


def _rows(path: Path) -> list[list[str]]:
    return [row for line in read_text(path).splitlines() if (row := line.split())]


def _seconds(rows: list[list[str]], origin: int) -> ndarray:
    """Ticks are too large for a float until the origin is taken off."""
    return np.array([(int(row[1]) - origin) / _TICKS for row in rows])


def _nearby(export: Path, given: Path | None, *patterns: str) -> list[Path]:
    if given is not None and not given.is_dir():
        return [require_file(given)]
    folders = [given] if given else list(export.parents)[1:3]
    return [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]


def _annotation_files(name: str, export: Path, given: Path | None) -> list[Path]:
    return _nearby(export, given, f"{name}.json", f"labels/{name}.json", "data-annotation*.json")


def _annotation(name: str, export: Path, given: Path | None) -> _Annotation:
    for path in _annotation_files(name, export, given):
        if name in (recordings := _annotations(path, path.stat().st_mtime_ns)):
            return recordings[name]
    return _Annotation("", [], None)


@lru_cache(2)
def _annotations(path: Path, version: int) -> dict[str, _Annotation]:
    def action(event: dict) -> _Action:
        words = [str(event["attributes"].get(key, "none")).replace("_", " ") for key in ("Verb", "Adjective", "Noun")]
        start, end = (np.clip(float(event[key]), -1e7, 1e7) for key in ("start", "end"))
        if np.isnan(start + end):
            raise ValueError("an event's time is not a number")
        return _Action(Span(start, end, " ".join(word for word in words if word != "none")), words[0], words[2])

    with parsing(path, "HoloAssist's annotations"):
        document = json.loads(path.read_bytes())
        return {
            recording.get("video_name", path.stem): _Annotation(
                recording.get("taskType", ""),
                [action(event) for event in recording["events"] if event["label"] == "Fine grained action"],
                float(recording.get("videoMetadata", {}).get("video", {}).get("fps") or 0) or None,
            )
            for recording in (document if isinstance(document, list) else [document])
        }


def _split_files(export: Path, given: Path | None) -> list[Path]:
    patterns = [f"{folder}{part}-v*.txt" for part in PARTS for folder in ("", "data-splits*/")]
    return _nearby(export, given, "data-splits*.zip", *patterns)


def _split(name: str, export: Path, given: Path | None) -> str:
    for path in _split_files(export, given):
        with parsing(path, "lists of recordings"):
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    lists = {Path(member).name: archive.open(member).read(2**24) for member in archive.namelist()}
            else:
                lists = {path.name: path.read_bytes()}
            for title, contents in lists.items():
                if (part := title.split("-")[0]) in PARTS and name in contents.decode("utf-8-sig").split():
                    return part
    return ""


def recorded_rate(name: str, annotations: Path) -> float | None:
    """The frames a second of a recording's video, as its annotation gives them."""
    return _annotation(name, annotations, annotations).rate


def video_files(export: Path) -> list[Path]:
    return [*(export / name for name in _VIDEOS), export / "Video" / "Intrinsics.txt"]


def _parts(poses: Path, companions: Companions) -> list[Path]:
    export = poses.resolve().parent.parent
    own = (export / name for name in ("Video/VideoMp4Timing.txt", "Hands/Left_sync.txt", "Hands/Right_sync.txt"))
    notes = _annotation_files(export.parent.name, export, companions.annotations)
    return [*own, *video_files(export), *notes, *_split_files(export, companions.splits)]


def _marks(path: Path) -> bool:
    return path.name == "Pose_sync.txt" and path.resolve().parent.name == "Video"


HOLOASSIST = Format(_marks, _clips, lambda poses, companions: _recording(poses, companions)[0], _parts, depth=2)
