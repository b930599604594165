"""The folder that `handcast predict` and `handcast demo` write."""

from collections.abc import Iterable
from pathlib import Path

from handcast.data import Prediction
from handcast.data.finding import OVERLAY
from handcast.data.prediction import MOTION_FILE
from handcast.export.formats import export_to
from handcast.export.results import HANDS
from handcast.media.images import Picture
from handcast.media.video import write_video

FORECAST_FILES = MOTION_FILE, OVERLAY, HANDS


def write_forecast(folder: Path, prediction: Prediction, overlay: Iterable[Picture]) -> None:
    prediction.save(folder / MOTION_FILE)
    export_to(prediction, folder / HANDS, index=0)
    write_video(folder / OVERLAY, overlay, prediction.fps, result=True)
