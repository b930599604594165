"""Episodes as a torch data set of fixed windows, for a training loop of your own."""

import os
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import default_collate

from handcast.data import Dataset, Episode
from handcast.data.viewpoint import require_viewpoint
from handcast.errors import HandcastError, naming
from handcast.files import PathLike
from handcast.geometry import invert, resize_intrinsics, transform_points
from handcast.geometry.cameras import Size, known_or_guessed
from handcast.models.batching import Track

Item = dict[str, Any]
_PICTURE = 224, 224


class Windows(TorchDataset[Item]):
    """Every window that fits its episode and has a hand both in its past and in its future.

    An item is a dict of tensors and a text, which the default `DataLoader` collates. docs/training.md lists its keys.

    Args:
        history: Frames that are observed. They hold what a tracker knew at the time, and nothing from later frames.
        horizon: Frames that follow.
        stride: Frames from one window to the next.
        pictures: True, or a height and a width, adds the last observed picture, squeezed to 224×224 by default.
        frame: "world", the episode's own; or "camera", that of the last observed camera.
        fps: The rate at which every episode is read.
    """

    def __init__(
        self,
        dataset: Sequence[Episode] | PathLike,
        history: int = 13,
        horizon: int = 30,
        *,
        stride: int = 1,
        pictures: bool | Size = False,
        frame: Literal["world", "camera"] = "world",
        fps: float = 30.0,
    ) -> None:
        self.dataset = Dataset(dataset) if isinstance(dataset, str | os.PathLike) else dataset
        self.history, self.horizon, self.stride, self.frame, self.fps = history, horizon, stride, frame, fps
        self.size: Any = _PICTURE if pictures is True else pictures or None
        self._check()
        found = [np.zeros((0, 2), np.int32)]
        for number, episode in enumerate(self.dataset):
            with naming(f"episode {episode.name or number}"):
                if frame == "camera":
                    require_viewpoint(episode)
            starts = self._starts(episode)
            found.append(np.stack([np.full_like(starts, number), starts], 1))
        self._index = np.concatenate(found)
        if not len(self):
            raise HandcastError(
                f"no episode has {history + horizon} frames with a hand in them; give a shorter history or horizon"
            )

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> Item:
        number, start = self._index[index].tolist()
        episode = self.dataset[number]
        now = (start + self.history - 1) * episode.fps / self.fps
        past, future = (episode.around(now, frames, self.fps) for frames in self._frames())
        item, true = self.observed(past), Track.of(future)
        true = true.moved(self._T_frame_world(past))
        lost = np.zeros(self.horizon, bool) if future.camera_lost is None else future.camera_lost
        arrays = {
            "future": true.joints * true.valid[..., None, None],
            "future_valid": true.valid,
            "future_confidence": true.valid * (1.0 if future.confidence is None else future.confidence),
            "future_camera": true.camera,
            "camera_known": ~np.logical_or.accumulate(lost)[:, None] & [episode.camera_translation_known, True],
        }
        return item | _tensors(arrays) | {"episode": number, "frame": round(now)}

    def observed(self, past: Episode) -> Item:
        """The part of an item that a model may see, for the last frames of an episode."""
        track = Track.observed(past, len(past) - 1, self.fps, self.history).moved(self._T_frame_world(past))
        arrays = {"past": track.joints * track.valid[..., None, None], "past_valid": track.valid}
        arrays["past_camera"] = track.camera
        if self.size is not None:
            picture, K = np.zeros((*self.size, 3), np.uint8), np.eye(3)
            if past.video is not None:
                (picture,), size = past.video[-1:].frames(self.size), past.video.size
                K = resize_intrinsics(known_or_guessed(past.intrinsics, size), size, self.size)
            arrays |= {"picture": picture.transpose(2, 0, 1), "intrinsics": K}
            arrays["picture_valid"] = np.array(past.video is not None)
        return _tensors(arrays) | {"text": past.text_at(len(past) - 1)}

    def forecaster(self, model: Callable[[Item], Tensor], name: str = "my model") -> Callable[[Episode], ndarray]:
        """What `handcast.evaluate` takes, from a function of a batch that gives its `future`, or K samples of that."""

        @torch.no_grad()
        def forecast(past: Episode) -> ndarray:
            joints = model(default_collate([self.observed(past)]))[0].float().cpu().numpy()
            return transform_points(invert(self._T_frame_world(past)), joints)

        forecast.__name__ = name
        return forecast

    def _frames(self) -> tuple[range, range]:
        return range(1 - self.history, 1), range(1, self.horizon + 1)

    def _T_frame_world(self, past: Episode) -> ndarray:
        return invert(past.T_world_camera[-1].astype(float)) if self.frame == "camera" else np.eye(4)

    def _starts(self, episode: Episode) -> ndarray:
        """On the clock of `fps`."""
        step = episode.fps / self.fps
        frames = (np.arange(int((len(episode) - 1) / step + 1e-6) + 1) * step).round().astype(int)
        starts = np.arange(0, len(frames) - self.history - self.horizon + 1, self.stride, dtype=np.int32)
        causal = episode.valid if episode.causal_valid is None else episode.causal_valid
        seen, true = (np.pad(valid[frames].cumsum(0), ((1, 0), (0, 0))) for valid in (causal, episode.valid))
        nows = starts + self.history
        return starts[((seen[nows] > seen[starts]) & (true[nows + self.horizon] > true[nows])).any(1)]

    def _check(self) -> None:
        sides = (
            {} if self.size is None else dict(zip(("height", "width"), np.resize(self.size, 2).tolist(), strict=True))
        )
        for name, value in ({"history": self.history, "horizon": self.horizon, "stride": self.stride} | sides).items():
            if not isinstance(value, Integral) or int(value) < 1:
                raise HandcastError(f"{name} is {value}; give a whole number from 1")
        self.size = tuple(sides.values()) or None
        if self.frame not in ("world", "camera"):
            raise HandcastError(f"frame is {self.frame!r}; choose from world, camera")
        if not 0 < self.fps <= 1000:
            raise HandcastError(f"fps is {self.fps}; give a frame rate above 0, up to 1000")


def _tensors(arrays: dict[str, ndarray]) -> dict[str, Tensor]:
    """Copies, in float32 unless they are masks or pixels."""
    return {
        name: torch.from_numpy(array.astype(np.float32 if array.dtype.kind == "f" else array.dtype, "C"))
        for name, array in arrays.items()
    }
