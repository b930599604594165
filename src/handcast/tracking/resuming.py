"""Bringing a tracked data set up to date with its folder, short of tracking anything."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from handcast.data import Episode
from handcast.data.captions import Words, captioned
from handcast.data.relinking import relink_in
from handcast.data.splits import recording_of
from handcast.data.writing import DatasetWriter
from handcast.errors import HandcastError
from handcast.media.footage import FPS
from handcast.media.video import VideoFile
from handcast.progress import note
from handcast.tracking.tracker import CAMERAS_LABEL
from handcast.tracking.trajectories import read_trajectory


def catch_up(
    writer: DatasetWriter, paths: dict[str, Path], texts: dict[str, Words], poses: dict[str, Path]
) -> tuple[set[str], dict[str, int]]:
    """Follow videos that were moved or renamed, and add captions that are new.

    Returns the names that need no tracking, and for each video that was replaced or has other poses, its old episode.
    """
    found, missing = relink_in(writer, paths.values())
    names, lost = {path.resolve(): name for name, path in paths.items() if path.exists()}, set(missing)
    done, outdated, reposed = set[str](), dict[str, int](), False
    # Those that still have their own file go first, so that a copy of it is not taken for a renaming.
    for number in sorted(range(len(writer.earlier)), key=set(found).__contains__):
        episode = writer.earlier[number]
        video = episode.video
        assert isinstance(video, VideoFile)
        own = episode.name in paths and _is_all_of(video, paths[episode.name])
        name = episode.name if own else None if number in lost else names.get(video.path)
        if name is None or (name == episode.name and not own):
            if episode.name in paths and (name or number in lost):
                outdated[episode.name] = number
                lost.discard(number)
            continue
        if name in done:
            continue
        if name in poses and not _was_given(episode, poses[name]):
            outdated[name], reposed = number, True
            continue
        done.add(name)
        new = _with_new_words(episode, texts.get(name, Words()), f"{writer.path} holds {name}")
        if new is not episode or name != episode.name:
            writer.drop(number)
            writer.add(replace(new, name=name, labels=new.labels | {"recording": recording_of(episode, number)}))
    writer.require_same_source(bool(done) or reposed)
    if lost:
        first = writer.earlier[min(lost)].name
        note(f"{len(lost)} episodes have lost their video, the first being {first}; their hands are kept")
    return done, outdated


def _with_new_words(episode: Episode, words: Words, subject: str) -> Episode:
    """Captions are added, and never changed or taken away."""
    words = words if words.spans else Words(words.text, episode.spans)
    new = captioned(episode, words._replace(text=words.text or episode.text))
    if (episode.text and new.text != episode.text) or not set(episode.spans) <= set(new.spans):
        raise HandcastError(f"{subject} with another caption; use the same, or change it with `handcast curate`")
    return new


def _was_given(episode: Episode, poses: Path) -> bool:
    """A file that cannot be read counts as changed, so that it is named when its video's turn comes."""
    with suppress(HandcastError, OSError):
        return episode.labels.get(CAMERAS_LABEL) == read_trajectory(poses).digest
    return False


def _is_all_of(video: VideoFile, path: Path) -> bool:
    """Without a digest to go by, a file is the same if it has the same size and frames."""
    if video.digest:
        return video.is_in(path)
    with suppress(HandcastError, OSError):
        now = VideoFile.open(path, FPS)
        return now.size == video.upright_size and np.array_equal(now.times, video.times)
    return False
