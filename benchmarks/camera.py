"""Measure the tracker's camera: its travel over one second, as a share of the error of assuming none, and its up.

python benchmarks/camera.py --egodex egodex/ --hdepic hdepic/val

Beside hdepic/val lies hdepic/val-geometry, with an .npz of each clip's name: `position` for each picture, in the first
camera's frame, and the `focal` length that was solved with it.
"""

import argparse
from pathlib import Path

import numpy as np

import handcast
from handcast.geometry import invert, unit

_HDEPIC_FOV, _HDEPIC_FPS = 80, 15


def travel_errors(true: np.ndarray, tracked: handcast.Episode, fps: int) -> np.ndarray:
    """For each second: the metres travelled, and the smoothed and causal estimates' errors. Lost stretches count."""
    paths = [
        cameras[:: round(tracked.fps / fps), :3, 3]
        for cameras in (tracked.T_world_camera, tracked.causal_T_world_camera)
    ]
    frames = min(len(true), len(paths[0]))
    wanted, *found = (path[fps:frames] - path[: max(0, frames - fps)] for path in (true, *paths))
    return np.linalg.norm([wanted, *(travel - wanted for travel in found)], axis=-1).T


def travel_report(clips: list[np.ndarray]) -> str:
    clips = [clip for clip in clips if len(clip)]
    travel, *errors = 1000 * np.concatenate(clips).mean(0)
    shares = np.array([clip[:, 1:].mean(0) / clip[:, 0].mean() for clip in clips])
    lines = (
        f"  {name}: {error:.1f} mm off, a share of {error / travel:.2f}; by clip, a median of {np.median(own):.2f} "
        f"and {(own > 1).sum()} over 1, the worst {own.max():.2f}"
        for name, error, own in zip(("smoothed", "causal"), errors, shares.T, strict=True)
    )
    return "\n".join([f"{len(clips)} clips, travelling {travel:.1f} mm in a second", *lines])


def lost_report(episodes: list[handcast.Episode]) -> str:
    lost = np.concatenate([episode.camera_lost for episode in episodes])
    return f"  lost in {lost.mean():.2%} of frames, in {sum(e.camera_lost.any() for e in episodes)} clips"


def hdepic(folder: Path) -> None:
    videos = sorted(folder.glob("*.mp4"))
    truths = [np.load(folder.with_name(f"{folder.name}-geometry") / f"{video.stem}.npz") for video in videos]
    episodes = [handcast.track(video, fov=_HDEPIC_FOV) for video in videos]
    clips = [travel_errors(true["position"], e, _HDEPIC_FPS) for true, e in zip(truths, episodes, strict=True)]
    print("HD-EPIC, against model-labelled geometry:", travel_report(clips), f"\n{lost_report(episodes)}")
    # A reference whose focal length is far from the lens's has failed, and may travel metres in a second.
    sound = [abs(np.log(true["focal"] / e.intrinsics[0, 0])) < 0.2 for true, e in zip(truths, episodes, strict=True)]
    if not all(sound):
        print("Without failed references:", travel_report([c for c, kept in zip(clips, sound, strict=True) if kept]))


def egodex(folder: Path) -> None:
    truths = [handcast.read(video.with_suffix(".hdf5")) for video in sorted(folder.rglob("*.mp4"))]
    truths = [true.transformed(invert(true.T_world_camera[0])) for true in truths]
    episodes = [handcast.track(true.video.path, intrinsics=true.intrinsics) for true in truths]
    pairs = list(zip(truths, episodes, strict=True))
    clips = [travel_errors(true.T_world_camera[:, :3, 3], episode, 30) for true, episode in pairs]
    print("EgoDex, against measured poses:", travel_report(clips), f"\n{lost_report(episodes)}")
    tilts = np.degrees(np.arccos([np.array([e.up, [0, -1, 0]]) @ unit(true.up) for true, e in pairs]))
    for name, own in zip(("the estimate", "the first camera's"), tilts.T, strict=True):
        print(f"  up, in {len(own)} clips: {name} is off by {own.mean():.1f}° on average, and {own.max():.1f}° at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--egodex", type=Path, help="a folder of EgoDex episodes with their videos")
    parser.add_argument("--hdepic", type=Path, help="a folder of HD-EPIC clips")
    arguments = parser.parse_args()
    if arguments.egodex:
        egodex(arguments.egodex)
    if arguments.hdepic:
        hdepic(arguments.hdepic)
