"""Slow work, off the page's own threads: loading models, forecasting, filming and tracking."""

import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handcast.data import Episode, Prediction
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.media.footage import open_footage
from handcast.models.loading import find_model, load_motion, load_world
from handcast.models.motion.model import MotionModel
from handcast.progress import listener, note
from handcast.tracking.choice import Tracker, detector_for
from handcast.tracking.tracker import track_part

if TYPE_CHECKING:
    from handcast.models.world.model import Generation, WorldModel

# The frames of a video that are tracked after the first one on show.
TRACKED = 900
# Work takes turns, since the models are not for two threads at once.
_TURN = threading.Lock()


class _Cancelled(BaseException):
    """Like an interrupt, it passes by whatever catches errors."""


class Job:
    """Runs in a thread of its own. A download or a loop stops when it is cancelled; any other result is dropped."""

    def __init__(self, title: str, work: Callable[[], Any]) -> None:
        self.title, self.state = title, "waiting for earlier work"
        self.notes: list[str] = []
        self.result: Any = None
        self.error: str | None = None
        self._cancelled = False
        self.thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self.thread.start()

    def cancel(self) -> None:
        self._cancelled = True

    def note(self, message: str) -> None:
        self.notes.append(message)

    def progress(self, message: str) -> None:
        if self._cancelled:
            raise _Cancelled
        self.state = message

    def _run(self, work: Callable[[], Any]) -> None:
        listener.set(self)
        try:
            with _TURN:
                self.progress("")
                self.result = work()
        except _Cancelled:
            pass
        except (HandcastError, OSError) as error:
            self.error = str(error)
        except Exception as error:
            traceback.print_exc()
            self.error = f"{type(error).__name__}: {error}"


def wait_for_work() -> None:
    """Long enough for a cancelled download to stop."""
    if _TURN.acquire(timeout=3):
        _TURN.release()


class Models:
    """Shared by every page, and loaded on first use."""

    def __init__(self, motion: MotionModel | PathLike, world: "WorldModel | PathLike") -> None:
        for name in (model for model in (motion, world) if isinstance(model, str | Path)):
            find_model(str(name))
        self._motion: Any = motion
        self._world: Any = world

    def predict(self, past: Episode, **options: Any) -> tuple[Prediction, list[str]]:
        """With its caveats."""
        if not isinstance(self._motion, MotionModel):
            self._motion = load_motion(self._motion)
        prediction = self._motion.predict(past, **options)
        return prediction, self._motion.caveats(past, prediction.observed.text)

    def film(self, forecast: Prediction) -> "tuple[Generation, list[str]]":
        if not hasattr(self._world, "film"):
            self._world = load_world(self._world)
        return self._world.film(forecast.observed, forecast, text=forecast.observed.text), self._world.caveats()


def track_dropped(
    path: Path,
    fov: float | None,
    hand_length: float | None = None,
    tracker: Tracker = "guided",
    networks: PathLike | None = None,
) -> Episode:
    footage = open_footage(path, fov)
    if len(footage.video) > TRACKED:
        note("only the clip's first 30 s are shown")
    return track_part(path, footage, 0, TRACKED, hand_length, detector_for(tracker, networks))
