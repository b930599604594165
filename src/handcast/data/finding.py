"""The files under a folder that a user gave as a source, without what we wrote there ourselves."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from handcast.data.dataset import is_dataset
from handcast.data.prediction import MOTION_FILE
from handcast.errors import HandcastError
from handcast.files import require_file, walk
from handcast.media.video import VIDEO_SUFFIXES, is_result
from handcast.progress import note

OVERLAY, GENERATED = "overlay.mp4", "video.mp4"
ROBOT_TYPE = "human_hands"
# Files that lie among footage and are plainly something else. Any other that is not read is named.
_NOT_VIDEO = ".csv", ".tsv", ".txt", ".md", ".json", ".xml", ".srt", ".vtt", ".npz", ".npy", ".hdf5", ".glb", ".bvh"


def files_under(source: Path) -> Iterator[Path]:
    """In a fixed order, through links, and each once."""
    root, seen = source.resolve(), set[Path]()
    for folder, folders, names in walk(source, lambda why: note(f"left out: {why}")):
        folders[:] = [name for name in folders if not _is_ours(folder / name)]
        for path in (folder / name for name in names):
            if path.is_symlink() and path.exists():
                if (real := path.resolve()) in seen or (real.is_relative_to(root) and _is_listed(real, root)):
                    note(f"left out: {path} leads to {real}, which is not read a second time")
                    continue
                seen.add(real)
            yield path


def find_videos(source: Path) -> list[Path]:
    """The footage under a folder, or the one file given. What is left out is named."""
    if not source.is_dir():
        return [require_file(source)]
    found, left_out = [], defaultdict(list)
    for path in sorted(files_under(source)):
        if (suffix := path.suffix.lower()) not in VIDEO_SUFFIXES:
            if suffix not in _NOT_VIDEO:
                left_out[f"{suffix or 'a name without a suffix'} is not taken for video"].append(path)
        elif is_our_video(path):
            left_out["handcast made it"].append(path)
        else:
            found.append(path)
    for why, paths in left_out.items():
        names = ", ".join(path.relative_to(source).as_posix() for path in paths[:5])
        note(f"left out, as {why}: {names}" + f" and {len(paths) - 5} more" * (len(paths) > 5))
    if not found:
        raise HandcastError(f"{source} holds no videos, such as .mp4 or .mov files; check the path")
    return found


def videos_beside(path: Path) -> Iterator[Path]:
    """Those that have the same name but for the suffix."""
    suffixes = (spelling for suffix in VIDEO_SUFFIXES for spelling in (suffix, suffix.upper()))
    return filter(Path.is_file, map(path.with_suffix, suffixes))


def overlay_path(dataset: Path, name: str) -> Path:
    """Where `track --overlays` puts an episode's video."""
    return dataset / "overlays" / (name if name.endswith(".mp4") else f"{name}.mp4")


def is_our_video(path: Path) -> bool:
    """By its mark; or, for one that has none, by its place in a result folder."""
    beside = path.name == OVERLAY or (path.name == GENERATED and len(list(path.parent.glob("[!.]*"))) == 2)
    return (beside and path.with_name(MOTION_FILE).exists()) or is_result(path)


def _is_ours(folder: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return (
            is_dataset(folder) or json.loads((folder / "meta/info.json").read_bytes()).get("robot_type") == ROBOT_TYPE
        )
    return False


def _is_listed(path: Path, root: Path) -> bool:
    """Tools such as git-annex keep the real files in a hidden folder."""
    return not any(part.startswith(".") for part in path.relative_to(root).parts)
