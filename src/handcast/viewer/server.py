"""A viser server on loopback, which gives each of its own pages a session and any other page nothing."""

import asyncio
import io
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from types import TracebackType
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

import viser

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.models.motion.model import MotionModel
from handcast.robots import Retargeter
from handcast.viewer.page import introduce
from handcast.viewer.robot import RobotModel
from handcast.viewer.session import Served, Session
from handcast.viewer.work import Models, track_dropped, wait_for_work

if TYPE_CHECKING:
    from handcast.models.world.model import WorldModel

_HOST = "127.0.0.1"
# Closed pages whose work is kept, in case they were only reloaded.
_KEPT = 8


class _PrivateServer(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a public tunnel for any page that asked."""


class Viewer:
    """Serves at `url` until it is closed, or its `with` block ends.

    Args:
        episodes: An episode, a prediction, a data set or a list of episodes.
        model: The playground's motion model. One given by name is loaded at the first forecast.
        world_model: The one that films a forecast, likewise.
        port: If it is taken, the next free one is used.
        frame: Where the timeline starts.
        first_frame: The number of an episode's first frame, if it is a part of a longer video.
        remarks: What a new page's status says.
        track: From a photo or a clip that is dropped on a page, and its field of view or None, to an episode.
        robot: A URDF file, "gripper" or a `Retargeter`, to show beside the hand.
    """

    def __init__(
        self,
        episodes: Episode | Sequence[Episode],
        model: MotionModel | PathLike = "motion-small",
        *,
        world_model: "WorldModel | PathLike" = "world-small",
        port: int = 8080,
        frame: int = 0,
        first_frame: int = 0,
        remarks: Sequence[str] = (),
        track: Callable[[Path, float | None], Episode] = track_dropped,
        robot: Retargeter | PathLike | None = None,
    ) -> None:
        episodes = [episodes] if isinstance(episodes, Episode) else episodes
        if not episodes or not isinstance(episodes[0], Episode):
            raise HandcastError("there is nothing to view; give an episode, a prediction or a data set")
        if not 0 <= port <= 64000:
            raise HandcastError(f"port is {port}; give 1024 to 64000, or 0 for any")
        shown = None if robot is None else RobotModel(robot if isinstance(robot, Retargeter) else Retargeter(robot))
        models, self._scratch = Models(model, world_model), TemporaryDirectory(ignore_cleanup_errors=True)
        self._served = Served(episodes, frame, first_frame, remarks, models, shown, track, Path(self._scratch.name))
        # One for each open page; and those and the last few closed ones, by their pages' names.
        self.sessions: dict[int, Session] = {}
        self._named: dict[str, Session] = {}
        # A page that is closed while it plays misses a frame, which is no news.
        warnings.filterwarnings("ignore", "Queued a .* on a closed connection")
        with redirect_stdout(io.StringIO()):  # Its banner.
            self._server = _PrivateServer(_HOST, port, "handcast", verbose=False)
        self._server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        self._server.gui.main_panel.dock_right()
        self._server.on_client_connect(self._welcome)
        self._server.on_client_disconnect(self._forget)
        self.url = f"http://{_HOST}:{self._server.get_port()}"

    def close(self) -> None:
        for session in list(self._named.values()):
            session.close()
            session.cancel()
        wait_for_work()
        with redirect_stdout(io.StringIO()):
            self._server.stop()
        self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def _welcome(self, client: viser.ClientHandle) -> None:
        """Any web site can reach a socket on loopback, and viser does not ask which one is calling."""
        connection = self._server._websock_server._live_connections[client.client_id]
        headers = connection.request.headers
        origin = urlsplit(headers.get("Origin", ""))
        if origin.hostname not in (_HOST, "localhost") or origin.netloc != headers.get("Host"):
            asyncio.run_coroutine_threadsafe(connection.close(1008), self._server.get_event_loop())
            return
        name, before = introduce(client)
        self.sessions[client.client_id] = self._named[name] = Session(client, self._served, self._named.get(before))
        closed = [name for name, session in list(self._named.items()) if session not in self.sessions.values()]
        for name in closed[:-_KEPT]:
            self._named.pop(name).cancel()
        if client.client_id not in self._server.get_clients():  # It left while its session was being made.
            self._forget(client)

    def _forget(self, client: viser.ClientHandle) -> None:
        if session := self.sessions.pop(client.client_id, None):
            session.close()
