"""Type a sentence, click a point, get a forecast, download it."""

import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import viser
from numpy import ndarray

from handcast.data import Episode, Prediction
from handcast.data.prediction import MOTION_FILE
from handcast.export import export_to
from handcast.export.results import HANDS
from handcast.files import PathLike
from handcast.geometry import transform_points, unproject
from handcast.grounding import depth
from handcast.models.loading import find_model, load_motion
from handcast.models.motion.model import MotionModel
from handcast.viewer.scene import MOST_SAMPLES, Scene


class SharedModel:
    """Loaded on first use, and used by one page at a time."""

    def __init__(self, model: MotionModel | PathLike) -> None:
        if not isinstance(model, MotionModel):
            find_model(str(model))
        self._model, self._lock = model, threading.Lock()

    def predict(self, past: Episode, **options: Any) -> tuple[Prediction, list[str]]:
        """With its caveats."""
        with self._lock:
            if not isinstance(self._model, MotionModel):
                self._model = load_motion(self._model)
            prediction = self._model.predict(past, **options)
            return prediction, [*prediction.remarks, *self._model.caveats(past, prediction.observed.text)]


class Playground:
    """`act` wraps each callback. `on_forecast` is called when the button is pressed."""

    def __init__(self, client: viser.ClientHandle, act: Callable[..., Any], on_forecast: Callable[[], None]) -> None:
        self._client, gui = client, client.gui
        self._scene: Scene | None = None
        # The clicked pixel's direction, as the point at a depth of 1, and the camera that it was clicked in.
        self._ray: tuple[ndarray, ndarray] | None = None
        with gui.add_folder("Playground"):
            self.sentence = gui.add_text("Sentence", "")
            self._pixel = gui.add_text("Point", "", disabled=True)
            self._depth = gui.add_number(
                "Depth, m", 0.5, min=0.05, max=5.0, step=0.01, hint="Estimated at each click; you can then set it"
            )
            self._hand = gui.add_dropdown("Hand", ("model's choice", "left", "right", "both"))
            self._samples = gui.add_number("Samples", 5, min=1, max=MOST_SAMPLES, step=1)
            self._horizon = gui.add_number("Frames ahead", 30, min=1, max=300, step=1)
            self._whole = gui.add_checkbox("Until done", False, hint="The whole action, in place of so many frames")
            self._clear = gui.add_button("Clear the point", color="gray", visible=False)
            gui.add_button("Forecast from this frame").on_click(act(on_forecast))
            self._downloads = {name: gui.add_button(f"Download {name}", color="gray") for name in (MOTION_FILE, HANDS)}
        self._clear.on_click(act(self.aim))
        self._depth.on_update(act(self.refresh))
        for name, button in self._downloads.items():
            button.on_click(act(lambda name=name: self._download(name)))

    @property
    def point(self) -> ndarray | None:
        return self._ray and transform_points(self._ray[1], self._ray[0][None] * self._depth.value)[0]

    def options(self) -> dict[str, Any]:
        hand = None if self._hand.value == self._hand.options[0] else self._hand.value
        counts = {
            "samples": int(self._samples.value),
            "horizon": "auto" if self._whole.value else int(self._horizon.value),
        }
        return {"text": self.sentence.value, "point": self.point, "hand": hand} | counts

    def start(self, scene: Scene, sentence: str) -> None:
        self._scene, self.sentence.value = scene, sentence
        self.aim()

    def aim(self, pixel: ndarray | None = None, frame: int = 0) -> None:
        assert self._scene is not None
        self._ray, self._pixel.value = None, "Click the picture"
        if pixel is not None:
            self._ray = unproject(self._scene.intrinsics, pixel), self._scene.recording.T_world_camera[frame]
            self._depth.value = round(depth.Scene(self._scene.recording[: frame + 1]).place(pixel).depth, 2)
            self._pixel.value = "Pixel {}, {}".format(*np.rint(pixel).astype(int))
        self.refresh()

    def refresh(self) -> None:
        assert self._scene is not None
        found = self._scene.forecast.target if self._scene.forecast else None
        self._scene.mark(found.point if self._ray is None and found and found.phrase else self.point)
        self._clear.visible = self._ray is not None
        for button in self._downloads.values():
            button.visible = self._scene.forecast is not None

    def _download(self, name: str) -> None:
        assert self._scene is not None and self._scene.forecast is not None
        with TemporaryDirectory() as folder:
            path = Path(folder, name)
            if name == MOTION_FILE:
                self._scene.forecast.save(path)
            else:
                export_to(self._scene.forecast, path, index=0)
            self._client.send_file_download(name, path.read_bytes(), save_immediately=True)
