"""A protocol says which windows are scored, and what a model may see of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from handcast.data import Episode
from handcast.errors import HandcastError
from handcast.media.video import ArrayVideo, Video

FPS = 30.0


@dataclass(frozen=True)
class Window:
    past: Episode
    future: Episode
    point: np.ndarray | None
    goal: np.ndarray | None
    # Past and future together, with the sentence that the model may see.
    whole: Episode
    # The number of the episode that it is from.
    episode: int = 0
    goal_features: np.ndarray | None = None
    object_points: np.ndarray | None = None
    shows_hands: bool = True

    @cached_property
    def scored(self) -> np.ndarray:
        """The mask of the headline figures: the true hands that were observed. Nothing tells a baseline of the rest,
        which would flatter any model. Where the protocol shows no hands at all, every hand counts."""
        return self.future.valid & (self.past.observed[1].any(0) | (not self.shows_hands))

    @cached_property
    def unseen(self) -> np.ndarray:
        return self.future.valid & ~self.scored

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
    # The values of K, unless others are asked for.
    samples: tuple[int, ...] = (5,)
    # Whether the picture has its hands painted out.
    painted_out: bool = False

    @property
    def needs_video(self) -> bool:
        return self.makes_video or "video" in self.inputs

    def windows(self, episodes: Iterable[Episode]) -> Iterator[Window]:
        """Every window that fits its episode and has a hand in its future."""
        for number, episode in enumerate(episodes):
            if self.needs_video and episode.video is None:
                continue
            step = episode.fps / FPS
            first, last = (self.observed - 1) * step, len(episode) - 1 - self.horizon * step
            for now in np.arange(first, last + 1e-6, step * self.stride if self.stride else len(episode)):
                if not self._can_start(episode, now):
                    continue
                future = episode.around(now, range(1, self.horizon + 1), FPS)
                if future.valid.any():
                    yield self._window(episode, now, future, number)

    def _can_start(self, episode: Episode, now: float) -> bool:
        """Without the hands, only a point says where the motion is. Data with one point a clip gives one window."""
        if (
            self.painted_out
            and episode.image_features_without_hands is None
            and (now or episode.image_without_hands is None)
        ):
            return False
        if "object" in self.inputs and episode.object_points is None:
            return False
        if "hands" in self.inputs:
            return True
        return (
            (not now and episode.point is not None)
            if episode.contact_points is None
            else episode.contact_points[round(now)].any()
        )

    def _window(self, episode: Episode, now: float, future: Episode, number: int) -> Window:
        past = episode.around(now, range(1 - self.observed, 1), FPS)
        changes: dict[str, Any] = {"text": episode.text_at(round(now)) if "text" in self.inputs else "", "spans": ()}
        whole = replace(episode.around(now, range(1 - self.observed, self.horizon + 1), FPS), **changes)
        goal = future.video[-1] if "goal" in self.inputs and future.video is not None else None
        stored = future.image_features_without_hands if self.painted_out else future.image_features
        stored = stored[-1] if "goal" in self.inputs and stored is not None else None
        if self.painted_out:
            picture = past.image_without_hands
            changes |= {
                "video": None if picture is None else ArrayVideo(picture[None]),
                "image_features": past.image_features_without_hands,
            }
        if "image" not in self.inputs:
            changes |= dict.fromkeys(("video", "image_features", "image_features_without_hands", "image_without_hands"))
        if "text" not in self.inputs:
            changes["text_features"] = None
        if "hands" not in self.inputs:
            changes |= {"valid": np.zeros_like(past.valid), "causal_joints": None}
            changes["T_world_camera"] = past.observed_cameras
        point = episode.point_after(now) if "point" in self.inputs else None
        surface = past.object_at(-1) if "object" in self.inputs else None
        return Window(
            replace(past, **changes), future, point, goal, whole, number, stored, surface, "hands" in self.inputs
        )


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("history", 13, 30, 4, ("hands",)),
        Protocol("context", 13, 30, 4, ("hands", "image", "text")),
        Protocol("photo", 1, 30, None, ("hands", "image", "text")),
        Protocol("object", 1, 30, None, ("hands", "image", "text", "object")),
        Protocol("forecasting", 1, 30, None, ("hands", "image", "text", "point")),
        Protocol("interpolation", 1, 30, None, ("hands", "image", "text", "point", "goal")),
        Protocol("film", 1, 48, 48, ("hands", "image", "text", "motion"), makes_video=True),
        Protocol("joint", 13, 36, 36, ("hands", "image", "text"), makes_video=True),
        Protocol("recover", 13, 36, 36, ("hands", "image", "text", "video")),
        Protocol("egodex", 1, 60, 60, ("hands", "image", "text"), samples=(1, 5, 10)),
        Protocol("handworld", 13, 36, 36, ("hands", "image", "text"), makes_video=True, samples=(1, 5)),
        # The paper's 30 frames start with that of the picture.
        *(
            Protocol(
                f"coherenthand-{task}{hand}",
                1,
                29,
                1,
                ("image", "text", "point", *goal),
                samples=(1,),
                painted_out=bool(hand),
            )
            for task, goal in (("forecasting", ()), ("interpolation", ("goal",)))
            for hand in ("", "-no-hand")
        ),
    )
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise HandcastError(f"there is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
