"""Score a world model beyond what `handcast evaluate` does, and draw a strip of frames.

python benchmarks/world.py world-small data/simulated-test --strip strip.png
python benchmarks/world.py world-small data/egodex --recover
"""

import argparse
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from PIL import Image

import handcast
from handcast.evaluation.protocols import PROTOCOLS
from handcast.evaluation.video_metrics import psnr
from handcast.geometry import invert
from handcast.media.images import fit_within, resize
from handcast.media.raster import render
from handcast.models.layered.layers import Layers
from handcast.models.layered.limbs import Limb
from handcast.models.world_base.clips import Handled
from handcast.simulation.episodes import restage

# Metres that a thing has gone by the last frame, to count as moved.
MOVED = 0.03


def thing_iou(model, window, episode, has_surface):
    """Of the moved thing in the last frame, as the video draws it and as it truly is. Hands hide neither.

    Without its surface, the video has only its box in the picture and its pose, as for a forecast.
    """
    whole, drawn, at = window.whole, [], Layers.at
    first, last = (whole.object_at(frame) for frame in (0, -1))
    if np.linalg.norm(last - first, axis=-1).mean() < MOVED:
        return None

    def without_limbs(layers, frame):
        made = at(layers, frame)
        drawn.extend([made.front[..., 3] > 0.5] if frame == len(whole) - 1 else [])
        return made

    with (
        patch.object(Limb, "sprites", lambda *_: []),
        patch.object(Layers, "at", without_limbs),
        patch.object(Handled, "has_surface", has_surface),
    ):
        K = model.film(window.past, whole).intrinsics
    mesh = replace(restage(episode)[2].body.mesh, T_world_mesh=whole.T_world_object[-1])
    true = render([mesh], K, drawn[0].shape, invert(whole.T_world_camera[-1])).ids > 0
    return (true & drawn[0]).sum() / (true | drawn[0]).sum() if true.any() else None


def video(model, data, strip):
    windows, scores, overlaps, rows = list(PROTOCOLS["film"].windows(data)), [], [], []
    for window, other in zip(windows, np.roll(windows, len(windows) // 2 + 1), strict=True):
        true = model.processor.shown(window.whole.video)
        own, foreign = (model.film(window.past, motion.whole).video.pixels for motion in (window, other))
        scores.append([psnr(made[1:], true[1:]) for made in (own, foreign)])
        if (episode := data[window.episode]).source == "simulated":
            ious = [thing_iou(model, window, episode, has_surface) for has_surface in (True, False)]
            overlaps += [] if None in ious else [ious]
        if len(rows) < 6:
            small = fit_within(true.shape[1:3], 336)
            rows += [np.hstack([resize(picture, small) for picture in pictures[::12]]) for pictures in (true, own)]
    own, foreign = np.mean(scores, 0)
    print(f"{len(scores)} windows: {own:.2f} dB with their own motion, {foreign:.2f} with another episode's")
    if overlaps:
        surface, box = np.mean(overlaps, 0)
        print(f"{len(overlaps)} moved things have an IoU of {surface:.2f} with their true masks; {box:.2f} from a box")
    if strip:
        Image.fromarray(np.vstack(rows)).save(strip)


def motion(model, data):
    for name, protocol in (("forecast", replace(PROTOCOLS["joint"], makes_video=False)), ("recovered", "recover")):
        filmed = data.subset(np.flatnonzero([episode.video is not None for episode in data]))
        report = handcast.evaluate(model, filmed, protocol, samples=1)
        own, still = report.rows[:2]
        print(
            f"{name}: {own.average_mm:.1f} mm on average, {own.final_mm:.1f} at the end; still {still.average_mm:.1f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=handcast.load)
    parser.add_argument("data", type=handcast.Dataset)
    parser.add_argument("--strip", help="a picture file for some frames, true and generated")
    parser.add_argument("--recover", action="store_true", help="score forecast and recovered motion, and no video")
    arguments = parser.parse_args()
    if arguments.recover:
        motion(arguments.model, arguments.data)
    else:
        video(arguments.model, arguments.data, arguments.strip)
