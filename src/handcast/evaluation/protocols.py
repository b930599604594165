"""A protocol says which windows are scored, and what a model may see of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.media.images import Picture
from handcast.media.video import ArrayVideo, Video

FPS = 30.0


@dataclass(frozen=True)
class Window:
    past: Episode
    future: Episode
    point: np.ndarray | None
    goal: Picture | None
    # Past and future together, with the sentence that the model may see.
    whole: Episode

    @cached_property
    def last_picture(self) -> Video:
        assert self.past.video is not None
        return ArrayVideo(self.past.video[-1][None])


@dataclass(frozen=True)
class Protocol:
    """Lengths are in frames at 30 fps. Without a stride, each episode gives one window, at its start."""

    name: str
    observed: int
    horizon: int
    stride: int | None
    inputs: tuple[str, ...]
    # Whether a world model's video is scored.
    makes_video: bool = False

    @property
    def needs_video(self) -> bool:
        return self.makes_video or "video" in self.inputs

    def windows(self, episodes: Iterable[Episode]) -> Iterator[Window]:
        """Every window that fits its episode and has a hand in its future."""
        for episode in episodes:
            if self.needs_video and episode.video is None:
                continue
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
        whole = replace(episode.around(now, range(1 - self.observed, self.horizon + 1), FPS), text=past.text, spans=())
        return Window(past, future, episode.point_after(now) if "point" in self.inputs else None, goal, whole)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("history", 13, 30, 4, ("hands",)),
        Protocol("context", 13, 30, 4, ("hands", "image", "text")),
        Protocol("photo", 1, 30, None, ("hands", "image", "text")),
        Protocol("forecasting", 1, 30, None, ("hands", "image", "text", "point")),
        Protocol("interpolation", 1, 30, None, ("hands", "image", "text", "point", "goal")),
        Protocol("film", 1, 48, 48, ("hands", "image", "text", "motion"), makes_video=True),
        Protocol("joint", 13, 36, 36, ("hands", "image", "text"), makes_video=True),
        Protocol("recover", 13, 36, 36, ("hands", "image", "text", "video")),
    )
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise HandcastError(f"there is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
