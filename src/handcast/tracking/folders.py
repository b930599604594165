"""A folder of videos to a data set, in parallel, resuming where an earlier run stopped."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from handcast.data import Episode
from handcast.data.dataset import DatasetWriter
from handcast.errors import HandcastError, naming
from handcast.files import PathLike, find_files
from handcast.geometry import intrinsics_from_fov
from handcast.media.footage import open_footage
from handcast.media.video import VIDEO_SUFFIXES, Box
from handcast.parallel import in_parallel
from handcast.progress import note, with_progress
from handcast.tracking.captions import match_captions, read_captions
from handcast.tracking.mediapipe import MediaPipeDetector
from handcast.tracking.networks import network_files
from handcast.tracking.tracker import checked_hand_length, track_footage


class Outcome(NamedTuple):
    """Relative paths: of the data set's episodes, and of the files that could not be tracked."""

    tracked: list[str]
    skipped: list[str]


@dataclass(frozen=True)
class _Settings:
    fov: float | None
    crop: Box | None
    hand_length: float


def track_folder(
    source: PathLike,
    out: PathLike,
    *,
    captions: PathLike | None = None,
    fov: float | None = None,
    crop: Box | None = None,
    hand_length: float | None = None,
    networks: PathLike | None = None,
    workers: int | None = None,
) -> Outcome:
    """Track one file, or every video under a folder, into the data set `out`.

    Called again with the same source and options, it tracks only the files that the data set lacks.
    """
    source = Path(source)
    files = find_files(source, VIDEO_SUFFIXES)
    root = source if source.is_dir() else source.parent
    paths = {file.relative_to(root).as_posix(): file for file in files}
    texts = _texts(Path(captions), list(paths)) if captions else {}
    settings = _Settings(fov, crop, checked_hand_length(hand_length))
    if fov is not None:
        intrinsics_from_fov(fov, (1, 1))  # A slip is refused once, and not once for each file.
    network_files(networks)  # Likewise, and the workers find the download done.

    skipped, guessed = [], False
    with DatasetWriter(out, {"track": str(source.resolve())} | asdict(settings)) as writer, ExitStack() as stack:
        for name, text in zip(writer.names, writer.texts, strict=True):
            if name in paths and texts.get(name, "") != text:
                raise HandcastError(f"{out} holds {name} with another caption; use the same captions, or another --out")
        done = set(writer.names)
        names = [name for name in paths if name not in done]
        if done:
            note(f"{out} holds {len(done)} of the videos already; {len(names)} to go")
        results = in_parallel(partial(_track_file, settings, networks), [paths[name] for name in names], workers)
        stack.callback(results.close)
        for (result, guess), name in zip(with_progress(results, "tracking", len(names)), names, strict=True):
            if isinstance(result, str):
                if len(paths) == 1:
                    raise HandcastError(result)
                note(f"skipped {result}")
                skipped.append(name)
                continue
            if guess and not guessed:
                note(guess)
                guessed = True
            writer.add(replace(result, name=name, text=texts.get(name, "")))
            writer.commit()
            left, right = result.valid.mean(0)
            found = f"left hand in {left:.0%} of frames, right in {right:.0%}" if left or right else "no hands found"
            note(f"{len(writer.names) + len(skipped)}/{len(done) + len(names)} {name}: {found}")
        if not writer.names:
            raise HandcastError(f"none of the {len(paths)} videos in {source} could be tracked")
        return Outcome(writer.names, skipped)


def _track_file(settings: _Settings, networks: PathLike | None, path: Path) -> tuple[Episode | str, str]:
    """The episode or what went wrong, and a note if the field of view was guessed."""
    try:
        with naming(path):
            footage = open_footage(path, settings.fov, crop=settings.crop)
            return track_footage(footage, settings.hand_length, MediaPipeDetector(networks)), footage.caveat
    except (HandcastError, OSError) as error:
        return str(error), ""


def _texts(table: Path, names: list[str]) -> dict[str, str]:
    with naming(table):
        texts, unused = match_captions(read_captions(table), names)
        if not texts:
            raise HandcastError(f"none of its rows names one of the videos, such as {names[0]}; check the video column")
    if unused and len(names) > 1:
        note(f"{table}: {len(unused)} rows name no video here, the first on line {unused[0].line}: {unused[0].video}")
    if bare := [name for name in names if name not in texts]:
        note(f"{len(bare)} videos have no caption, the first being {bare[0]}")
    return texts
