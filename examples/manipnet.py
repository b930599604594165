"""Turn takes of two measured hands that came without a camera into a data set, with ManipNet's as the example.

    python examples/manipnet.py manipnet/train data/manipnet-train

Each .npy file of the folder holds frames×2×21×3 joints, in metres with y up, at 30 frames a second.

ManipNet is by Zhang et al., under CC BY-NC.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import handcast


def episodes(folder: Path) -> Iterator[handcast.Episode]:
    for path in sorted(folder.glob("*.npy")):
        # Models work in a camera's frame, so a head is placed behind and above the hands.
        yield handcast.Episode(np.load(path), name=path.stem, labels={"recording": path.stem}).with_head([0, 1, 0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Turn ManipNet's takes into a handcast data set.")
    parser.add_argument("takes", type=Path, help="a folder of .npy files")
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    try:
        print(handcast.Dataset.write(arguments.out, episodes(arguments.takes)))
    except (handcast.HandcastError, OSError) as error:
        raise SystemExit(f"error: {error}") from error
