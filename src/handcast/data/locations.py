"""Where a stored video is now.

A record holds its path from the data set and its absolute path, so that either may move. `links`, in the manifest,
add where it was found since: they map a recorded folder, or a file that was renamed, to more such pairs.
"""

import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from handcast.files import content_digest

Links = dict[str, list[str]]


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


def _parted(recorded: str) -> tuple[str, str]:
    """A folder and a name, on whichever system the path was written."""
    name = PureWindowsPath(recorded).name
    return recorded.removesuffix(name), name
