"""Time each command at a usual size and at ten times that, start-up included.

python benchmarks/commands.py --episode egodex/task/0.hdf5 --video clip.mp4 --robot hand.urdf

The episode has a video, and the clip lasts about two seconds.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from handcast.media.video import VideoFile, write_video

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episode", type=Path, required=True)
    parser.add_argument("--video", type=Path, required=True)
    parser.add_argument("--robot", type=Path, required=True)
    arguments = parser.parse_args()
    for n in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            folder, episode = Path(scratch), arguments.episode.resolve()
            for number in range(20 * n):
                # Links to one file would be imported once.
                shutil.copy(episode, folder / f"{number}.hdf5")
                (folder / f"{number}.mp4").symlink_to(episode.with_suffix(".mp4"))
            write_video(folder / "clip.mp4", list(VideoFile.open(arguments.video)[:60]) * n, 30)
            shutil.copy(arguments.video, folder / "short.mp4")
            commands = {
                f"import, {20 * n} episodes": "import . --out imported",
                "inspect, the same": "inspect imported",
                "inspect --report": "inspect imported --report report.html",
                "curate them": "curate imported --cut pauses --out curated",
                "retarget them": f"retarget imported --robot {shlex.quote(str(arguments.robot.resolve()))} --out r.npz",
                f"track, {2 * n} s": "track clip.mp4 --fov 98 --out tracked",
                f"simulate, {11 * n} episodes": f"simulate --episodes {11 * n} --seed 5 --out simulated",
                f"train, {20 * n} steps": f"train motion-tiny --data simulated --out run --steps {20 * n}",
                "evaluate motion-small on them": "evaluate motion-small --data simulated",
                f"predict from a video, {30 * n} frames": f"predict short.mp4 wave --out p --horizon {30 * n}",
                f"generate from an episode, {36 * n} frames": f"generate 0.hdf5 --out g --horizon {36 * n}",
                "export the simulated to LeRobot": "export simulated --format lerobot --out lerobot",
                "export them to GLB": "export simulated --format glb --out glb",
            }
            for name, words in commands.items():
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-m", "handcast", *shlex.split(words)], cwd=folder, check=True, capture_output=True
                )
                print(f"{name}: {time.perf_counter() - start:.1f} s", flush=True)
