"""Measure the simulator: its speed, how deep hands sink into things, and its motion beside DexYCB's.

python benchmarks/simulation.py --dexycb data/dexycb-train
"""

import argparse
import time
from collections.abc import Iterable

import numpy as np
import torch

import handcast
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import SIDES
from handcast.simulation.actions import ACTIONS
from handcast.simulation.episodes import stage


def motion(episodes: Iterable[handcast.Episode]) -> dict[str, np.ndarray]:
    """One value a take, for the leading hand, or else the one that is nearest the contact point."""
    speeds, apertures, widest, travels, reach_speeds = [], [], [], [], []
    for episode in episodes:
        at = min(episode.point_frame, len(episode) - 1)
        distances = np.linalg.norm(episode.joints[at, :, 4::4].mean(1) - episode.point, axis=-1)
        nearest = np.where(episode.valid[at], distances, np.inf).argmin()
        joints = episode.joints[:, SIDES.index(episode.labels["hand"]) if episode.source == "simulated" else nearest]
        speeds.append(np.linalg.norm(np.diff(joints[:, 0], axis=0), axis=-1).max() * episode.fps)
        if (
            episode.labels["action"] not in ("push", "press", "close drawer")
            and episode.labels.get("start") != "holding"
        ):
            aperture = 1000 * np.linalg.norm(joints[:, 4] - joints[:, 8], axis=-1)
            apertures.append(aperture[at])
            widest.append(aperture[: at + 1].max())
            travels.append(np.linalg.norm(joints[at, 0] - joints[0, 0]))
            reach_speeds.append(
                np.linalg.norm(np.diff(joints[: at + 1, 0], axis=0), axis=-1).max(initial=0) * episode.fps
            )
    fitted = np.polyval(np.polyfit(travels, reach_speeds, 1), [0.25, 0.4, 0.55])
    return {
        "peak wrist speed, m/s": speeds,
        "of 25, 40 and 55 cm reaches": fitted,
        "aperture at the grasp, mm": apertures,
        "widest before it, mm": widest,
    }


def penetration(count: int) -> np.ndarray:
    """The deepest vertex in each frame, in millimetres, of the hands that are fitted to the joints."""
    hand, depths = hand_model(), []
    for index in range(count):
        line, *_, take = stage(list(ACTIONS.values())[index % len(ACTIONS)], np.random.default_rng([1, index]))
        joints = torch.tensor(take.joints, dtype=torch.float32)
        skin = hand.vertices(*hand.fit(joints, torch.ones(len(joints), 2, dtype=bool))).numpy()[:, take.present]
        gaps = [
            line.seat.table_gap(skin),
            *(body.distance(poses[:, None], skin) for body, poses in take.bodies.items()),
        ]
        depths.append(-1000 * np.min(gaps, (0, 2, 3)))
    return np.concatenate(depths)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dexycb", help="a data set from examples/dexycb.py")
    parser.add_argument("--episodes", type=int, default=180)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    start = time.perf_counter()
    episodes = list(handcast.simulate(arguments.episodes, seed=1, workers=arguments.workers))
    seconds = sum(len(episode) / episode.fps for episode in episodes)
    print(f"{seconds / (time.perf_counter() - start):.1f} times real time, start-up included")
    depths = penetration(arguments.episodes)
    print(f"penetration: {np.percentile(depths, 99):.1f} mm at the 99th percentile, {depths.max():.1f} mm at most")
    sources = {"simulated": episodes} | ({"DexYCB": handcast.Dataset(arguments.dexycb)} if arguments.dexycb else {})
    for source, takes in sources.items():
        for name, values in motion(takes).items():
            low, median, high = np.percentile(values, [0, 50, 100])
            print(f"{source:<10}{name:<28}{low:.3g} to {high:.3g}, median {median:.3g}")
