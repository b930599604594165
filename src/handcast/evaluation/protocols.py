"""A protocol says which windows are scored, and what a model may see of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.media.images import Picture

FPS = 30.0


@dataclass(frozen=True)
class Window:
    past: Episode
    future: Episode
    point: np.ndarray | None
    goal: Picture | None


@dataclass(frozen=True)
class Protocol:
    """Lengths are in frames at 30 fps. Without a stride, each episode gives one window, at its start."""

    name: str
    observed: int
    horizon: int
    stride: int | None
    inputs: tuple[str, ...]

    def windows(self, episodes: Iterable[Episode]) -> Iterator[Window]:
        """Every window that fits its episode and has a hand in its future."""
        for episode in episodes:
            step = episode.fps / FPS
            first, last = (self.observed - 1) * step, len(episode) - 1 - self.horizon * step
            nows = np.arange(first, last + 1e-6, step * self.stride if self.stride else len(episode))
            for now in nows:
                future = episode.around(now, range(1, self.horizon + 1), FPS)
                if future.valid.any():
                    yield self._window(episode, now, future)

    def _window(self, episode: Episode, now: float, future: Episode) -> Window:
        past = episode.around(now, range(1 - self.observed, 1), FPS)
        past = replace(
            past,
            text=episode.text_at(round(now)) if "text" in self.inputs else "",
            spans=(),
            video=past.video if "image" in self.inputs else None,
        )
        goal = future.video[-1] if "goal" in self.inputs and future.video is not None else None
        return Window(past, future, episode.point_after(now) if "point" in self.inputs else None, goal)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("history", 13, 30, 4, ("hands",)),
        Protocol("context", 13, 30, 4, ("hands", "image", "text")),
        Protocol("photo", 1, 30, None, ("hands", "image", "text")),
        Protocol("forecasting", 1, 30, None, ("hands", "image", "text", "point")),
        Protocol("interpolation", 1, 30, None, ("hands", "image", "text", "point", "goal")),
    )
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise HandcastError(f"there is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
