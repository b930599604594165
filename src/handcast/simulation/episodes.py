"""From a seed to episodes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from numpy.random import Generator

from handcast.data import Dataset, Episode
from handcast.data.writing import new_dataset, store_video
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import intrinsics_from_fov
from handcast.geometry.cameras import Size
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.media.video import ArrayVideo
from handcast.parallel import in_parallel, torch_threads
from handcast.progress import with_progress
from handcast.simulation.actions import ACTIONS, Action
from handcast.simulation.cast import Cast, Performed
from handcast.simulation.filming import Film, head_path
from handcast.simulation.grasps import UP, Unworkable
from handcast.simulation.room import ROOMS, room
from handcast.simulation.scenes import choose_things, instruction, lay_out
from handcast.simulation.seat import Seat
from handcast.simulation.take import Take, finish
from handcast.simulation.timeline import FPS, Timeline

SIZE = (128, 224)
# The fewest frames in an episode: enough for 13 observed and 36 predicted.
_SHORTEST = 49
# The frame by which every action has ended.
LONGEST = 165
_OBJECT_POINTS = 256


@dataclass(frozen=True)
class Simulator:
    """Episode i depends on the seed, the actions and i alone. The size changes only its pictures."""

    seed: int = 0
    size: Size = SIZE
    # Episodes take these in turn.
    actions: Sequence[str] = tuple(ACTIONS)
    # Without it the motion is the same, and half of the sentences name other things.
    video: bool = True

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise HandcastError(f"seed is {self.seed}; give 0 or more")
        if len(self.size) != 2 or not all(16 <= side <= 2048 for side in self.size):
            raise HandcastError(f"size is {self.size}; give a height and a width from 16 to 2048")
        if not self.actions or not set(self.actions) <= set(ACTIONS):
            raise HandcastError(f"actions is {list(self.actions)}; choose from {', '.join(ACTIONS)}")

    def episode(self, index: int) -> Episode:
        if index < 0:
            raise HandcastError(f"there is no scene {index}; give 0 or more")
        rng, name = np.random.default_rng([self.seed, index]), self.actions[index % len(self.actions)]
        # Sums can round differently on more threads, and a worker process has one.
        with torch_threads(1):
            line, cast, performed, take = stage(ACTIONS[name], rng)
        # Pictures and words draw from streams of their own, so that nothing else depends on them.
        looks, words = rng.spawn(2)
        (cameras, fov), number = head_path(take, line, SIZE[1] / SIZE[0], rng), int(rng.integers(ROOMS))
        K, video, empty = intrinsics_from_fov(fov, self.size), None, None
        if self.video:
            film = Film(take, line, room(number), cameras, looks)
            video = ArrayVideo(np.stack([film.picture(t, K, self.size) for t in range(len(cameras))]), is_whole=True)
            empty = film.picture(0, K, self.size, hands=False)
        touching = take.skin[performed.contact, cast.side][take.contacts[performed.contact, cast.side]]
        destination = performed.destination
        if isinstance(destination, int):
            destination = take.joints[destination, cast.side, FINGERTIPS].mean(0)
        return Episode(
            take.joints,
            np.tile(take.present, (len(cameras), 1)),
            cameras,
            K,
            text=instruction(ACTIONS[name], cast, line.things, words, any_nouns=not self.video),
            fps=FPS,
            name=f"simulated-{self.seed}-{index}",
            source="simulated",
            video=video,
            up=UP,
            contacts=take.contacts,
            point=touching.mean(0) if performed.spot is None else performed.spot,
            point_frame=performed.contact,
            destination=destination,
            end_frame=performed.end,
            object_points=performed.body.surface_points(_OBJECT_POINTS, rng),
            T_world_object=take.bodies[performed.body],
            image_without_hands=empty,
            labels={
                "task": f"{name} {cast.target.kind}",
                "object": cast.target.kind,
                "action": name,
                "scene": f"room-{number}",
                "hand": SIDES[cast.side],
                "start": "holding" if cast.held else "empty",
            },
        )


def simulate(
    episodes: int | None = None,
    seed: int = 0,
    *,
    size: Size = SIZE,
    actions: Sequence[str] = tuple(ACTIONS),
    video: bool = True,
    workers: int | None = 1,
) -> Iterator[Episode]:
    """A stream of episodes with their frames in memory; it has no end unless `episodes` says.

    `size` is the pictures' height and width. `video=False` gives the same motion with no pictures, much sooner.
    `workers=None` uses one process a core.
    """
    return in_parallel(Simulator(seed, size, actions, video).episode, _indices(episodes), workers)


def write_simulated(path: PathLike, simulator: Simulator, episodes: int, workers: int | None = None) -> Dataset:
    """Write a data set, whole or not at all. The workers encode the videos."""
    with new_dataset(path) as writer:
        stream = in_parallel(partial(_stored, simulator, writer.path / "videos"), _indices(episodes), workers)
        with closing(stream):
            for episode in with_progress(stream, "simulating", episodes):
                writer.add(episode)
    return Dataset(path)


def stage(action: Action, rng: Generator) -> tuple[Timeline, Cast, Performed, Take]:
    """Draw scenes until the action works in one. The things outlast many layouts, so few kinds are favoured."""
    held = bool(rng.random() < action.held)
    wording = str(rng.choice(action.wordings.fitting(held)))
    while True:
        things = choose_things(action, rng)
        for _ in range(8):
            try:
                seat = Seat(rng)
                poses, side = lay_out(things, seat, rng)
                line = Timeline(poses, seat, rng)
                cast = Cast(side, things[0], things[1], int(rng.integers(0, 5)), held, wording)
                performed = action.perform(line, cast)
                if performed.end > LONGEST:
                    raise Unworkable
                take = finish(line, max(performed.end + int(rng.integers(3, 10)), _SHORTEST), rng)
            except Unworkable:
                continue
            if take.contacts[performed.contact, side].any():
                return line, cast, performed, take


def restage(episode: Episode) -> tuple[Timeline, Cast, Performed, Take]:
    """The scene behind a simulated episode, from the seed and the index in its name."""
    name, action = re.fullmatch(r"simulated-(\d+)-(\d+)", episode.name), ACTIONS.get(episode.labels.get("action", ""))
    if name and action:
        with torch_threads(1):
            *_, take = staged = stage(action, np.random.default_rng([int(number) for number in name.groups()]))
        if np.allclose(take.joints[0, take.present], episode.joints[0, take.present], atol=1e-3):
            return staged
    raise HandcastError(
        f"{episode.name!r} does not start as a scene of this simulator does; make it again with `handcast simulate`"
    )


def _stored(simulator: Simulator, folder: Path, index: int) -> Episode:
    return store_video(simulator.episode(index), folder / f"{index:06d}.mp4")


def _indices(episodes: int | None) -> Iterator[int]:
    if episodes is not None and episodes < 1:
        raise HandcastError(f"episodes is {episodes}; give 1 or more")
    return count() if episodes is None else iter(range(episodes))
