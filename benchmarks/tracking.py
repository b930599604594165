"""Measure the tracker: its errors against EgoDex's measured hands, and its coverage and jerk on other clips.

python benchmarks/tracking.py --egodex egodex/ --tracked data/hot3d-val
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

import handcast
from handcast.evaluation.metrics import jerk
from handcast.geometry import invert, project, transform_points
from handcast.tracking.association import separation


def in_camera(episode: handcast.Episode, joints: np.ndarray) -> np.ndarray:
    return transform_points(invert(episode.T_world_camera)[:, None], joints)


def matches(true: handcast.Episode, tracked: handcast.Episode, causal: bool) -> Iterator[list[float]]:
    """For each true hand with most of its joints in view: found, right side, centred and absolute error."""
    joints, valid = tracked.observed if causal else (tracked.joints, tracked.valid)
    for truths, known, guesses, found in zip(
        in_camera(true, true.joints), true.valid, in_camera(tracked, joints), valid, strict=True
    ):
        pixels = project(true.intrinsics, truths)
        inside = (truths[..., 2] > 0) & ((pixels >= 0) & (pixels < true.size[::-1])).all(-1)
        sides, offered = np.flatnonzero(known & (inside.mean(-1) > 0.5)), np.flatnonzero(found)
        costs = np.array([[separation(guesses[g], truths[s]) for g in offered] for s in sides])
        costs = costs.reshape(len(sides), len(offered))
        pairs = dict(zip(*linear_sum_assignment(costs**2), strict=True))
        for row, side in enumerate(sides):
            if row not in pairs or costs[row, pairs[row]] > 1:
                yield [0, np.nan, np.nan, np.nan]
                continue
            error = guesses[offered[pairs[row]]] - truths[side]
            centred, absolute = (np.linalg.norm(e, axis=-1).mean() for e in (error - error.mean(0), error))
            yield [1, offered[pairs[row]] == side, centred, absolute]


def accuracy(pairs: list[tuple[handcast.Episode, handcast.Episode]], causal: bool = False) -> str:
    rows = np.array([row for true, tracked in pairs for row in matches(true, tracked, causal)])
    found, side = 100 * np.nanmean(rows[:, :2], 0)
    centred, absolute = 1000 * np.nanmedian(rows[:, 2:], 0)
    return (
        f"{len(rows)} hands in view, {found:.1f}% found, {side:.1f}% on the right side; "
        f"median error {centred:.1f} mm centred, {absolute:.1f} mm absolute"
    )


def rotation_error(pairs: list[tuple[handcast.Episode, handcast.Episode]], frames: int = 15) -> str:
    def turns(episode: handcast.Episode) -> Rotation:
        rotations = Rotation.from_matrix(episode.T_world_camera[:, :3, :3])
        return rotations[:-frames].inv() * rotations[frames:]

    angles = [((turns(true).inv() * turns(got)).magnitude(), turns(true).magnitude()) for true, got in pairs]
    error, turn = np.degrees(np.concatenate(angles, 1).mean(1))
    return f"over {frames} frames the camera turns {turn:.2f}° on average, and the estimate is off by {error:.2f}°"


def coverage(episodes: Iterable[handcast.Episode]) -> str:
    covered, causally, jerks = [], [], []
    for episode in episodes:
        first = episode[:30]
        hands = first.valid.mean(0) >= 0.8
        covered.append(hands.any())
        causally.append((first.observed[1].mean(0) >= 0.8).any())
        if hands.any():
            jerks.append([jerk(j, first.valid & hands) for j in (first.joints, in_camera(first, first.joints))])
    world, camera = 1000 * np.mean(jerks, 0)
    return (
        f"{100 * np.mean(covered):.1f}% of {len(covered)} clips have a hand through 80% of their first 30 frames "
        f"({100 * np.mean(causally):.1f}% causally); its jerk is {world:.1f} mm in the world's frame, "
        f"{camera:.1f} mm in the camera's"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--egodex", type=Path, help="a folder of EgoDex episodes with their videos")
    parser.add_argument("--tracked", type=Path, help="a data set from `handcast track`")
    arguments = parser.parse_args()
    if arguments.egodex:
        truths = [handcast.read(video.with_suffix(".hdf5")) for video in sorted(arguments.egodex.rglob("*.mp4"))]
        both = [(true, handcast.track(true.video.path, intrinsics=true.intrinsics)) for true in truths]
        print("smoothed:", accuracy(both), "\ncausal:  ", accuracy(both, causal=True), f"\n{rotation_error(both)}")
    if arguments.tracked:
        print(coverage(handcast.Dataset(arguments.tracked)))
