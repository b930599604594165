"""A viser server on loopback, which gives each of its own pages a session and any other page nothing."""

import asyncio
import io
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from types import TracebackType
from typing import Self
from urllib.parse import urlsplit

import viser

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.models.motion.model import MotionModel
from handcast.robots import Retargeter
from handcast.viewer.playground import SharedModel
from handcast.viewer.robot import RobotModel
from handcast.viewer.session import Session

_HOST = "127.0.0.1"


class _PrivateServer(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a public tunnel for any page that asked."""


class Viewer:
    """Serves at `url` until it is closed, or its `with` block ends.

    Args:
        episodes: An episode, a prediction, a data set or a list of episodes.
        model: The playground's motion model. One given by name is loaded at the first forecast.
        port: If it is taken, the next free one is used.
        frame: Where the timeline starts.
        robot: A URDF file, "gripper" or a `Retargeter`, to show beside the hand.
    """

    def __init__(
        self,
        episodes: Episode | Sequence[Episode],
        model: MotionModel | PathLike = "motion-small",
        *,
        port: int = 8080,
        frame: int = 0,
        robot: Retargeter | PathLike | None = None,
    ) -> None:
        self._episodes = [episodes] if isinstance(episodes, Episode) else episodes
        if not self._episodes or not isinstance(self._episodes[0], Episode):
            raise HandcastError("there is nothing to view; give an episode, a prediction or a data set")
        if not 0 <= port <= 64000:
            raise HandcastError(f"port is {port}; give 1024 to 64000, or 0 for any")
        self._model, self._frame = SharedModel(model), frame
        self._robot = (
            None if robot is None else RobotModel(robot if isinstance(robot, Retargeter) else Retargeter(robot))
        )
        # One for each open page.
        self.sessions: dict[int, Session] = {}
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
        for session in list(self.sessions.values()):
            session.close()
        with redirect_stdout(io.StringIO()):
            self._server.stop()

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
        self.sessions[client.client_id] = Session(client, self._episodes, self._model, self._frame, self._robot)
        if client.client_id not in self._server.get_clients():  # It left while its session was being made.
            self._forget(client)

    def _forget(self, client: viser.ClientHandle) -> None:
        if session := self.sessions.pop(client.client_id, None):
            session.close()
