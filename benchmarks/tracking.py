"""Measure the tracker: its errors against EgoDex's measured hands, and its coverage on other clips.

python benchmarks/tracking.py --egodex egodex/ --tracked data/hot3d-val data/kitchens-val --sheets sheets/

A data set's first frames are also tracked as photos. The sheets show those, and 300 hands drawn at random from the data
sets, to count false hands and wrong sides on.
"""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

import handcast
from handcast.evaluation.metrics import jerk
from handcast.geometry import invert, project, transform_points
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import BONE_STARTS, LIMITS, SIDES
from handcast.media.footage import Footage
from handcast.media.images import resize
from handcast.media.overlay import HAND_COLOURS
from handcast.tracking import guided
from handcast.tracking.association import separation
from handcast.tracking.choice import detector_for
from handcast.tracking.crops import MIDDLE, around
from handcast.tracking.depth import solve_depths
from handcast.tracking.tracker import track_footage


def in_camera(episode: handcast.Episode, joints: np.ndarray) -> np.ndarray:
    return transform_points(invert(episode.T_world_camera)[:, None], joints)


def matches(true: handcast.Episode, tracked: handcast.Episode, causal: bool) -> Iterator[list[float]]:
    """For each true hand with most of its joints in view: found, right side, centred and absolute error, and
    that of the distance from the thumb's tip to the index finger's."""
    tracked = tracked.as_observed() if causal else tracked
    for truths, known, guesses, found in zip(
        in_camera(true, true.joints), true.valid, in_camera(tracked, tracked.joints), tracked.valid, strict=True
    ):
        pixels = project(true.intrinsics, truths)
        inside = (truths[..., 2] > 0) & ((pixels >= 0) & (pixels < true.size[::-1])).all(-1)
        sides, offered = np.flatnonzero(known & (inside.mean(-1) > 0.5)), np.flatnonzero(found)
        costs = np.array([[separation(guesses[g], truths[s]) for g in offered] for s in sides])
        costs = costs.reshape(len(sides), len(offered))
        pairs = dict(zip(*linear_sum_assignment(costs**2), strict=True))
        for row, side in enumerate(sides):
            if row not in pairs or costs[row, pairs[row]] > 1:
                yield [0, *[np.nan] * 4]
                continue
            error = guesses[offered[pairs[row]]] - truths[side]
            centred, absolute = (np.linalg.norm(e, axis=-1).mean() for e in (error - error.mean(0), error))
            got, wanted = (np.linalg.norm(hand[4] - hand[8]) for hand in (guesses[offered[pairs[row]]], truths[side]))
            yield [1, offered[pairs[row]] == side, centred, absolute, abs(got - wanted)]


def accuracy(pairs: list[tuple[handcast.Episode, handcast.Episode]], causal: bool = False) -> str:
    rows = np.array([row for true, tracked in pairs for row in matches(true, tracked, causal)])
    found, side = 100 * np.nanmean(rows[:, :2], 0)
    centred, absolute, opening = 1000 * np.nanmedian(rows[:, 2:], 0)
    return (
        f"{len(rows)} hands in view, {found:.1f}% found, {side:.1f}% on the right side; "
        f"median error {centred:.1f} mm centred, {absolute:.1f} mm absolute, {opening:.1f} mm from thumb to index"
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


def named_hands(episodes: Iterable[handcast.Episode]) -> str:
    """A hand that is out of view counts as missed."""
    rows = [
        e.valid[:, side] for e in episodes for side, name in enumerate(SIDES) if re.search(rf"\b{name} hand", e.text)
    ]
    share = np.concatenate(rows or [[np.nan]]).mean()
    return f"the {len(rows)} hands that captions name are tracked in {share:.1%} of frames"


def past_limits(episodes: Iterable[handcast.Episode]) -> str:
    hand, past = hand_model(), []
    for episode in episodes:
        pose = hand.fit(torch.tensor(episode.joints), torch.tensor(episode.valid)).pose
        angles = np.degrees(hand.angles(pose.fingers).numpy())[episode.valid]
        past += ((angles < LIMITS[..., 0]) | (angles > LIMITS[..., 1])).any((1, 2)).tolist()
    return f"{np.mean(past):.2%} of {len(past)} hands have a joint past a human limit"


def with_bones(picture: np.ndarray, K: np.ndarray, hands: dict[int, np.ndarray]) -> np.ndarray:
    picture = (255 * (picture / 255) ** 0.7).astype(np.uint8)
    for side, joints in hands.items():
        pixels = project(K, joints).round().astype(np.int32)
        bones = np.stack([pixels[BONE_STARTS], pixels[1:]], 1)
        cv2.polylines(picture, bones, False, (255 * HAND_COLOURS[side] ** 3).tolist(), 1, cv2.LINE_AA)
    return picture


def close_ups(episodes: list[handcast.Episode], count: int) -> Iterator[np.ndarray]:
    hands = [(episode, *where) for episode in episodes for where in np.argwhere(episode.valid).tolist()]
    for number in np.random.default_rng(0).choice(len(hands), count, replace=False):
        episode, frame, side = hands[number]
        crop = around(MIDDLE @ (joints := in_camera(episode, episode.joints)[frame, side]), 0.19)
        picture = crop.pixels(episode.video[frame], episode.intrinsics, 160)
        yield with_bones(picture, crop.intrinsics(160), {side: joints @ crop.R_camera_crop})


def write_sheets(stem: Path, tiles: list[np.ndarray], rows: int, columns: int) -> None:
    stem.parent.mkdir(exist_ok=True)
    tiles = np.array(tiles + [0 * tiles[0]] * (-len(tiles) % (rows * columns)))
    for number, sheet in enumerate(tiles.reshape(-1, rows, columns, *tiles.shape[1:])):
        Image.fromarray(np.hstack(np.hstack(sheet))).save(f"{stem}-{number}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--egodex", type=Path, help="a folder of EgoDex episodes with their videos")
    parser.add_argument("--tracked", type=Path, nargs="*", default=[], help="data sets from `handcast track`")
    parser.add_argument("--tracker", default="guided", help="as for `handcast track`")
    parser.add_argument("--sheets", type=Path)
    parser.add_argument("--without-depths", action="store_true", help="a knock-out: the bones' lengths alone give them")
    arguments = parser.parse_args()
    if arguments.without_depths:
        guided.in_metres = lambda network, sides, landmarks: (solve_depths(landmarks), np.ones(len(sides)))
    detector = detector_for(arguments.tracker)
    if arguments.egodex:
        truths = [handcast.read(video.with_suffix(".hdf5")) for video in sorted(arguments.egodex.rglob("*.mp4"))]
        both = [(t, handcast.track(t.video.path, intrinsics=t.intrinsics, detector=detector)) for t in truths]
        print("every other video:", accuracy(both[::2]), "\nthe rest:", accuracy(both[1::2]))
        print("smoothed:", accuracy(both), "\ncausal:  ", accuracy(both, causal=True), f"\n{rotation_error(both)}")
    for path in arguments.tracked:
        episodes = list(handcast.Dataset(path))
        photos = [track_footage(Footage(e.video[:1], e.intrinsics, np.zeros(1)), None, detector) for e in episodes]
        found = f"as photos, {np.mean([photo.valid.any() for photo in photos]):.1%} of first frames have a hand"
        print(f"{path.name}:", coverage(episodes), named_hands(episodes), past_limits(episodes), found, sep="\n  ")
        if arguments.sheets:
            seen = ({side: p.joints[0, side] for side in np.flatnonzero(p.valid[0])} for p in photos)
            tiles = (with_bones(p.video[0], p.intrinsics, hands) for p, hands in zip(photos, seen, strict=True))
            write_sheets(arguments.sheets / path.name, [resize(tile, (260, 260)) for tile in tiles], 5, 7)
    if arguments.sheets:
        each = 300 // len(arguments.tracked)
        tiles = [tile for path in arguments.tracked for tile in close_ups(list(handcast.Dataset(path)), each)]
        write_sheets(arguments.sheets / "hands", tiles, 6, 10)
