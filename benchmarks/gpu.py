"""Time and memory of the paper recipes on one GPU, at their real sizes. Nothing is downloaded.

python benchmarks/gpu.py --yardstick yardstick.py

Give the names of rows to run only those. The world rows need a GPU of 80 GB; `--tiny` shrinks their network.
"""

import argparse
import os
import statistics
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from speed import beside_yardstick, random_clips, random_paper_model, run_rows, seconds, waiting

import handcast
from handcast.models.encoders import ImageEncoder, TextEncoder, VisionLanguageEncoder
from handcast.training.loop import Loop
from handcast.training.presets import RECIPES

# The tokens of a usual sentence.
WORDS = 20


def peak_gpu_memory():
    """Since the last call."""
    if not torch.cuda.is_available():
        return "no GPU"
    used, held = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return f"peak GPU memory {used / 1e9:.1f} GB, {held / 1e9:.1f} reserved"


def gpu_seconds(call, rounds=2):
    """The median, after a first call that is not counted."""

    def finished():
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    finished()
    return statistics.median(seconds(finished) for _ in range(rounds))


def noise(*shape):
    return np.random.default_rng().standard_normal(shape, np.float32)


class RandomImageEncoder(ImageEncoder):
    key = ("random pictures",)

    def __call__(self, pictures):
        return noise(len(pictures), 197, 768).astype(np.float16)


class RandomTextEncoder(TextEncoder):
    key = ("random sentences",)

    def __call__(self, text):
        return noise(512)

    def caveats(self, text):
        return []


class RandomVisionLanguageEncoder(VisionLanguageEncoder):
    key = ("random states",)

    def __call__(self, picture, text):
        # 144 tokens of a picture of 448×256, and about 56 of the question.
        return noise(200, 3584).astype(np.float16)


def motion_training(arguments, folder):
    """The encoders run only to fill the cache, so a step costs the same with random features of their shapes."""
    os.environ["HANDCAST_CACHE"] = str(folder / "cache")
    recipe, train = replace(RECIPES["motion-paper"], validation_examples=128), Loop._train
    if arguments.tiny:
        recipe = replace(recipe, stages=tuple(replace(s, batch=2) for s in recipe.stages), validation_examples=2)
    episodes = list(handcast.simulate(arguments.episodes, size=(32, 56), workers=torch.get_num_threads()))
    print(f"motion-paper on {len(episodes)} simulated episodes in memory; random features for DeiT, CLIP and Qwen")

    def watched(loop, model, optimiser, stage, *position):
        train(loop, model, optimiser, stage, *position)
        # At first the loader's workers are starting, and then they are ahead.
        times = waiting(loop.folder, stage.name, after=arguments.steps // 3)
        precision = f"mixed precision: {loop.accelerator.mixed_precision}"
        print(f"motion-paper, {stage.name}, batch {stage.batch}, {precision}: {times}; {peak_gpu_memory()}")

    kinds = RandomImageEncoder, RandomTextEncoder, RandomVisionLanguageEncoder
    encoders = {kind.__base__.__name__: kind for kind in kinds}
    with patch.multiple("handcast.training.features", **encoders), patch.object(Loop, "_train", watched):
        handcast.train(recipe, episodes, folder / "run", steps=arguments.steps)


def motion_latency(arguments, folder):
    episode = next(handcast.simulate(1, size=(16, 16)))
    pasts, paper = [replace(episode[:13], video=None)] * 32, random_paper_model(folder)
    for name, source, dtype, episodes in (
        # Its sentence encoder would have to be downloaded.
        ("motion-small, default, without a sentence", "motion-small", None, [replace(p, text="") for p in pasts]),
        ("motion-paper, eager float32", paper, torch.float32, pasts),
        ("motion-paper, default", paper, None, pasts),
    ):
        model = handcast.load(source, arguments.device, detector=False, dtype=dtype)
        beside_yardstick(name, model, episodes, arguments.yardstick)
        print(f"  {peak_gpu_memory()}")


def random_world_task(arguments):
    """That of `world-paper`, with random bfloat16 weights that are made on the device."""
    from handcast.models.world_base.config import Tower
    from handcast.training.world import WorldTask

    recipe, tower = RECIPES["world-paper"], Tower(24, 2, 32)
    if arguments.tiny:
        sizes = {"size": (32, 64), "latent_size": (2, 4), "layers": 2, "hint_layers": (0,)}
        recipe = replace(recipe, model=replace(recipe.model, video=tower, action=tower, **sizes))
    task = WorldTask(recipe, arguments.device)
    network = task.blank()
    weights = {
        # The vectors that are named weights are the gains of norms.
        name: torch.empty_like(blank, dtype=torch.bfloat16, device=arguments.device).normal_(
            float(blank.ndim == 1 and name.endswith("weight")), 0.02
        )
        for name, blank in network.state_dict().items()
    }
    network.load_state_dict(weights, assign=True)
    task.network = network.to(arguments.device).requires_grad_(False).eval()
    print(f"world-paper: {sum(map(torch.numel, weights.values())) / 1e9:.1f} billion random weights in bfloat16")
    return task


def world_training(arguments, folder):
    """Float32 weights and Adam's moments do not fit one GPU; benchmarks/scale.py counts them."""
    from handcast.models.world_base.clips import Problem

    task, generator = random_world_task(arguments), torch.Generator(arguments.device).manual_seed(0)
    print("forward and backward of one clip, with checkpointing and bfloat16 gradients; no optimiser, VAE or umT5")

    def descend(stage, problem, losses):
        with torch.autocast(generator.device.type, torch.bfloat16):
            losses.append(sum(task.forward(stage, [problem], generator).values()))
        losses[-1].backward()

    for stage in task.recipe.stages:
        task.network.requires_grad_(False).zero_grad()
        task.learner(stage.name).requires_grad_(True).train()
        peak_gpu_memory()
        for name, mask in task._tasks(stage.name).items():
            clips, losses = random_clips(task.config, mask, WORDS, arguments.device), []
            problem = Problem(clips, clips.rgb, clips.actions, torch.ones_like(clips.actions))
            clip = gpu_seconds(partial(descend, stage.name, problem, losses))
            print(
                f"world-paper, {stage.name}, {name}: {clip:.2f} s a clip, so {stage.batch * clip:.1f} s for a step's "
                f"{stage.batch}; loss {losses[-1].item():.3g}; {peak_gpu_memory()}"
            )


def world_sampling(arguments, folder):
    """Every step costs the same, so a few are timed. The VAE and umT5 are left out."""
    from handcast.models.world_base.sampler import States, sample

    network = random_world_task(arguments).network
    config, timed = network.config, 4

    def sampling(mask, guidance, words, empty_words, steps, solver):
        clips, negative = (random_clips(config, mask, count, arguments.device) for count in (words, empty_words))
        start = States(torch.randn_like(clips.rgb), torch.randn_like(clips.actions))
        return partial(sample, network, clips, start, steps, guidance, negative.text, solver)

    for name, *task in (("video from a motion", config.filming, config.guidance), ("forecast", config.forecasting, 1)):
        own = gpu_seconds(sampling(*task, WORDS, 1, timed, "multistep"), 1) * config.steps / timed
        # The release embeds the conditions again at each step, and attends to all of a text's padding.
        plain = 50 * gpu_seconds(sampling(*task, config.text_length, config.text_length, 1, "euler"))
        print(
            f"world-paper, {name}: {own:.1f} s for {config.steps} steps against {plain:.1f} s for the released 50, "
            f"{plain / own:.2f} times as fast, extrapolated from {timed} steps and from 1; {peak_gpu_memory()}"
        )


ROWS = {row.__name__: row for row in (motion_training, motion_latency, world_training, world_sampling)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--yardstick", required=True, help="a Python file with LatentAct's inference shape")
    parser.add_argument("--device", default="cuda", help="motion_training takes the one that accelerate picks")
    parser.add_argument("--steps", type=int, default=60, help="of each stage of motion-paper")
    parser.add_argument("--episodes", type=int, default=16, help="to simulate for those")
    parser.add_argument("--tiny", action="store_true", help="a small world model and small batches, to try the rows")
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no CUDA device; try the rows with --device cpu --tiny")
    run_rows(ROWS, arguments)
