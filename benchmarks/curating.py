"""Time `inspect` and `curate` on made-up data sets, with the most memory that each takes. It needs Linux or macOS.

python benchmarks/curating.py
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import handcast
from handcast.data.writing import store_video

COMMANDS = {
    "inspect": "inspect data",
    "inspect --json": "inspect data --json",
    "inspect --report": "inspect data --report page.html",
    "curate --cut gaps pauses --min-quality 0.5": "curate data --drop 7 --cut gaps pauses --min-quality 0.5 --out new",
}


def episodes(folder, count):
    """One simulated take, with a gap somewhere else in each copy."""
    take = store_video(next(handcast.simulate(1, workers=1)), folder / "take.mp4")
    take, rng = replace(take, contacts=None, image_without_hands=None), np.random.default_rng(0)
    for number in range(count):
        valid = take.valid & (np.abs(np.arange(len(take)) - rng.integers(len(take))) > 3)[:, None]
        yield replace(take, valid=valid, name=str(number), _checked=True)


def measured(words, folder):
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "handcast", *words.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert not status, words
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss >> (20 if sys.platform == 'darwin' else 10)} MB"


if __name__ == "__main__":
    if sys.argv[1:]:  # In a process of its own, since a child's peak starts from its parent's.
        handcast.Dataset.write(Path(sys.argv[1], "data"), episodes(Path(sys.argv[1]), int(sys.argv[2])))
        sys.exit()
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run([sys.executable, __file__, scratch, str(count)], check=True)
            for name, words in COMMANDS.items():
                print(f"{count} episodes, {name}: {measured(words, scratch)}", flush=True)
