"""What one page's controls do."""

import threading
import time
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

import numpy as np
import viser
from numpy import ndarray

from handcast.data import Episode, Prediction
from handcast.data.finding import GENERATED
from handcast.data.prediction import MOTION_FILE
from handcast.errors import HandcastError
from handcast.export import export_to
from handcast.export.generation import write_generation
from handcast.geometry import transform_points, unproject
from handcast.grounding import depth
from handcast.media.footage import FOOTAGE_SUFFIXES
from handcast.viewer.controls import ALL, Controls
from handcast.viewer.robot import RobotModel
from handcast.viewer.scene import Scene, Shown
from handcast.viewer.work import Job, Models


class Served(NamedTuple):
    """What all pages have in common."""

    episodes: Sequence[Episode]
    frame: int
    first_frame: int
    remarks: Sequence[str]
    models: Models
    robot: RobotModel | None
    # From a file that was dropped and its field of view; and the folder for such files.
    track: Callable[[Path, float | None], Episode]
    scratch: Path


class Session:
    """Callbacks come on many threads, and run one at a time. The player's thread draws whatever they leave."""

    scene: Scene

    def __init__(self, client: viser.ClientHandle, served: Served, before: "Session | None" = None) -> None:
        self._client, self._served, self.ui = client, served, (ui := Controls(client.gui, served.robot is not None))
        self._lock, self._closed, self._drawn = threading.RLock(), threading.Event(), tuple[Any, ...]()
        given = served.episodes if isinstance(served.episodes, Prediction) else None
        self._episodes = served.episodes if given is None else [given.observed]
        # The work in hand, and what to do with its result.
        self.job: tuple[Job, Callable[[Any], Sequence[str]]] | None = None
        # The clicked pixel's direction, as the point at a depth of 1, and the camera that it was clicked in.
        self._ray: tuple[ndarray, ndarray] | None = None
        # The status, and whether it is an error; the episode's number; the recording's caption; and the frame played.
        self._said, self._number, self._caption, self._played = ([""], False), 0, "", 0
        self._filmed_sample = 0
        ui.number.max = max(1, len(self._episodes) - 1)
        ui.number.disabled = ui.search.disabled = len(self._episodes) == 1
        if before is None:
            self._open(self._episodes[0], served.frame, served.first_frame)
            if given is not None:
                self._set_forecast(given, 0)
            self._said[0].extend(served.remarks)
        else:
            self._resume(before)

        ui.form.on_submit(self._act(self._forecast))
        ui.forecast.on_click(lambda _: ui.form.submit())
        ui.dismiss.on_click(self._act(self._dismiss))
        ui.open.on_upload(self._act(self._dropped))
        ui.clear.on_click(self._act(self._clear_point))
        ui.looks.on_click(self._act(lambda: self.scene.look(ui.looks.value == "Camera", ui.apart.value)))
        ui.apart.on_update(self._act(lambda: self.scene.look(False, ui.apart.value), by_user=True))
        for control in (ui.filmed, ui.only):
            control.on_update(self._act(self._film, by_user=True))
        ui.number.on_update(self._act(lambda: self._go_to(int(ui.number.value)), by_user=True))
        ui.steps.on_click(self._act(lambda: self._step(1 if ui.steps.value == "Next" else -1)))
        for name, button in ui.downloads.items():
            button.on_click(self._act(lambda name=name: self._download(name)))
        self._player = threading.Thread(target=self._play, daemon=True)
        self._player.start()

    @property
    def point(self) -> ndarray | None:
        return self._ray and transform_points(self._ray[1], self._ray[0][None] * self.ui.depth.value)[0]

    def close(self) -> None:
        """Its work goes on, for the page that a reload brings."""
        self._closed.set()
        self._player.join()

    def _act(self, action: Callable[..., None], by_user: bool = False) -> Callable[[Any], None]:
        """A user's mistake goes to the status."""

        def run(event: Any) -> None:
            with self._lock:
                try:
                    if not by_user or event.client is not None:
                        action()
                except (HandcastError, OSError) as error:
                    self._said = [f"Error: {error}"], True

        return run

    def _start(self, title: str, work: Callable[[], Any], then: Callable[[Any], Sequence[str]]) -> None:
        self.cancel()
        self.job = Job(title, work), then

    def cancel(self) -> None:
        if self.job is not None:
            self.job[0].cancel()
        self.job = None

    def _open(self, episode: Episode, frame: int = 0, first_frame: int = 0) -> None:
        self.cancel()
        if hasattr(self, "scene"):
            self.scene.nodes.remove()
        self.scene, self._first = Scene(self._client, episode, self._clicked, self._served.robot), first_frame
        self._ray, self._caption = None, episode.text_at(frame := min(frame, len(episode) - 1))
        self.ui.sentence.value = self._caption
        self._set_forecast(None, frame)
        self._act(self._draw)(None)
        self.scene.look(len(episode) == 1 and episode.video is not None)

    def _resume(self, before: "Session") -> None:
        with before._lock:
            self._open(before.scene.recording, before._frame, before._first)
            self._set_forecast(before.scene.forecast, before.scene.now)
            self.ui.copy(before.ui)
            self.scene.film, self._ray, self._said = before.scene.film, before._ray, before._said
            self._number = self.ui.number.value = before._number
            self._played, self._caption, self._filmed_sample = self._frame, before._caption, before._filmed_sample
            if before.job is not None and before._closed.is_set():
                self.job, before.job = (before.job[0], getattr(self, before.job[1].__name__)), None

    def _set_forecast(self, forecast: Prediction | None, now: int) -> None:
        ui, scene = self.ui, self.scene
        scene.set_forecast(forecast, now)
        ui.only.options = (ALL, *map(str, range(len(scene.futures.samples) if scene.futures else 0)))
        ui.only.value, ui.filmed.value, ui.playing.value = ALL, False, forecast is not None
        ui.apart.value = 0
        ui.frame.min, ui.frame.max = self._first, self._first + max(1, len(scene.recording) - 1, scene.loop[1])
        self._seek(now)
        self._said, self._drawn = ([*forecast.findings(), *forecast.remarks] if forecast else [], False), ()

    @property
    def _frame(self) -> int:
        """A number that is typed may lie past either end."""
        return int(np.clip(self.ui.frame.value, self._first, self.ui.frame.max)) - self._first

    def _seek(self, frame: int) -> None:
        self.ui.frame.value, self._played = self._first + frame, frame

    @property
    def _start_frame(self) -> int:
        """The one on show; but while a forecast plays, its own."""
        is_replay = self.scene.forecast is not None and self.ui.playing.value
        return self.scene.now if is_replay else min(self._frame, len(self.scene.recording) - 1)

    def _go_to(self, number: int) -> None:
        self._number = number = min(max(number, 0), len(self._episodes) - 1)
        self._open(self._episodes[number], 0, self._served.first_frame)

    def _step(self, direction: int) -> None:
        count, wanted = len(self._episodes), self.ui.search.value.casefold()
        for distance in range(1, count + 1):
            episode = self._episodes[number := (self._number + direction * distance) % count]
            if any(
                wanted in text.casefold()
                for text in chain([episode.name, episode.text], (s.text for s in episode.spans))
            ):
                self.ui.number.value = number
                return self._go_to(number)
        raise HandcastError("no episode contains that")

    def _clicked(self, pixel: ndarray, frame: int) -> None:
        def aim() -> None:
            recording, start = self.scene.recording, self._start_frame
            self.ui.playing.value = False
            self._seek(start)
            self._ray = unproject(self.scene.intrinsics, pixel), recording.T_world_camera[frame]
            self.ui.depth.value = round(depth.Scene(recording[: frame + 1]).place(pixel).depth, 2)
            self._said = [f"The point is at pixel {pixel[0]:.0f}, {pixel[1]:.0f}. Options has its depth."], False

        self._act(aim)(None)

    def _clear_point(self) -> None:
        self._ray, self._said = None, ([], False)

    def _forecast(self) -> None:
        now, models, options = self._start_frame, self._served.models, self.ui.options() | {"point": self.point}
        past = self.scene.recording[: now + 1]
        self._start(
            f"Forecasting from frame {self._first + now}",
            lambda: (now, *models.predict(past, **options)),
            self._forecast_done,
        )

    def _forecast_done(self, result: tuple[int, Prediction, list[str]]) -> list[str]:
        self._set_forecast(result[1], result[0])
        return [*self._said[0], *result[2]]

    def _film(self) -> None:
        self.scene.film = self.scene.film if self._filmed_sample == self._sample else None
        if self.ui.filmed.value and self.scene.forecast is not None and self.scene.film is None:
            sample, forecast = self._sample, self.scene.forecast.only(self._sample)
            self._start(
                f"Filming sample {sample}", lambda: (sample, *self._served.models.film(forecast)), self._film_done
            )

    def _film_done(self, result: tuple[int, Any, list[str]]) -> list[str]:
        self._filmed_sample, self.scene.film, self.ui.playing.value = result[0], result[1], True
        self.scene.look(True)
        return [f"This is the video of sample {result[0]}.", *result[2]]

    @property
    def _sample(self) -> int:
        return 0 if self.ui.only.value == ALL else int(self.ui.only.value)

    def _dismiss(self) -> None:
        if self.job is not None:
            self.cancel()
            self._said, self.ui.filmed.value = (["Cancelled."], False), False
        else:
            self._set_forecast(None, self._start_frame)

    def _dropped(self) -> None:
        file, fov = self.ui.open.value, self.ui.fov.value or None
        name = file.name.replace("\\", "/").rpartition("/")[2]
        if Path(name).suffix.lower() not in FOOTAGE_SUFFIXES:
            raise HandcastError(f"{name} is not a photo or a video; open any other file with `handcast view`")
        (path := Path(mkdtemp(dir=self._served.scratch), name)).write_bytes(file.content)

        def track() -> Episode:
            try:
                return self._served.track(path, fov)
            except HandcastError as error:
                raise HandcastError(str(error).replace(str(path), name)) from error

        self._start(f"Tracking {name}", track, self._track_done)

    def _track_done(self, episode: Episode) -> list[str]:
        self._open(episode)
        return []

    def _download(self, name: str) -> None:
        with TemporaryDirectory() as folder:
            path, forecast = Path(folder, name), self.scene.forecast
            if name == GENERATED and self.scene.film is not None:
                write_generation(path.parent, self.scene.film)
            elif name == MOTION_FILE and forecast is not None:
                forecast.save(path)
            elif name != GENERATED and forecast is not None:
                export_to(forecast, path, index=self._sample)
            self._client.send_file_download(name, path.read_bytes(), save_immediately=True)

    def _play(self) -> None:
        """Draws whatever the controls say now, so neither playing nor dragging queues up stale frames."""
        then, owed, aspect = time.monotonic(), 0.0, 0.0
        while not self._closed.wait(0.015):
            with self._lock:
                if (moved := self._frame) != self._played:  # By the user.
                    if self.ui.playing.value:  # A frame that was already on its way has undone that on the page.
                        self._seek(self._played)
                        self._seek(moved)
                    self.ui.playing.value, self._played = False, moved
                elapsed, then = min(time.monotonic() - then, 0.2), time.monotonic()
                frames, owed = divmod(owed + elapsed * self.scene.recording.fps * self.ui.playing.value, 1)
                if frames:
                    first, last = self.scene.loop
                    self._seek(frame if first <= (frame := int(self._played + frames)) <= last else first)
                if aspect != (aspect := self._client.camera.aspect):
                    self.scene.fit()
                for step in (self._finish_job, self._draw, self._refresh):
                    self._act(step)(None)

    def _finish_job(self) -> None:
        if self.job is None or self.job[0].thread.is_alive():
            return
        (job, then), self.job = self.job, None
        if job.error is not None:
            self.ui.filmed.value = False
            raise HandcastError(job.error)
        self._said = list(dict.fromkeys([*then(job.result), *job.notes])), False

    def _draw(self) -> None:
        ui = self.ui
        only, point = None if ui.only.value == ALL else self._sample, None if self.point is None else tuple(self.point)
        shown = Shown(self._frame, only, ui.truth.value, ui.apart.value, ui.aside.value, ui.filmed.value, point)
        if (state := (shown, self.scene.film)) != self._drawn:
            self._drawn = state
            ui.moment.show(self.scene.describe(shown.frame, self._first))
            with self._client.atomic():
                self.scene.draw(shown)

    def _refresh(self) -> None:
        """viser sends only what has changed."""
        ui, scene, job = self.ui, self.scene, self.job and self.job[0]
        ui.status.show(*(([f"{job.title}… {job.state}", *job.notes], False) if job else self._said))
        ui.forecast.label = f"Forecast from frame {self._first + self._start_frame}"
        ui.dismiss.label = "Cancel" if job else "Dismiss the forecast"
        ui.dismiss.disabled = not (job or scene.forecast)
        ui.clear.disabled = ui.depth.disabled = self._ray is None
        ui.horizon.disabled = ui.whole.value
        for control in (ui.only, ui.apart, ui.truth, ui.filmed, *ui.downloads.values()):
            control.disabled = (scene.film if control is ui.downloads[GENERATED] else scene.forecast) is None
        # The sentence follows the captions until the user writes another.
        if ui.sentence.value == self._caption:
            ui.sentence.value = self._caption = scene.recording.text_at(self._start_frame)
