"""Other people's forecasts, scored by the same code as ours."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from handcast.data import Dataset, Episode
from handcast.data.archives import read_arrays
from handcast.errors import HandcastError
from handcast.evaluation.protocols import Window
from handcast.files import PathLike


class Outside:
    """A function from what a protocol shows of a window to its samples, K×T×2×21×3 in the window's world."""

    def __init__(self, name: str, forecast: Callable[[Episode], ArrayLike]) -> None:
        self.name, self._forecast = name, forecast

    def samples(self, window: Window, count: int) -> ndarray:
        joints, wanted = np.asarray(self._forecast(as_shown(window)), float), window.future.joints.shape
        joints = joints[None] if joints.shape == wanted else joints
        if joints.shape[1:] != wanted or len(joints) < count:
            raise HandcastError(
                f"{self.name} gave {joints.shape} for a window, where K = {count} needs {(count, *wanted)}; "
                "check the protocol and --samples"
            )
        if not np.isfinite(joints[:, window.future.valid]).all():
            raise HandcastError(f"{self.name} gave NaN for a hand that is scored; give every hand a position")
        return np.nan_to_num(joints)

    def finish(self, windows: int) -> None:
        """Called after the last window."""


class Saved(Outside):
    """An .npz whose `joints` are windows×K×T×2×21×3, in the order that `write_windows` gives."""

    def __init__(self, path: Path) -> None:
        if (joints := read_arrays(path).get("joints")) is None or joints.ndim != 6:
            raise HandcastError(f"{path} must hold `joints` of windows×K×T×2×21×3; see docs/evaluation.md")
        self._count, remaining = len(joints), iter(joints)
        # Past the end it repeats itself, and `finish` then tells how many were needed.
        super().__init__(path.name, lambda _: next(remaining, joints[-1]))

    def finish(self, windows: int) -> None:
        if windows != self._count:
            raise HandcastError(
                f"{self.name} has {self._count} windows and the protocol {windows}; use --write-windows"
            )


def as_shown(window: Window) -> Episode:
    """The observed frames, with any point or object that the protocol gives, and without any label of the future."""
    past = window.past.as_observed()
    hidden = dict.fromkeys(
        ("contacts", "contact_points", "point_frame", "hand_parameters", "wrist_rotations", "T_world_object")
    )
    hidden |= dict.fromkeys(("destination", "end_frame"))
    return replace(past, point=window.point, object_points=window.object_points, **hidden)  # type: ignore[arg-type]


def write_windows(path: PathLike, windows: Iterable[Window]) -> Dataset:
    return Dataset.write(path, map(as_shown, windows))
