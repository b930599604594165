"""Check that a world model's video follows its motion, sweep its steps, and draw a strip of frames.

python benchmarks/world.py world-small data/simulated-test strip.png
"""

import sys
from dataclasses import replace

import numpy as np
from PIL import Image

import handcast
from handcast.evaluation.protocols import PROTOCOLS
from handcast.evaluation.video_metrics import psnr

if __name__ == "__main__":
    name, data, strip = sys.argv[1:]
    model, scores, rows = handcast.load(name), [], []
    windows = list(PROTOCOLS["film"].windows(handcast.Dataset(data)))
    for window, other in zip(windows, np.roll(windows, len(windows) // 2 + 1), strict=True):
        true = model.processor.framed(window.whole.video)
        own, foreign = (model.film(window.past, motion.whole).video.pixels for motion in (window, other))
        scores.append([psnr(made[1:], true[1:]) for made in (own, foreign)])
        if len(rows) < 6:
            rows += [np.hstack(pictures[::8]) for pictures in (true, own)]
    own, foreign = np.mean(scores, 0)
    print(f"{len(scores)} windows: {own:.2f} dB with their own motion, {foreign:.2f} with another episode's")
    Image.fromarray(np.vstack(rows)).save(strip)

    for protocol, steps in ((replace(PROTOCOLS["joint"], makes_video=False), (1, 2, 4, 10, 25)), ("recover", None)):
        for row in handcast.evaluate(model, data, protocol, steps=steps, samples=(1, 5)).rows:
            errors = (
                f"{row.best_average_mm:.1f} mm on average, {row.best_final_mm:.1f} at the end, jerk {row.jerk_mm:.2f}"
            )
            print(f"{'forecast' if steps else 'recovered'}, {row.name}, {row.steps} steps, K = {row.samples}: {errors}")
    few = handcast.Dataset(data).subset(np.arange(22))
    for row in handcast.evaluate(model, few, "film", steps=(1, 4, 16)).video.rows:
        print(f"video, {row.name}, {row.steps} steps: {row.psnr:.2f} dB, Fréchet distance {row.frechet:.0f}")
