"""From a seed to episodes."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from handcast.data import Dataset, Episode
from handcast.data.writing import new_dataset, store_video
from handcast.errors import HandcastError
from handcast.files import PathLike
from handcast.geometry import intrinsics_from_fov, invert, project, transform_points
from handcast.geometry.cameras import Size
from handcast.hands.skeleton import SIDES
from handcast.media.video import ArrayVideo
from handcast.parallel import in_parallel, torch_threads
from handcast.progress import with_progress
from handcast.simulation.actions import ACTIONS, Action, Cast, Performed
from handcast.simulation.filming import Film, head_path
from handcast.simulation.grasps import UP, Unworkable
from handcast.simulation.room import ROOMS, room
from handcast.simulation.scenes import choose_things, instruction, lay_out
from handcast.simulation.take import Take, finish
from handcast.simulation.timeline import FPS, Timeline

SIZE = (128, 224)
# The fewest frames in an episode: enough for 13 observed and 36 predicted.
_SHORTEST = 49
_OBJECT_POINTS = 256


@dataclass(frozen=True)
class Simulator:
    """Episode i depends on the seed, the actions and i alone. The size changes only its pictures."""

    seed: int = 0
    size: Size = SIZE
    # Episodes take these in turn.
    actions: Sequence[str] = tuple(ACTIONS)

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
        cameras, number = head_path(take, line, rng), int(rng.integers(ROOMS))
        film = Film(take, line.streams, room(number), cameras, rng)
        K = intrinsics_from_fov(_field_of_view(take, cameras[0], rng), self.size)
        touching = take.skin[performed.contact, cast.side][take.contacts[performed.contact, cast.side]]
        return Episode(
            take.joints,
            np.tile(take.present, (len(cameras), 1)),
            cameras,
            K,
            text=instruction(ACTIONS[name], cast, line.things, rng),
            fps=FPS,
            name=f"simulated-{self.seed}-{index}",
            source="simulated",
            video=ArrayVideo(np.stack([film.picture(t, K, self.size) for t in range(len(cameras))]), is_whole=True),
            up=UP,
            contacts=take.contacts,
            point=touching.mean(0),
            point_frame=performed.contact,
            object_points=performed.body.surface_points(_OBJECT_POINTS, rng),
            T_world_object=take.bodies[performed.body],
            image_without_hands=film.picture(0, K, self.size, hands=False),
            labels={
                "task": f"{name} {cast.target.kind}",
                "object": cast.target.kind,
                "action": name,
                "scene": f"room-{number}",
                "hand": SIDES[cast.side],
            },
        )


def simulate(
    episodes: int | None = None,
    seed: int = 0,
    *,
    size: Size = SIZE,
    actions: Sequence[str] = tuple(ACTIONS),
    workers: int | None = 1,
) -> Iterator[Episode]:
    """A stream of episodes with their frames in memory; it has no end unless `episodes` says.

    `size` is the pictures' height and width. `workers=None` uses one process a core.
    """
    return in_parallel(Simulator(seed, size, actions).episode, _indices(episodes), workers)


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
    while True:
        things = choose_things(action, rng)
        for _ in range(6):
            try:
                poses = lay_out(things, rng)
                # The nearer hand is the likelier one.
                side = int(poses[things[0]][0, 3] + rng.normal(0, 0.12) > 0)
                line, cast = Timeline(poses, rng), Cast(side, things[0], things[1], int(rng.integers(1, 13)))
                performed = action.perform(line, cast)
                take = finish(line, max(performed.end + int(rng.integers(3, 10)), _SHORTEST), rng)
            except Unworkable:
                continue
            return line, cast, performed, take


def _field_of_view(take: Take, camera: ndarray, rng: Generator) -> float:
    """A random one that shows every object in the first picture, at the default shape."""
    centres = np.stack([poses[0, :3, 3] + body.height / 2 * UP for body, poses in take.bodies.items()])
    reach = np.abs(project(np.eye(3), transform_points(invert(camera), centres))) * [1, SIZE[1] / SIZE[0]]
    return max(rng.uniform(70, 105), 2 * np.degrees(np.arctan(reach.max() + 0.12)))


def _stored(simulator: Simulator, folder: Path, index: int) -> Episode:
    return store_video(simulator.episode(index), folder / f"{index:06d}.mp4")


def _indices(episodes: int | None) -> Iterator[int]:
    if episodes is not None and episodes < 1:
        raise HandcastError(f"episodes is {episodes}; give 1 or more")
    return count() if episodes is None else iter(range(episodes))
