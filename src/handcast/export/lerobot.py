"""A LeRobot v3.0 data set. docs/exporting.md gives the layout of the state and the action."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from jaxtyping import Float
from joblib import cpu_count
from numpy import ndarray

from handcast.data import Episode
from handcast.data.finding import ROBOT_TYPE
from handcast.errors import HandcastError
from handcast.export.statistics import Statistics
from handcast.files import write_json
from handcast.geometry import invert, transform_points
from handcast.geometry.cameras import Size
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import FINGERTIPS, JOINT_NAMES, SIDES
from handcast.media.video import Video, write_video
from handcast.progress import note, with_progress

STATE, ACTION, VIDEO = "observation.state", "action", "observation.images.ego"
_HAND = [
    *(f"wrist.{axis}" for axis in "xyz"),
    *(f"wrist.{column}_axis.{axis}" for column in "xy" for axis in "xyz"),
    *(f"{JOINT_NAMES[tip]}.{axis}" for tip in FINGERTIPS for axis in "xyz"),
    "aperture",
    "valid",
]
NAMES = [f"{side}.{name}" for side in SIDES for name in _HAND]
_COUNTERS = "frame_index", "episode_index", "index", "task_index"
_FILE, _CHUNK = "chunk-{chunk_index:03d}/file-{file_index:03d}", 1000


class _Clip(NamedTuple):
    """An episode without its last frame, which has no next one to be its action."""

    state: Float[ndarray, "T 52"]
    action: Float[ndarray, "T 52"]
    tasks: list[str]
    # A sample of its pixels, from 0 to 1.
    colours: Float[ndarray, "n 3"] | None


def write_lerobot(folder: Path, episodes: Sequence[Episode]) -> None:
    """Every episode takes the first one's frame rate, rounded, and the size of its pictures."""
    fps, size = max(1, round(episodes[0].fps)), episodes[0].size
    size = size and (size[0] + size[0] % 2, size[1] + size[1] % 2)
    usable = [index for index, episode in enumerate(episodes) if _is_usable(episode, index, fps, size)]
    if not usable:
        raise HandcastError("no episode has the two frames that a state and its action need; give longer ones")
    if size is None:
        note("there is no video, so the data set has states, actions and tasks alone")

    def clip(number: int) -> _Clip:
        video_path = folder / f"videos/{VIDEO}/{_place(*divmod(number, _CHUNK))}.mp4"
        return _clip(episodes[usable[number]], fps, size, video_path)

    tasks: dict[str, int] = {}
    overall, frames = defaultdict[str, Statistics](Statistics), 0
    pool = ThreadPoolExecutor(cpu_count())
    try:
        for chunk, start in enumerate(range(0, len(usable), _CHUNK)):
            numbers, tables, rows = range(start, min(start + _CHUNK, len(usable))), [], []
            for number, made in zip(with_progress(numbers, "exporting"), pool.map(clip, numbers), strict=True):
                columns = _columns(made, number, frames, fps, tasks)
                tables.append(pa.table({name: _arrow(values) for name, values in columns.items()}))
                columns |= {} if made.colours is None else {VIDEO: made.colours}
                rows.append(_episode_row(made, number, frames, fps) | _tally(columns, overall))
                frames += len(made.state)
            _write_table(folder / f"data/{_place(chunk, 0)}.parquet", pa.concat_tables(tables))
            _write_table(folder / f"meta/episodes/{_place(chunk, 0)}.parquet", pa.Table.from_pylist(rows))
    finally:
        pool.shutdown(cancel_futures=True)
    _write_table(folder / "meta/tasks.parquet", _task_table(list(tasks)))
    write_json(folder / "meta/info.json", _info(len(usable), frames, len(tasks), fps, size))
    write_json(folder / "meta/stats.json", {name: _figures(name, statistics) for name, statistics in overall.items()})


def _is_usable(episode: Episode, index: int, fps: int, size: Size | None) -> bool:
    if (episode.video is None) != (size is None):
        raise HandcastError(f"of episodes 0 and {index}, only one has a video; export those with and without apart")
    if not (usable := (len(episode) - 1) * fps / episode.fps > 0.999):
        note(f"skipped episode {index}: it is too short for a state and its action")
    return usable


def _clip(episode: Episode, fps: int, size: Size | None, video_path: Path) -> _Clip:
    episode = episode.around(0, range(int((len(episode) - 1) * fps / episode.fps + 1e-3) + 1), fps)
    joints, valid, view = episode.joints, episode.valid, invert(episode.T_world_camera[:-1])
    wrists = hand_model().fit(torch.tensor(joints), torch.tensor(valid)).pose.rotation.numpy()
    state, action = (_state(view, joints[at], wrists[at], valid[at]) for at in (slice(-1), slice(1, None)))
    colours: list[ndarray] = []
    if episode.video is not None and size is not None:
        # Training reads frames at random, which key frames far apart would make slow.
        write_video(video_path, _pictures(episode.video[:-1], size, colours), fps, key_frames=4, result=True)
    tasks = [episode.text_at(frame) for frame in range(len(state))]
    return _Clip(state, action, tasks, np.concatenate(colours) / 255 if colours else None)


def _state(T_camera_world: ndarray, joints: ndarray, wrists: ndarray, valid: ndarray) -> Float[ndarray, "T 52"]:
    points = transform_points(T_camera_world[:, None], joints)
    axes = (T_camera_world[:, None, :3, :3] @ wrists).mT[..., :2, :].reshape(-1, 2, 6)
    tips = points[:, :, FINGERTIPS]
    aperture = np.linalg.norm(tips[:, :, :1] - tips[:, :, 1:2], axis=-1)
    values = np.concatenate([points[:, :, 0], axes, tips.reshape(-1, 2, 15), aperture, np.ones_like(aperture)], -1)
    return np.where(valid[..., None], values, 0).reshape(len(valid), -1).astype(np.float32)


def _pictures(video: Video, size: Size, colours: list[ndarray]) -> Iterator[ndarray]:
    """A picture of another shape is fitted inside, on black."""
    even = np.add(video.size, np.mod(video.size, 2))
    scale = (size / even).min()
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


def _tally(columns: dict[str, ndarray], overall: dict[str, Statistics]) -> dict[str, Any]:
    """Add an episode to the data set's statistics, and return its own. The zeros of an absent hand do not count."""
    row: dict[str, Any] = {}
    for name, column in columns.items():
        values, own = column.reshape(len(column), -1).astype(float), Statistics()
        if name in (STATE, ACTION):
            hands = values.reshape(len(values), 2, -1)
            hands[..., :-1][hands[..., -1] == 0] = np.nan
        own.add(values)
        overall[name].add(values)
        row |= {f"stats/{name}/{key}": figure for key, figure in _figures(name, own).items()}
    return row


def _figures(name: str, statistics: Statistics) -> dict[str, Any]:
    shape = (3, 1, 1) if name == VIDEO else -1
    return {key: x.reshape(shape).tolist() for key, x in statistics.figures().items()} | {"count": [statistics.rows]}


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


def _info(episodes: int, frames: int, tasks: int, fps: int, size: Size | None) -> dict[str, Any]:
    features: dict[str, Any] = {
        key: {"dtype": "float32", "shape": [len(NAMES)], "names": NAMES} for key in (STATE, ACTION)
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
