"""Train the published world model in miniature, and show what each stage teaches it.

python benchmarks/published.py runs/miniature --train data/simulated
python benchmarks/published.py runs/miniature --test data/seed-1
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

import handcast
from handcast.evaluation.protocols import PROTOCOLS
from handcast.evaluation.video_metrics import psnr
from handcast.models.baselines import HOLD_STILL
from handcast.models.checkpoint import Checkpoint
from handcast.models.world_base.config import STAGES

# One step gives the mean of what may follow, and more give a sample of it.
STEPS, BLURS = (1, 4), (0.1, 1, 2, 3, 4, 6, 8, 12)


def train(folder, data):
    """Each stage's best weights are kept too, marked as finished so that they load."""
    write = Checkpoint.write

    def write_twice(checkpoint, path):
        write(checkpoint, path)
        if stages := checkpoint.facts.get("trained"):
            write(
                Checkpoint(checkpoint.tensors, checkpoint.facts | {"trained": STAGES}),
                folder / f"{stages[-1]}.safetensors",
            )

    with patch.object(Checkpoint, "write", write_twice):
        handcast.train("world-paper-small", data, folder, resume=folder.exists())


def test(folder, data):
    """Each stage's weights, on every task that it could have learned."""
    models = {stage: handcast.load(folder / f"{stage}.safetensors") for stage in STAGES}
    processor, windows = models["joint"].processor, list(PROTOCOLS["film"].windows(data))
    truths = [processor.shown(window.whole.video) for window in windows]

    def score(videos):
        return f"{np.mean([psnr(video[1:], true[1:]) for video, true in zip(videos, truths, strict=True)]):.2f} dB"

    stills = (score([cv2.GaussianBlur(true[0], (0, 0), blur)] * len(true) for true in truths) for blur in BLURS)
    print(f"{len(windows)} windows; the still at its best blur: {max(stills)}")
    print("The truth, through the codec:", score(processor.decode(processor.encode(true)) for true in truths))
    for stage, steps in product(STAGES, STEPS):
        own, foreign = (
            score(
                models[stage].film(window.past, motion.whole, steps=steps).video.pixels
                for window, motion in zip(windows, np.roll(windows, shift), strict=True)
            )
            for shift in (0, len(windows) // 2 + 1)
        )
        print(f"After {stage}, {steps} steps: video {own}; with another episode's motion {foreign}", flush=True)
    for task, protocol in (("recovered", "recover"), ("forecast", replace(PROTOCOLS["joint"], makes_video=False))):
        report = handcast.evaluate([models["action"], models["joint"]], data, protocol, samples=1, steps=STEPS)
        for row in report.rows:
            gap = row.differences.get(HOLD_STILL, {}).get("average_mm")
            against = f" ({gap.low:+.1f} to {gap.high:+.1f} against holding still)" if gap and gap.low else ""
            name = Path(row.name).stem + f", {row.steps} steps" * bool(row.steps)
            print(f"{task}, {report.windows} windows, {name}: {row.average_mm:.1f} mm{against}; jerk {row.jerk_mm:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--train", type=handcast.Dataset)
    parser.add_argument("--test", type=handcast.Dataset)
    parser.add_argument("--episodes", type=int, help="only the first so many")
    arguments = parser.parse_args()
    if arguments.train:
        train(arguments.run, arguments.train.subset(range(len(arguments.train))[: arguments.episodes]))
    if arguments.test:
        test(arguments.run, arguments.test.subset(range(len(arguments.test))[: arguments.episodes]))
