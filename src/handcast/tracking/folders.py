"""A folder of videos to a data set, in parallel, resuming where an earlier run stopped."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from handcast.clusters import on_cluster
from handcast.data import Dataset, Episode
from handcast.data.captions import Words, captioned, captions_for, read_subtitles, subtitle_files, subtitles_of
from handcast.data.finding import find_videos, overlay_path
from handcast.data.splits import recording_of
from handcast.data.writing import DatasetWriter
from handcast.errors import HandcastError, failure, naming
from handcast.files import PathLike, require_file
from handcast.geometry import field_of_view, intrinsics_from_fov
from handcast.media.calibration import Calibration, read_calibration
from handcast.media.decoding import upright_size
from handcast.media.footage import Holding, holding, open_footage, require_one_camera
from handcast.media.video import Box, VideoFile
from handcast.parallel import in_parallel
from handcast.progress import note, with_progress
from handcast.tracking.choice import Tracker, detector_for
from handcast.tracking.detector import HandDetector
from handcast.tracking.networks import network_files
from handcast.tracking.resuming import catch_up
from handcast.tracking.tracker import checked_hand_length, recording_label, track_footage
from handcast.tracking.trajectories import read_trajectory, trajectory_files

_KEPT = threading.local()


class Outcome(NamedTuple):
    """Relative paths: of the data set's episodes, and of the files that could not be tracked."""

    tracked: list[str]
    skipped: list[str]


@dataclass(frozen=True)
class _Settings:
    fov: float | None
    crop: Box | None
    hand_length: float
    calibration: Calibration | None

    def values(self) -> dict[str, object]:
        """As JSON. A calibration counts by what it says, wherever its file is."""
        return vars(self) | {"calibration": self.calibration and self.calibration.values()}


class _Job(NamedTuple):
    video: Path
    poses: Path | None


class _Tracked(NamedTuple):
    episode: Episode
    # If the field of view was guessed.
    guess: str
    remarks: tuple[str, ...]
    # The field of view, if it was estimated.
    estimate: float | None


def track_folder(
    source: PathLike,
    out: PathLike,
    *,
    captions: PathLike | None = None,
    fov: float | None = None,
    calibration: PathLike | None = None,
    crop: Box | None = None,
    hand_length: float | None = None,
    cameras: PathLike | None = None,
    recording: str | None = None,
    tracker: Tracker = "guided",
    networks: PathLike | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> Outcome:
    """Track one file, or every video under a folder, into the data set `out`.

    Called again with the same options, it tracks only the files that are new or have been replaced, or whose poses
    in `cameras` have changed.
    """
    source = Path(source)
    root = source if source.is_dir() else source.parent
    paths = {file.relative_to(root).as_posix(): file for file in find_videos(source)}
    texts = _texts(Path(captions) if captions else None, paths)
    groups = _recordings(recording, list(paths)) if recording else {}
    poses = {} if cameras is None else trajectory_files(Path(cameras), list(paths))
    require_one_camera(fov=fov, calibration=calibration)
    calibrated = read_calibration(calibration) if calibration else None
    settings = _Settings(fov, crop, checked_hand_length(hand_length), calibrated)
    if fov is not None:
        intrinsics_from_fov(fov, (1, 1))  # A slip is refused once, and not once for each file.
    network_files(networks)  # Likewise, and the workers find the download done.

    estimates: dict[Holding | None, list[float]] = defaultdict(list)
    skipped, guessed, job = [], 0, settings.values() | {"recording": recording, "cameras": bool(poses) or None}
    job["tracker"] = None if tracker == "guided" else tracker
    with on_cluster(cluster), DatasetWriter(out, job, ("track", source)) as writer, ExitStack() as stack:
        done, outdated = catch_up(writer, paths, texts, poses)
        names = [name for name in paths if name not in done]
        if writer.earlier:
            note(f"{out} holds {len(done)} of the videos already; {len(names)} to go")
        files = [paths[name] for name in names]
        detector = partial(_once, detector_for, tracker, Path(networks).absolute() if networks else None)
        work = partial(_track_file, settings, _fov_of(fov, writer.earlier, files), detector)
        jobs = [_Job(paths[name].absolute(), poses[name].absolute() if name in poses else None) for name in names]
        results = in_parallel(work, jobs, workers, lambda job: f"{job.video}: it crashed the process that read it")
        stack.callback(results.close)
        for count, (result, name) in enumerate(zip(with_progress(results, "tracking", len(names)), names, strict=True)):
            if isinstance(result, str):
                if len(paths) == 1:
                    raise HandcastError(result)
                note(f"skipped {result}")
                skipped.append(name)
                continue
            for remark in filter(None, (result.guess * (not guessed), *result.remarks)):
                note(remark)
            guessed += bool(result.guess)
            if result.estimate and isinstance(video := result.episode.video, VideoFile):
                estimates[holding(video.upright_size)].append(result.estimate)
            words, labels = Words(), {"recording": groups.get(name) or recording_label(name, paths[name])}
            if (number := outdated.get(name)) is not None:
                note(f"{name} was replaced{', or its poses were' * bool(poses)}, so its old hands are dropped")
                writer.drop(number)
                overlay_path(writer.path, name).unlink(missing_ok=True)
                old = writer.earlier[number]
                words, labels = Words(old.text, old.spans), {"recording": recording_of(old, number)}
            episode = replace(result.episode, name=name, labels=result.episode.labels | labels)
            writer.add(captioned(episode, texts.get(name, words)))
            writer.commit()
            left, right = result.episode.valid.mean(0)
            found = f"left hand in {left:.0%} of frames, right in {right:.0%}" if left or right else "no hands found"
            note(f"{len(done) + count + 1}/{len(paths)} {name}: {found}")
        if not len(writer):
            raise HandcastError(f"none of the {len(paths)} videos in {source} could be tracked")
    _suggest_fov(estimates, guessed)
    return Outcome([episode.name for episode in Dataset(out)], skipped)


def _once(make: Callable[..., HandDetector], *arguments: object) -> HandDetector:
    """A thread keeps its detector from one file to the next. Dask's workers have several, which cannot share one."""
    if getattr(_KEPT, "key", None) != (make, arguments):
        _KEPT.detector, _KEPT.key = make(*arguments), (make, arguments)
    return _KEPT.detector


def _track_file(
    settings: _Settings, fov_of: Holding | None, detector: Callable[[], HandDetector], job: _Job
) -> _Tracked | str:
    """The episode, or what went wrong."""
    path, poses = job
    try:
        trajectory = read_trajectory(poses) if poses else None
        with naming(path):
            footage = open_footage(path, settings.fov, None, settings.crop, fov_of, settings.calibration)
            episode = track_footage(footage, settings.hand_length, detector(), trajectory)
            return _Tracked(episode, footage.caveat, footage.remarks, footage.estimate)
    except Exception as error:  # Whatever one file does, the rest go on.
        return failure(path, error)


def _fov_of(fov: float | None, earlier: Dataset, files: Sequence[Path]) -> Holding | None:
    """How the camera was held for `fov`. A lens does not change when a phone is turned, so one way must count: that
    of the data set so far, or else landscape if any clip is."""
    if fov is None or not files:
        return None
    for episode in earlier:
        if isinstance(video := episode.video, VideoFile) and (held := holding(size := video.upright_size)):
            assert episode.intrinsics is not None
            across = abs(field_of_view(episode.intrinsics, size) - fov) < 0.01
            return held if across else holding(size[::-1])
    for file in files:
        with suppress(Exception):  # A bad file is named when its turn comes.
            if holding(upright_size(require_file(file))) == "landscape":
                return "landscape"
    return None


def _suggest_fov(estimates: dict[Holding | None, list[float]], guessed: int) -> None:
    """Clips do not share an estimate, since a folder may hold several cameras. Only the user knows."""
    count = sum(map(len, estimates.values()))
    if count and count + guessed > 1:
        fovs = estimates.get("landscape") or next(iter(estimates.values()))
        note(
            f"the field of view was estimated for {count} videos and guessed for {guessed}; if one camera filmed them "
            f"all, track them into another --out with their median, --fov {median(fovs):.0f}"
        )


def _recordings(pattern: str, names: list[str]) -> dict[str, str]:
    try:
        matches = {name: re.search(pattern, name) for name in names}
    except re.error as error:
        raise HandcastError(f"--recording {pattern} is not a regular expression ({error}); mend it") from error
    groups = {name: match[min(1, match.re.groups)] for name, match in matches.items() if match}
    if bare := [name for name in names if not groups.get(name)]:
        raise HandcastError(f"--recording {pattern} finds nothing in {bare[0]}; make it match every video's path")
    return groups


def _texts(table: Path | None, paths: dict[str, Path]) -> dict[str, Words]:
    """The table's, and for a video that has no timed caption there, its subtitles."""
    texts = captions_for(table, paths, say_unused=len(paths) > 1) if table else {}
    listed = cache(subtitle_files)
    found = {name: subtitles_of(path, listed) for name, path in paths.items() if not texts.get(name, Words()).spans}
    for name, file in (subtitled := {name: file for name, file in found.items() if file}).items():
        texts[name] = read_subtitles(file)._replace(text=texts.get(name, Words()).text)
    if subtitled:
        note(f"{len(subtitled)} videos take captions from their subtitles, the first from {min(subtitled.values())}")
    if texts and (bare := [name for name in paths if name not in texts]):
        note(f"{len(bare)} videos have no caption, the first being {bare[0]}")
    return texts
