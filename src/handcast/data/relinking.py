"""Finding a data set's videos again after they have moved."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from handcast.data.dataset import Dataset
from handcast.data.finding import files_under
from handcast.data.writing import DatasetWriter
from handcast.errors import HandcastError
from handcast.files import PathLike, content_digest
from handcast.media.video import VIDEO_SUFFIXES, VideoFile
from handcast.progress import with_progress


class Relinked(NamedTuple):
    """The episodes, by their numbers, whose videos were found, and those whose videos are still missing."""

    found: list[int]
    missing: list[int]


def relink(dataset: PathLike, *folders: PathLike) -> Relinked:
    """Look under some folders for a data set's videos that have moved, by their contents. The fingerprint stays."""
    Dataset(dataset)  # Refuses what is not a finished data set.
    for folder in (folder for folder in folders if not Path(folder).exists()):
        raise HandcastError(f"{folder} does not exist; check the path")
    with DatasetWriter.reopened(dataset) as writer:
        return relink_in(writer, videos_under(*map(Path, folders)))


def videos_under(*sources: Path) -> Iterable[Path]:
    for source in sources:
        files = files_under(source) if source.is_dir() else [source]
        yield from (path for path in files if path.suffix.lower() in VIDEO_SUFFIXES)


def relink_in(writer: DatasetWriter, files: Iterable[Path]) -> Relinked:
    """`files` are gone through only if a video is missing."""
    videos = (episode.video for episode in with_progress(writer.earlier, "checking videos"))
    lost = {i: video for i, video in enumerate(videos) if isinstance(video, VideoFile) and not video.is_in(video.path)}
    known: dict[str, list[Path]] = defaultdict(list)
    for path in files if lost else ():
        with suppress(OSError):
            for key in (content_digest(path), path.name) if path.is_file() else ():
                known[key].append(path)
    result = Relinked([], [])
    for number, video in lost.items():
        if place := _likeliest(video, known[video.digest or video.path.name]):
            writer.link(number, place)
        (result.found if place else result.missing).append(number)
    return result


def _likeliest(video: VideoFile, paths: Sequence[Path]) -> Path | None:
    """The one whose path ends most like the old one. Without a digest to go by, a tie is no answer."""

    def shared(path: Path) -> int:
        pairs = zip(path.absolute().parts[::-1], video.path.parts[::-1], strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    most = max(map(shared, paths), default=0)
    best = [path for path in paths if shared(path) == most]
    return best[0] if best and (video.digest or len(best) == 1) and video.is_in(best[0]) else None
