"""Time and memory against the size of a data set, and the memory that the paper recipes need. Linux only.

python benchmarks/scale.py
"""

import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from speed import random_clips

import handcast
from handcast.hands.template import template
from handcast.training.presets import RECIPES


def own_memory():
    """Megabytes, without the pages of mapped files, which the system takes back as it needs."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def data_set(count):
    from handcast.training.examples import Examples
    from handcast.training.features import Features
    from handcast.training.sources import hold_out

    recipe, times = RECIPES["motion-tiny"], [time.perf_counter()]
    episode = handcast.Episode(template().joints + np.linspace(0.3, 0.4, 16)[:, None, None, None] * np.ones((2, 1, 1)))
    with tempfile.TemporaryDirectory() as folder:
        handcast.Dataset.write(
            Path(folder, "data"), (replace(episode, name=str(i), _checked=True) for i in range(count))
        )
        before, _ = own_memory(), times.append(time.perf_counter())
        dataset, _ = handcast.Dataset(Path(folder, "data")), times.append(time.perf_counter())
        examples = Examples(
            hold_out(dataset, 0.05)[:1], recipe.model, recipe.sampling, Features(recipe.model, 15), True
        )
        examples.prepare(0)
        times.append(time.perf_counter())
        for step in range(20):
            examples.batch([step], range(64))
        writing, opening, scanning, drawing = np.diff([*times, time.perf_counter()])
        print(
            f"{count} episodes: written in {writing:.1f} s, opened in {1000 * opening:.1f} ms, "
            f"scanned in {scanning:.1f} s; {50 * drawing:.0f} ms a batch; {own_memory() - before:.0f} MB more memory"
        )


def paper_recipes():
    from handcast.models.handworld.network import HandWorldNetwork
    from handcast.models.motion.network import MotionNetwork
    from handcast.models.motion_base.config import DataSpec

    def count(*modules):
        return sum(p.numel() for module in modules for p in module.parameters()) / 1e9

    data = DataSpec({"point": 4, "text": 512, "image": 768}, 3584, True, "", True)
    motion = MotionNetwork(replace(RECIPES["motion-paper"].model, data=data), ["codebook", "indexer", "flow"])
    print("motion-paper:", ", ".join(f"{name} {1000 * count(part):.1f} million" for name, part in motion.items()))
    world = HandWorldNetwork.empty(RECIPES["world-paper"].model).to("meta")
    stages = {
        "motion-paper, its largest stage": (
            count(motion),
            max(map(count, (motion.codebook, motion.indexer, motion.flow))),
        ),
        "world-paper, video": (count(world), count(world.video, world.condition)),
        "world-paper, action": (count(world), count(world.action, world.condition)),
        "world-paper, joint": (count(world), count(world.condition)),
    }
    for name, (whole, trained) in stages.items():
        # Float32 weights, gradients and two moments. ZeRO-2 keeps whole bfloat16 weights, and shards the rest.
        plain = 4 * whole + 12 * trained
        print(
            f"{name}: {trained:.2f} of {whole:.2f} billion train. GB a GPU: {plain:.1f} unsharded; on 8 and 16, FSDP "
            f"{plain / 8:.1f} and {plain / 16:.1f}, "
            f"ZeRO-2 {2 * whole + 14 * trained / 8:.1f} and {2 * whole + 14 * trained / 16:.1f}"
        )
    clips, saved = random_clips(world.config, world.config.forecasting, world.config.text_length, "meta"), {}
    world = world.to(torch.bfloat16)
    world.recompute = True

    def keep(tensor):
        if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
            saved[id(tensor)] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        world(world.conditions(clips), clips.rgb, clips.actions, torch.empty(1, device="meta"))
    print(
        f"world-paper keeps {sum(t.nbytes for t in saved.values()) / 1e9:.1f} GB of activations a clip, between blocks"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        data_set(int(sys.argv[1]))
    else:
        for count in (10_000, 100_000):
            subprocess.run([sys.executable, __file__, str(count)], check=True)
        paper_recipes()
