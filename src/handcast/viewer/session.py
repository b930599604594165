"""One page's controls: the episodes, the timeline and the playground.

Names, captions and messages go only into text fields, never into Markdown or HTML.
"""

import threading
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import viser
from numpy import ndarray

from handcast.data import Episode, Prediction
from handcast.errors import HandcastError
from handcast.viewer.playground import Playground, SharedModel
from handcast.viewer.robot import RobotModel
from handcast.viewer.scene import MOST_SAMPLES, Scene


class Session:
    scene: Scene

    def __init__(
        self,
        client: viser.ClientHandle,
        episodes: Sequence[Episode],
        model: SharedModel,
        frame: int,
        robot: RobotModel | None,
    ) -> None:
        self._robot = robot
        self._client, self._model, gui = client, model, client.gui
        self._given = episodes if isinstance(episodes, Prediction) else None
        self._episodes = episodes if self._given is None else [self._given.observed]
        self._lock, self._closed, self._drawn = threading.RLock(), threading.Event(), tuple[Any, ...]()
        self._caption = gui.add_text("Caption", "", multiline=True, disabled=True)
        self._about = gui.add_text("About", "", multiline=True, disabled=True)
        with gui.add_folder("Data set", visible=len(self._episodes) > 1):
            self._number = gui.add_number("Episode", 0, min=0, max=len(self._episodes) - 1, step=1)
            self._search = gui.add_text("Containing", "", hint="Previous and Next skip other names and captions")
            steps = gui.add_button_group("Go to", ("Previous", "Next"))
        with gui.add_folder("Timeline"):
            self._frame = gui.add_slider("Frame", 0, max(1, frame), 1, frame)
            self._playing = gui.add_checkbox("Play", False)
            looks = gui.add_button_group("View", ("Camera", "Outside"))
            self._aside = gui.add_slider("Robot aside, m", 0.0, 0.6, 0.05, 0.3, visible=robot is not None)
        with gui.add_folder("Futures", visible=False) as self._futures:
            self._samples = gui.add_slider("Shown", 0, MOST_SAMPLES, 1, MOST_SAMPLES)
            self._truth = gui.add_checkbox("True future", True, hint="In green")
            self._apart = gui.add_slider("Apart, m", 0.0, 0.6, 0.05, 0.0, hint="Sets the samples side by side")
        self._playground = Playground(client, self._act, self._forecast)
        self._notes = gui.add_text("Notes", "", multiline=True, disabled=True, visible=False)

        self._open(frame)
        self._number.on_update(self._act(self._open))
        steps.on_click(self._act(lambda: self._step(1 if steps.value == "Next" else -1)))
        looks.on_click(self._act(lambda: self.scene.look(looks.value == "Camera")))
        self._player = threading.Thread(target=self._play, daemon=True)
        self._player.start()

    def close(self) -> None:
        self._closed.set()
        self._player.join()

    def _act(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """Callbacks come on many threads. They run one at a time, and a user's mistake becomes a note."""

        def run(_: Any) -> None:
            with self._lock:
                try:
                    action()
                except (HandcastError, OSError) as error:
                    self._note(f"Error: {error}")

        return run

    def _note(self, text: str) -> None:
        self._notes.value, self._notes.visible = text, bool(text)

    def _open(self, frame: int = 0) -> None:
        number = min(max(int(self._number.value), 0), len(self._episodes) - 1)
        episode = self._episodes[number]
        if hasattr(self, "scene"):
            self.scene.clear()
        self.scene = Scene(self._client, episode, self._clicked, self._robot)
        frame = min(frame, len(episode) - 1)
        self._about.value = (
            f"{episode.name or number}: {len(episode) / episode.fps:.2f} s at {episode.fps:.4g} fps, {episode.source}"
        )
        self._playground.start(self.scene, episode.text_at(frame))
        self._note("")
        self._restart(frame, self._given)
        self._act(self._draw)(None)
        self.scene.look(False)

    def _restart(self, frame: int, forecast: Prediction | None) -> None:
        if forecast is not None:
            self.scene.set_forecast(forecast, frame)
            self._samples.max = self._samples.value = min(len(forecast), MOST_SAMPLES)
        self._futures.visible = self._playing.value = forecast is not None
        self._truth.visible = len(self.scene.recording) > frame + 1
        self._frame.max, self._frame.value, self._drawn = (
            max(1, len(self.scene.recording) - 1, self.scene.loop[1]),
            frame,
            (),
        )
        self._playground.refresh()

    def _step(self, direction: int) -> None:
        count, wanted = len(self._episodes), self._search.value.casefold()
        for distance in range(1, count + 1):
            episode = self._episodes[number := (int(self._number.value) + direction * distance) % count]
            if any(
                wanted in text.casefold()
                for text in chain([episode.name, episode.text], (s.text for s in episode.spans))
            ):
                self._number.value = number
                return
        self._note("No episode contains that.")

    def _clicked(self, pixel: ndarray) -> None:
        self._playing.value = False
        self._act(lambda: self._playground.aim(pixel, self._recorded_frame()))(None)

    def _recorded_frame(self) -> int:
        return min(int(self._frame.value), len(self.scene.recording) - 1)

    def _forecast(self) -> None:
        # While a forecast plays, the button makes another from the same frame.
        now = self.scene.now if self.scene.forecast and self._playing.value else self._recorded_frame()
        self._note("Forecasting…")
        forecast, caveats = self._model.predict(self.scene.recording[: now + 1], **self._playground.options())
        self._note("\n".join(caveats))
        self._restart(now, forecast)

    def _draw(self) -> None:
        state = (
            int(self._frame.value),
            int(self._samples.value),
            self._truth.value,
            self._apart.value,
            self._aside.value,
        )
        if state != self._drawn:
            self._drawn, self._caption.value = state, self.scene.recording.text_at(self._recorded_frame())
            with self._client.atomic():
                self.scene.draw(*state)

    def _play(self) -> None:
        """Draws whatever the controls say now, so neither playing nor dragging queues up stale frames."""
        then, owed = time.monotonic(), 0.0
        while not self._closed.wait(0.015):
            with self._lock:
                elapsed, then = min(time.monotonic() - then, 0.2), time.monotonic()
                frames, owed = divmod(owed + elapsed * self.scene.recording.fps * self._playing.value, 1)
                if frames:
                    first, last = self.scene.loop
                    frame = int(self._frame.value + frames)
                    self._frame.value = frame if frame <= last else first
                self._act(self._draw)(None)
