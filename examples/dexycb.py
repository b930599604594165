"""Turn arrays into a data set, with DexYCB's takes as the example.

    python examples/dexycb.py train.npz data/dexycb-train

The file holds `joints` (frames×21×3, metres, in a fixed camera's frame), cut into takes by `offsets`, and for
each take its `name`, `side`, `object`, `grasp_frame` and `grasp_point`.

DexYCB is by Chao et al., NVIDIA, under CC BY-NC 4.0.
"""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

import handcast


def episodes(path: Path) -> Iterator[handcast.Episode]:
    takes = dict(np.load(path))
    # The objects stand on a table, so the plane through the grasps gives the direction of up.
    grasps = takes["grasp_point"]
    normal = np.linalg.svd(grasps - grasps.mean(0), full_matrices=False).Vh[-1]
    up = normal if normal @ grasps.mean(0) < 0 else -normal

    for take, (start, stop) in enumerate(pairwise(takes["offsets"])):
        # An episode has room for both hands, left then right. `valid` says which are known.
        side = ["left", "right"].index(takes["side"][take])
        joints = np.zeros((stop - start, 2, 21, 3))
        valid = np.zeros((stop - start, 2), bool)
        joints[:, side], valid[:, side] = takes["joints"][start:stop], True

        name = takes["name"][take]
        thing = takes["object"][take].split("_", 1)[1].replace("_", " ")
        yield handcast.Episode(
            joints=joints,
            valid=valid,
            text=f"pick up the {thing}",
            name=name,
            up=up,
            point=grasps[take],
            point_frame=takes["grasp_frame"][take],
            labels={"split": path.stem, "action": "pick up", "object": thing, "subject": name.split("/")[0]},
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Turn DexYCB's takes into a handcast data set.")
    parser.add_argument("takes", type=Path, help="train.npz or val.npz")
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    try:
        print(handcast.Dataset.write(arguments.out, episodes(arguments.takes)))
    except (handcast.HandcastError, OSError) as error:
        raise SystemExit(f"error: {error}") from error
