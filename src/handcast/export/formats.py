"""`export_to`: one way in to every writer. A new format is one module and one entry here."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from handcast.data import Episode, Prediction
from handcast.errors import HandcastError, naming
from handcast.files import PathLike, atomic, require_apart, require_replaceable, require_unused
from handcast.progress import note, with_progress
from handcast.readers import files_of, read_all

# Those that write one episode to one file. They are imported on use: a table need not wait for torch.
_WRITERS = {
    "glb": ("export.gltf", "write_glb"),
    "bvh": ("export.bvh", "write_bvh"),
    "csv": ("data.table", "write_table"),
    "npz": ("data.archives", "write_episode"),
}
FORMATS = (*_WRITERS, "lerobot", "onnx")


def export_to(
    source: Any,
    out: PathLike,
    format: str | None = None,
    *,
    index: int | None = None,
    overwrite: bool = False,
    **lerobot: Any,
) -> Path:
    """Write hands, or a motion model, for other tools.

    Args:
        source: An episode, a prediction, a data set or a list of episodes, or the path of one. For ONNX, a motion
            model or its name.
        out: A file, whose suffix gives the format; or a new folder, which gets a file for each episode or sample.
        format: "glb", "bvh", "csv", "npz", "lerobot" or "onnx".
        index: Just this episode or sample. A single file takes the first by default.
        overwrite: Replace a file. A folder, or a file that `source` is read from, is never replaced.
        lerobot: For that format: `hand`, `robot`, `palm`, `tips`, `joints`, `actions`, `fps` and `size`.
    """
    out = Path(out)
    suffix = out.suffix.lower().removeprefix(".")
    format, is_file = format or suffix, suffix in (*_WRITERS, "onnx")
    if format not in FORMATS or (is_file and format != suffix):
        raise HandcastError(
            f"{out} names no one format; give one of these as its suffix or --format: {', '.join(FORMATS)}"
        )
    if lerobot and format != "lerobot":
        raise HandcastError(f"{min(lerobot)} is for the format lerobot; leave it out, or use `handcast retarget`")
    if is_file and out.is_file():
        if isinstance(source, str | os.PathLike):
            require_apart([out], [source] if format == "onnx" else files_of(Path(source)))
        require_replaceable(out, overwrite)
    else:
        require_unused(out)
    with atomic(out, overwrite) as draft:
        if not is_file:
            draft.mkdir()
        if format == "onnx":
            from handcast.export.onnx import write_onnx

            write_onnx(draft, source)
        elif format == "lerobot":
            from handcast.export.lerobot import write_lerobot

            write_lerobot(draft, _chosen(source, index, False), **lerobot)
        else:
            _write_each(draft, _chosen(source, index, is_file), format)
    return out


def _chosen(source: Any, index: int | None, single: bool) -> Sequence[Episode]:
    episodes = read_all(source) if isinstance(source, str | os.PathLike) else source
    episodes = [episodes] if isinstance(episodes, Episode) else episodes
    if not (isinstance(episodes, Sequence) and episodes and isinstance(episodes[0], Episode)):
        raise HandcastError("there are no episodes to export; give an episode, a prediction or a data set")
    if isinstance(episodes, Prediction):
        # Each sample has its own cameras, and all should stand alike.
        episodes = replace(episodes, observed=replace(episodes.observed, up=episodes.observed.upward))
    if index is None and single and len(episodes) > 1:
        note(f"writing the first of {len(episodes)}; --index picks another, and a folder with --format takes all")
    if index is not None and not 0 <= index < len(episodes):
        raise HandcastError(f"index is {index}; give 0 to {len(episodes) - 1}")
    return episodes if index is None and not single else [episodes[index or 0]]


def _write_each(out: Path, episodes: Sequence[Episode], format: str) -> None:
    module, name = _WRITERS[format]
    write = getattr(import_module(f"handcast.{module}"), name)
    if not out.is_dir():
        return write(out, episodes[0])
    for number, episode in enumerate(with_progress(episodes, "exporting")):
        with naming(f"episode {number}"):
            write(out / f"{number:06d}.{format}", episode)
