"""Kill `import`, `track` and `train` at random moments, and fill the disk under them. A rerun must finish the job.

python scripts/faults.py --recordings egodex/ --videos clips/ --data data/simulated --small-disk /mnt/tmpfs

`--small-disk` is an empty folder on a file system of its own, of about 100 MB: it is filled to the last byte.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import handcast


def command(words, out):
    return [sys.executable, "-m", "handcast", *map(str, words), "--out", str(out)]


def result(out):
    """Episodes that count, or None where the output does not open as finished."""
    if (out / "recipe.json").exists():
        return (out / "model.safetensors").read_bytes()
    with suppress(handcast.HandcastError):
        return [(episode.name, episode.joints.tobytes()) for episode in handcast.Dataset(out)]


def finished(words, out):
    done = subprocess.run(command(words, out), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return result(out)


def check(words, folder, small_disk, kills):
    start = time.monotonic()
    whole, seconds = finished(words, folder / "whole"), time.monotonic() - start
    for _ in range(kills):
        process = subprocess.Popen(command(words, folder / "killed"), stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
        with suppress(subprocess.TimeoutExpired):
            assert process.wait(random.uniform(0.3, 0.75) * seconds) == 0, process.stderr.read()
        process.kill()
        process.wait()
        assert words[0] == "train" or result(folder / "killed") in (None, whole), "a part was taken for the whole"
    assert finished(words, folder / "killed") == whole
    print(f"{words[0]}: the same result after {kills} kills", flush=True)

    size = sum(path.stat().st_size for path in (folder / "whole").rglob("*") if path.is_file())
    out, ballast = small_disk / "out", small_disk / "ballast"
    ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - size * 2 // 3))
    full = subprocess.run(command(words, out), capture_output=True, text=True)
    assert full.returncode == 1 and "No space left" in full.stderr and "Traceback" not in full.stderr, full.stderr
    assert words[0] == "train" or result(out) is None, "a part was taken for the whole"
    ballast.unlink()
    assert finished(words, out) == whole
    shutil.rmtree(out)
    print(
        f"{words[0]}: the same result after a full disk, which it reported as: {full.stderr.splitlines()[-1]}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--recordings", "--videos", "--data", "--small-disk"):
        parser.add_argument(option, type=Path, required=True)
    parser.add_argument("--kills", type=int, default=3)
    arguments = parser.parse_args()
    for words in (
        ["import", arguments.recordings],
        ["track", arguments.videos, "--fov", 98],
        ["train", "motion-tiny", "--data", arguments.data, "--steps", 60, "--resume"],
    ):
        with tempfile.TemporaryDirectory() as folder:
            check(words, Path(folder), arguments.small_disk, arguments.kills)
