"""The folder that `handcast predict` and `handcast demo` write."""

from collections.abc import Iterable
from pathlib import Path

from handcast.data import Prediction
from handcast.media.images import Picture
from handcast.media.video import write_video

MOTION, OVERLAY = FORECAST_FILES = "motion.npz", "overlay.mp4"


def write_forecast(folder: Path, prediction: Prediction, overlay: Iterable[Picture]) -> None:
    prediction.save(folder / MOTION)
    write_video(folder / OVERLAY, overlay, prediction.fps)
