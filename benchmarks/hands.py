"""Measure the built-in hand's fit, and the rasteriser beside video decoding.

python benchmarks/hands.py --egodex egodex/ --dexycb data/dexycb-val
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

import handcast
from handcast.geometry import invert, resize_intrinsics, transform_points
from handcast.hands.registry import hand_model
from handcast.media.overlay import HAND_COLOURS
from handcast.media.raster import Mesh, render

HAND, SIZE = hand_model(), (480, 832)


def fit_error(episodes: list[handcast.Episode]) -> float:
    fitted = [HAND.joints(*HAND.fit(torch.tensor(e.joints), torch.tensor(e.valid))).numpy() for e in episodes]
    errors = [np.linalg.norm(joints - e.joints, axis=-1)[e.valid] for joints, e in zip(fitted, episodes, strict=True)]
    return 1000 * np.concatenate(errors).mean()


def drawing_and_decoding(episode: handcast.Episode) -> tuple[list[float], list[float]]:
    """Seconds for each frame."""
    local = transform_points(invert(episode.T_world_camera)[:, None], episode.joints)
    skins = HAND.vertices(*HAND.fit(torch.tensor(local), torch.tensor(episode.valid))).numpy()
    K, drawing, decoding = resize_intrinsics(episode.intrinsics, episode.size, SIZE), [], []
    pictures = iter(episode.video)
    for skin in skins:
        start = time.perf_counter()
        render(map(Mesh, skin, HAND.faces, HAND_COLOURS), K, SIZE)
        drawn = time.perf_counter()
        next(pictures)
        drawing.append(drawn - start)
        decoding.append(time.perf_counter() - drawn)
    return drawing, decoding


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--egodex", type=Path, required=True, help="a folder of EgoDex episodes with their videos")
    parser.add_argument("--dexycb", required=True, help="a data set from examples/dexycb.py")
    arguments = parser.parse_args()
    egodex = [handcast.read(path) for path in sorted(arguments.egodex.rglob("*.hdf5"))]
    dexycb = list(handcast.Dataset(arguments.dexycb))
    print(f"fit: {fit_error(egodex):.2f} mm on EgoDex, {fit_error(dexycb):.2f} mm on DexYCB")
    draw, decode = 1000 * np.median(np.hstack([drawing_and_decoding(e) for e in egodex if e.video]), 1)
    print(f"two hands at 480×832: {draw:.2f} ms; three 1080p frames decoded to RGB: {3 * decode:.2f} ms")
