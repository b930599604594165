"""Whether the tracker's confidence ranks its real errors, on degraded copies of EgoDex videos.

python benchmarks/confidence.py egodex/
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import spearmanr

import handcast
from handcast.geometry import invert, resize_intrinsics, transform_points
from handcast.media.footage import Footage
from handcast.media.images import fit_within, resize
from handcast.media.video import ArrayVideo
from handcast.tracking.tracker import track_footage


def dark(picture, rng):
    return (0.12 * picture + rng.normal(0, 3, picture.shape)).clip(0, 255).astype(np.uint8)


def blurred(picture, rng):
    return cv2.blur(picture, (picture.shape[1] // 40, 3))


def grey_and_coarse(picture, rng):
    grey = cv2.cvtColor(resize(picture, fit_within(picture.shape[:2], 200)), cv2.COLOR_RGB2GRAY)
    return resize(np.dstack([grey] * 3), picture.shape[:2])


def barred(picture, rng):
    """As behind the wires of a rack."""
    width = picture.shape[1]
    return np.where((np.arange(width) % (width // 8) < width // 32)[:, None], np.uint8(90), picture)


DEGRADATIONS = dark, blurred, grey_and_coarse, barred


def degraded(episode, degrade):
    size, rng = fit_within(episode.size, 640), np.random.default_rng(0)
    video = ArrayVideo(np.stack([degrade(picture, rng) for picture in episode.video.frames(size)]))
    return Footage(video, resize_intrinsics(episode.intrinsics, episode.size, size), np.arange(len(video)) / 30)


def errors(true, tracked):
    """For every tracked hand, false and wrong-sided ones too: its confidence, and its centred and absolute error."""
    got, wanted = (transform_points(invert(e.T_world_camera)[:, None], e.joints) for e in (tracked, true))
    error = (got - wanted)[scored := tracked.valid & true.valid]
    distances = (np.linalg.norm(e, axis=-1).mean(-1) for e in (error - error.mean(1, keepdims=True), error))
    return np.stack([tracked.confidence[scored], *distances], -1)


def summary(rows):
    if len(rows) < 5:
        return f"{len(rows)} hands"
    rows, fifth = rows[np.argsort(rows[:, 0], kind="stable")], len(rows) // 5
    parts = [
        f"{name} {1000 * own[:fifth].mean():.0f} against {1000 * own[fifth:].mean():.0f} mm "
        f"({own[:fifth].mean() / own[fifth:].mean():.2f}×, rank correlation {spearmanr(rows[:, 0], own)[0]:.2f})"
        for name, own in zip(("centred", "absolute"), rows[:, 1:].T, strict=True)
    ]
    return (
        f"{len(rows)} hands of mean confidence {rows[:, 0].mean():.2f}; the least confident fifth: {', '.join(parts)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("egodex", type=Path, help="a folder of EgoDex episodes with their videos")
    truths = [handcast.read(video.with_suffix(".hdf5")) for video in sorted(parser.parse_args().egodex.rglob("*.mp4"))]
    rows = []
    for degrade in DEGRADATIONS:
        rows.append(np.concatenate([errors(true, track_footage(degraded(true, degrade))) for true in truths]))
        print(f"{degrade.__name__}: {summary(rows[-1])}", flush=True)
    print(f"all: {summary(np.concatenate(rows))}")
