"""The folder that `handcast predict` writes."""

from pathlib import Path

from numpy import ndarray

from handcast.data import Episode, Prediction
from handcast.export.overlay import forecast_frames
from handcast.media.video import write_video

MOTION, OVERLAY = FORECAST_FILES = "motion.npz", "overlay.mp4"


def write_forecast(
    folder: Path, prediction: Prediction, recording: Episode, now: int, point: ndarray | None = None
) -> None:
    """Write a forecast that starts after frame `now` of a recording."""
    prediction.save(folder / MOTION)
    write_video(folder / OVERLAY, forecast_frames(prediction, recording, now, point), prediction.fps)
