"""A LeRobot v3.0 data set. docs/robots.md describes it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Float
from joblib import cpu_count
from numpy import ndarray

from handcast.data import Episode
from handcast.data.finding import ROBOT_TYPE
from handcast.errors import HandcastError
from handcast.export.features import Features
from handcast.export.statistics import Statistics, safe_to_divide_by
from handcast.files import write_json
from handcast.geometry.cameras import Size
from handcast.media.video import Video, write_video
from handcast.progress import note, with_progress

STATE, ACTION, VIDEO = "observation.state", "action", "observation.images.ego"
_COUNTERS = "frame_index", "episode_index", "index", "task_index"
_FILE, _CHUNK = "chunk-{chunk_index:03d}/file-{file_index:03d}", 1000


class _Clip(NamedTuple):
    """An episode without its last frame, which has no next one to be its action."""

    state: Float[ndarray, "T values"]
    action: Float[ndarray, "T values"]
    tasks: list[str]
    # A sample of its pixels, from 0 to 1.
    colours: Float[ndarray, "n 3"] | None


def write_lerobot(
    folder: Path, episodes: Sequence[Episode], fps: int | None = None, size: Size | None = None, **columns: Any
) -> None:
    """`columns` are the fields of `Features`. The rate and the size are by default the first episode's."""
    features = Features(**columns)
    fps, size = _format(episodes[0], fps, size)
    pieces = _pieces(episodes, features, fps, size)

    def clip(number: int) -> _Clip:
        video_path = folder / f"videos/{VIDEO}/{_place(*divmod(number, _CHUNK))}.mp4"
        index, start, stop = pieces[number]
        return _clip(episodes[index].around(0, range(start, stop), fps), features, size, video_path)

    tasks: dict[str, int] = {}
    overall, frames = defaultdict[str, Statistics](Statistics), 0
    pool = ThreadPoolExecutor(cpu_count())
    try:
        for chunk, start in enumerate(range(0, len(pieces), _CHUNK)):
            numbers, tables, rows = range(start, min(start + _CHUNK, len(pieces))), [], []
            for number, made in zip(with_progress(numbers, "exporting"), pool.map(clip, numbers), strict=True):
                table = _columns(made, number, frames, fps, tasks)
                tables.append(pa.table({name: _arrow(values) for name, values in table.items()}))
                table |= {} if made.colours is None else {VIDEO: made.colours}
                rows.append(_episode_row(made, number, frames, fps) | _tally(table, len(features.sides), overall))
                frames += len(made.state)
            _write_table(folder / f"data/{_place(chunk, 0)}.parquet", pa.concat_tables(tables))
            _write_table(folder / f"meta/episodes/{_place(chunk, 0)}.parquet", pa.Table.from_pylist(rows))
    finally:
        pool.shutdown(cancel_futures=True)
    _write_table(folder / "meta/tasks.parquet", _task_table(list(tasks)))
    write_json(folder / "meta/info.json", _info(len(pieces), frames, len(tasks), fps, size, features.names))
    write_json(folder / "meta/stats.json", {name: _figures(name, statistics) for name, statistics in overall.items()})


def _format(first: Episode, fps: int | None, size: Size | None) -> tuple[int, Size | None]:
    if fps is not None and not (isinstance(fps, Integral) and 1 <= fps <= 1000):
        raise HandcastError(f"fps is {fps}; give a whole number from 1 to 1000")
    if size is not None and not (len(size) == 2 and all(16 <= side <= 8192 and side % 2 == 0 for side in size)):
        raise HandcastError(f"size is {size}; give an even height and width, from 16 to 8192")
    if first.size is None:
        note("there is no video, so the data set has states, actions and tasks alone")
    return int(fps or max(1, round(first.fps))), first.size and (size or _even(first.size))


def _even(size: Size) -> Size:
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def _pieces(episodes: Sequence[Episode], features: Features, fps: int, size: Size | None) -> list[tuple[int, int, int]]:
    """Each one's episode and frames, at that rate. A hand that came or went within one would jump to the origin."""
    pieces, counts, changed = [], Counter[str](), Counter[str]()
    for index, episode in enumerate(episodes):
        if (episode.video is None) != (size is None):
            raise HandcastError(f"of episodes 0 and {index}, only one has a video; export those with and without apart")
        changed[f"resampled from {episode.fps:g} to {fps} fps"] += abs(episode.fps - fps) > 1e-6
        if size and episode.size and _even(episode.size) != size:
            changed[f"fitted from {episode.size[0]}×{episode.size[1]} into {size[0]}×{size[1]} pixels"] += 1
        read = episode.around(0, range(int((len(episode) - 1) * fps / episode.fps + 1e-3) + 1), fps)
        hands = read.valid[:, features.sides]
        breaks = np.r_[True, (hands[1:] != hands[:-1]).any(1)]
        if features.actions != "camera" and read.camera_lost is not None:
            breaks |= read.camera_lost
        own = [(index, a, b) for a, b in pairwise([*np.flatnonzero(breaks).tolist(), len(read)]) if hands[a].any()]
        pieces += (usable := [piece for piece in own if piece[2] - piece[1] > 1])
        counts.update(frames=len(read), empty=int((~hands.any(1)).sum()), cut=len(usable) > 1, skipped=not usable)
    if not pieces:
        raise HandcastError("no episode has a hand in the two frames that a state and its action need; check --hand")
    for change, count in (+changed).most_common(6):
        note(f"{count} episodes are {change}; --fps and --size choose")
    if counts["empty"] or counts["cut"] or counts["skipped"]:
        note(
            f"{counts['empty']} of {counts['frames']} frames have no hand, and are left out; {counts['cut']} episodes "
            f"are cut at gaps, and {counts['skipped']} skipped as too short, which makes {len(pieces)}"
        )
    return pieces


def _clip(piece: Episode, features: Features, size: Size | None, video_path: Path) -> _Clip:
    colours: list[ndarray] = []
    if piece.video is not None and size is not None:
        # Training reads frames at random, which key frames far apart would make slow.
        write_video(video_path, _pictures(piece.video[:-1], size, colours), round(piece.fps), key_frames=4, result=True)
    tasks = [piece.text_at(frame) for frame in range(len(piece) - 1)]
    return _Clip(*features.rows(piece), tasks, np.concatenate(colours) / 255 if colours else None)


def _pictures(video: Video, size: Size, colours: list[ndarray]) -> Iterator[ndarray]:
    """A picture of another shape is fitted inside, on black."""
    scale = np.divide(size, _even(video.size)).min()
    inner = max(1, round(video.size[0] * scale)), max(1, round(video.size[1] * scale))
    margins = [((outer - side) // 2, (outer - side + 1) // 2) for outer, side in zip(size, inner, strict=True)]
    for frame, picture in enumerate(video.frames(inner)):
        picture = picture if inner == size else np.pad(picture, (*margins, (0, 0)))
        if frame % 10 == 0:
            colours.append(picture[:: max(1, size[0] // 16), :: max(1, size[1] // 16)].reshape(-1, 3))
        yield picture


def _columns(clip: _Clip, number: int, first: int, fps: int, tasks: dict[str, int]) -> dict[str, ndarray]:
    frames = np.arange(len(clip.state))
    task = np.array([tasks.setdefault(text, len(tasks)) for text in clip.tasks])
    counters = dict(zip(_COUNTERS, (frames, np.full_like(frames, number), first + frames, task), strict=True))
    return {STATE: clip.state, ACTION: clip.action, "timestamp": (frames / fps).astype(np.float32)} | counters


def _tally(columns: dict[str, ndarray], sides: int, overall: dict[str, Statistics]) -> dict[str, Any]:
    """Add an episode to the data set's statistics, and return its own. The zeros of an absent hand do not count."""
    row: dict[str, Any] = {}
    for name, column in columns.items():
        values, own = column.reshape(len(column), -1).astype(float), Statistics()
        counted = np.ones(values.shape, bool)
        if name in (STATE, ACTION):
            counted.reshape(len(values), sides, -1)[..., :-1] = values.reshape(len(values), sides, -1)[..., -1:] > 0
        own.add(values, counted)
        overall[name].add(values, counted)
        row |= {f"stats/{name}/{key}": figure for key, figure in _figures(name, own).items()}
    return row


def _figures(name: str, statistics: Statistics) -> dict[str, Any]:
    shape = (3, 1, 1) if name == VIDEO else -1
    figures = safe_to_divide_by(statistics.figures()) if name in (STATE, ACTION) else statistics.figures()
    return {key: x.reshape(shape).tolist() for key, x in figures.items()} | {"count": [statistics.rows]}


def _episode_row(clip: _Clip, number: int, first: int, fps: int) -> dict[str, Any]:
    length, (chunk, file) = len(clip.state), divmod(number, _CHUNK)
    row = {"episode_index": number, "tasks": list(dict.fromkeys(clip.tasks)), "length": length}
    row |= {"dataset_from_index": first, "dataset_to_index": first + length}
    for table in ("data", "meta/episodes"):
        row |= {f"{table}/chunk_index": chunk, f"{table}/file_index": 0}
    video = {"chunk_index": chunk, "file_index": file, "from_timestamp": 0.0, "to_timestamp": length / fps}
    return row | {f"videos/{VIDEO}/{key}": value for key, value in video.items() if clip.colours is not None}


def _task_table(tasks: list[str]) -> pa.Table:
    """LeRobot reads it with pandas, and expects the text as the index."""
    columns = [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    described = [
        {"name": n, "field_name": n, "pandas_type": p, "numpy_type": t, "metadata": None} for n, p, t in columns
    ]
    pandas = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": described})
    return pa.table({"task_index": np.arange(len(tasks)), "task": tasks}, metadata={"pandas": pandas})


def _info(episodes: int, frames: int, tasks: int, fps: int, size: Size | None, names: list[str]) -> dict[str, Any]:
    features: dict[str, Any] = {
        key: {"dtype": "float32", "shape": [len(names)], "names": names} for key in (STATE, ACTION)
    }
    if size:
        video = {"height": size[0], "width": size[1], "codec": "h264", "pix_fmt": "yuv420p", "fps": fps, "channels": 3}
        video["is_depth_map"] = False
        info = {f"video.{key}": value for key, value in video.items()} | {"has_audio": False}
        axes = ["height", "width", "channels"]
        features[VIDEO] = {"dtype": "video", "shape": [*size, 3], "names": axes, "info": info}
    for key in ("timestamp", *_COUNTERS):
        features[key] = {"dtype": "int64" if key in _COUNTERS else "float32", "shape": [1], "names": None}
    return {
        "codebase_version": "v3.0",
        "robot_type": ROBOT_TYPE,
        "total_episodes": episodes,
        "total_frames": frames,
        "total_tasks": tasks,
        "chunks_size": _CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": fps,
        "splits": {"train": f"0:{episodes}"},
        "data_path": f"data/{_FILE}.parquet",
        "video_path": f"videos/{{video_key}}/{_FILE}.mp4" if size else None,
        "features": features,
    }


def _place(chunk: int, file: int) -> str:
    return _FILE.format(chunk_index=chunk, file_index=file)


def _arrow(values: ndarray) -> pa.Array:
    return pa.array(values) if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _write_table(path: Path, table: pa.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
