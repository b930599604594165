"""Forecast from each frame of a video as it is decoded, as you would from a camera.

python examples/live.py clip.mp4 "pick up the mug" --fov 100
"""

import argparse
from pathlib import Path

import numpy as np

import handcast
from handcast.media.video import VideoFile

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Forecast from each frame of a video.")
    parser.add_argument("video", type=Path)
    parser.add_argument("text", nargs="?", default="")
    parser.add_argument("--fov", type=float, default=70)
    parser.add_argument("--model", default="motion-small")
    arguments = parser.parse_args()

    live = handcast.Live(arguments.model, arguments.text, fov=arguments.fov)
    for frame, picture in enumerate(VideoFile.open(arguments.video, fps=30)):
        future = live.push_picture(picture)
        # With a headset that tracks hands itself: live.push_joints(joints, valid, T_world_camera).
        now = future.observed
        travel = 100 * np.linalg.norm(future.joints[0, -1, :, 0] - now.joints[0, :, 0], axis=-1)
        moves = [
            f"{side} wrist {cm:.0f} cm"
            for side, cm, seen in zip(("left", "right"), travel, now.valid[0], strict=True)
            if seen
        ]
        print(f"{frame / 30:.2f} s: {', '.join(moves) or 'no hands'}")
