"""Measure the focal length that is estimated from a camera's turning, against each data set's own.

python benchmarks/lenses.py --egodex egodex/ --hdepic hdepic/val --hot3d hot3d/val --hot3d-long hot3d-long/val
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import handcast
from handcast.geometry.cameras import guess_intrinsics
from handcast.media.footage import open_footage
from handcast.media.video import Box

HOT3D_FOCAL = 208.0
# Outside it the long clips have a caption and a bar.
HOT3D_LONG_CROP = (0, 16, 480, 464)


def egodex_focal(video: Path) -> float:
    K = handcast.read(video.with_suffix(".hdf5")).intrinsics
    assert K is not None
    return float(K[0, 0])


def hdepic_focal(video: Path) -> float:
    """Model-labelled."""
    return float(np.load(video.parent.with_name(f"{video.parent.name}-geometry") / f"{video.stem}.npz")["focal"])


def measure(videos: list[Path], reference: Callable[[Path], float], crop: Box | None = None) -> str:
    estimates, guesses, started = [], [], time.process_time()
    for video in videos:
        footage, true = open_footage(video, crop=crop), reference(video)
        guesses.append(abs(guess_intrinsics(footage.video.size)[0, 0] / true - 1))
        if not footage.caveat:
            estimates.append(abs(footage.intrinsics[0, 0] / true - 1))
    errors, seconds = np.array(estimates), (time.process_time() - started) / len(videos)
    text = f"{len(errors)} of {len(videos)} clips get an estimate"
    if estimates:
        text += f", {(errors < 0.1).sum()} within 10%; median error {np.median(errors):.1%}, worst {errors.max():.1%}"
    return f"{text}; the guess is off by {np.median(guesses):.0%}; {seconds:.1f} s a clip"


if __name__ == "__main__":
    references: dict[str, Callable[[Path], float]] = {"egodex": egodex_focal, "hdepic": hdepic_focal}
    references |= dict.fromkeys(("hot3d", "hot3d-long"), lambda _: HOT3D_FOCAL)
    parser = argparse.ArgumentParser(description=__doc__)
    for name in references:
        parser.add_argument(f"--{name}", dest=name, type=Path, help="a folder of its videos")
    parser.add_argument("--every", type=int, default=1, help="take only every so many clips")
    arguments = vars(parser.parse_args())
    for name, reference in references.items():
        if folder := arguments[name]:
            videos = sorted(folder.rglob("*.mp4"))[:: arguments["every"]]
            print(f"{name}:", measure(videos, reference, HOT3D_LONG_CROP if name == "hot3d-long" else None), flush=True)
