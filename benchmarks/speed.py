"""Time each fast path beside its baseline, in one run. Each row has a process of its own, for its peak memory.

python benchmarks/speed.py --yardstick yardstick.py --video clip.mp4 --fov 98 --data data/simulated-test

`--video` is first-person, 480 pixels high, at 30 fps. Give the names of rows to run only those.
"""

import argparse
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import handcast
from handcast.downloads.hub import encoder_folder
from handcast.grounding.detector import PROPOSER, VERIFIER
from handcast.media.video import VideoFile
from handcast.training.presets import RECIPES


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(name, ours, baseline, rounds, warm_baseline=True):
    """The two take turns, so that both meet the same machine."""
    for call in (ours, ours, baseline)[: 2 + warm_baseline]:
        call()
    times = [(statistics.median(seconds(ours) for _ in range(3)), seconds(baseline)) for _ in range(rounds)]
    own, other = 1000 * np.median(times, 0)
    print(f"{name}: {own:.1f} ms against {other:.1f} ms, {other / own:.1f} times as fast")


def random_paper_model(folder):
    """The checkpoint of a motion model of the paper's size."""
    from handcast.models.checkpoint import Checkpoint
    from handcast.models.motion.network import MotionNetwork
    from handcast.models.motion_base.config import DataSpec

    # Random weights take as long as trained ones. A sentence that was seen before needs no encoder.
    torch.manual_seed(0)
    recipe, data = RECIPES["motion-paper"], DataSpec({"point": 4, "text": 128, "image": 768}, 0, True, "", True)
    stages = tuple(stage.name for stage in recipe.stages)
    network = MotionNetwork(replace(recipe.model, text_encoder="builtin/words", data=data), stages)
    network.trained = stages
    for weight in network.flow.blocks.parameters():
        torch.nn.init.normal_(weight, std=0.02)
    Checkpoint(network.state_dict(), network.facts()).write(folder / "paper.safetensors")
    return folder / "paper.safetensors"


def beside_yardstick(name, model, episodes, yardstick):
    """Forecasts for one episode and for 32. Both sides' results end on the CPU."""
    yardstick = runpy.run_path(yardstick)
    other = yardstick["Yardstick"]().eval().to(model.device)
    for batch, given in ((1, episodes[0]), (32, episodes[:32])):
        ours = partial(model.predict, given)
        features = torch.randn(batch, yardstick["FEATURES"], device=model.device)
        baseline = torch.inference_mode()(lambda features=features: [x.cpu() for x in other(features)])
        print(f"{name}, batch {batch}: the first call takes {seconds(ours):.2f} s")
        compare(f"{name}, batch {batch}", ours, baseline, 30 if batch == 1 else 7)


def motion(arguments, folder):
    episodes = [replace(episode[:13], video=None) for episode in arguments.data[:32]]
    beside_yardstick("motion-paper", handcast.load(random_paper_model(folder), "cpu"), episodes, arguments.yardstick)


def world(arguments, folder):
    episode, model, plain = arguments.data[0], handcast.load("world-small", "cpu"), handcast.load("world-small", "cpu")
    network = plain.weights.network(filming=True)
    fields = network.fields

    def as_released(passes):
        """The same layers, with the condition network and the video DiT run as often as the released sampler would."""

        def film():
            network.fields = lambda clips: [fields(clips) for _ in range(passes)][-1]
            return plain.film(episode[:1], episode[:49])

        return film

    plain.film(episode[:1], episode[:49])
    compare("video from a motion", lambda: model.film(episode[:1], episode[:49]), as_released(100), 1, False)
    # The released joint sampler also runs the action DiT, so this baseline is a little too quick.
    compare("actions alone", lambda: model.predict(episode[:13]), as_released(50), 1, False)


def random_clips(config, mask, words, device):
    """One clip for HandWorld. A text that fills all its rows is treated as the release does any."""
    from handcast.models.world_base.clips import Clips
    from handcast.models.world_base.config import ACTION, latent_frames

    latents = torch.randn(1, config.latent_channels, latent_frames(config.frames), *config.latent_size, device=device)
    text = torch.randn(1, config.text_length, config.text_width) * (torch.arange(config.text_length) < words)[:, None]
    # The network counts the text's rows, and a tensor on the meta device has no values to count.
    text = text if latents.is_meta else text.to(device)
    return Clips(mask, latents, latents, torch.randn(1, config.frames, ACTION, device=device), text)


def released(arguments, folder):
    from torch.utils.flop_counter import FlopCounterMode

    from handcast.models.handworld.config import HandWorldConfig
    from handcast.models.handworld.network import HandWorldNetwork
    from handcast.models.world_base.clips import Clips
    from handcast.models.world_base.sampler import States, sample

    config = HandWorldConfig()
    network = HandWorldNetwork.empty(config).to("meta").requires_grad_(False)

    def flops(mask, words):
        """Of preparing a clip, and of one pass."""
        clips = random_clips(config, mask, words, "meta")
        with FlopCounterMode(display=False) as once:
            given = network.conditions(clips)
        with FlopCounterMode(display=False) as each:
            network(given, clips.rgb, clips.actions, torch.empty(1, device="meta"))
        return once.get_total_flops(), each.get_total_flops()

    for name, mask, passes in (("stage2", config.filming, 2), ("stage3", config.forecasting, 1)):
        (once, each), plain = flops(mask, 20), 50 * passes * sum(flops(mask, config.text_length))
        own = passes * (once + config.steps * each)
        print(f"{name} at real size: {own / 1e15:.2f} PFLOP against {plain / 1e15:.2f}, {plain / own:.2f} times fewer")
    if arguments.vectors:
        from safetensors.torch import load_file

        tiny, cases = handcast.load(arguments.vectors, "cpu"), load_file(arguments.vectors / "cases.safetensors")
        inputs = [cases[f"input.{name}"] for name in ("rgb_latents", "hand_latents", "actions", "text")]
        noise, negative = States(cases["input.video_noise"], cases["input.action_noise"]), cases["input.negative_text"]
        for name, mask, guidance in (("stage2", config.filming, 5), ("stage3", config.forecasting, 1)):
            network, clips = tiny.weights.network(filming=name == "stage2"), Clips(mask, *inputs)
            converged, *ends = (
                sample(network, clips, noise, steps, guidance, negative, solver)
                for steps, solver in ((1000, "multistep"), (config.steps, "multistep"), (50, "euler"))
            )
            for part, true, *found in zip(("video", "actions"), converged, *ends, strict=True):
                own, plain = ((x - true).norm() / true.norm() for x in found)
                print(f"  tiny {name} {part}: {own:.1%} from a converged solution; the plain sampler {plain:.1%}")


def live(arguments, folder):
    pictures = list(VideoFile.open(arguments.video, 30)[:300])
    for name, point in (("reading pictures", None), ("aimed", (0, 0.1, 0.5))):
        stream, times, memory = handcast.Live(text="wave", point=point, fov=arguments.fov), [], []
        stream.push_picture(pictures[0])
        # Forward and back, so that the hands never jump.
        for lap in range(-(-600 // len(pictures))):
            for picture in pictures[:: -1 if lap % 2 else 1]:
                times.append(seconds(partial(stream.push_picture, picture)))
                time.sleep(max(0, 1 / 30 - times[-1]))
            memory.append(peak_memory())
        median, slow = 1000 * np.percentile(times, [50, 99])
        print(
            f"live, {name}: {np.mean(np.array(times) <= 1 / 30):.0%} of {len(times)} frames within 33 ms; median "
            f"{median:.0f} ms, and 99% within {slow:.0f}; {memory[1]} MB after two laps, {memory[-1]} MB after all"
        )
    episode, headset = arguments.data[0], handcast.Live(text="pick up the mug")
    rows = list(zip(episode.joints, episode.valid, episode.T_world_camera, strict=True))
    print(f"live from joints: {1000 * np.median([seconds(lambda r=r: headset.push_joints(*r)) for r in rows]):.1f} ms")


def many(arguments, folder):
    past, model = replace(arguments.data[0][:13], video=None), handcast.load("motion-small", "cpu")
    model.predict(past)
    for name, surface in (("without an object", None), ("with one", past.object_at(12))):
        took = seconds(partial(model.predict, past, samples=1000, object_points=surface))
        print(f"1,000 samples {name}: {took:.1f} s, {peak_memory()} MB")


def waiting(run, stage, after=0):
    """How long a stage's steps took, and waited for their data, after so many."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    log = EventAccumulator(str(run / "logs" / stage)).Reload()
    waits, steps = (
        np.mean([event.value for event in log.Scalars(f"seconds/{name}") if event.step > after])
        for name in ("waiting for data", "step")
    )
    return f"waits {waits / steps:.1%} of a step of {1000 * steps:.0f} ms"


def batches(arguments, folder):
    data = handcast.Dataset.write(folder / "data", arguments.data[:22])
    for name in ("motion-small", "world-small"):
        recipe = replace(RECIPES[name], validation_examples=16)
        handcast.train(recipe, data, folder / name, steps=40)
        for stage in recipe.stages:
            print(f"{name}, {stage.name}: {waiting(folder / name, stage.name, after=10)}")


def cold(arguments, folder):
    Image.fromarray(VideoFile.open(arguments.video)[0]).save(folder / "photo.jpg")
    config = RECIPES["motion-small"].model
    image, text = (str(encoder_folder(name)) for name in (config.image_encoder, config.text_encoder))
    proposer, verifier = (str(encoder_folder(name)) for name in (PROPOSER, VERIFIER))
    encoders = [("AutoModel", image), ("AutoImageProcessor", image), ("AutoModel", text), ("AutoTokenizer", text)]
    detector = [("AutoModelForZeroShotObjectDetection", proposer), ("AutoTokenizer", proposer), ("AutoModel", verifier)]
    loading = "import torch, transformers\nfor kind, name in {}: getattr(transformers, kind).from_pretrained(name)"
    predict = "-m", "handcast", "predict", folder / "photo.jpg", "pick up the mug", "--out", folder, "--overwrite"

    def python(*words):
        return seconds(lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True))

    python(*predict)
    for options, loaded in (((), encoders + detector), (("--detector", "none"), encoders)):
        times = [(python(*predict, *options), python("-c", loading.format(loaded))) for _ in range(3)]
        own, baseline = np.median(times, 0)
        print("cold predict", *options, f"{own:.1f} s against {baseline:.1f} s, {own / baseline:.2f} times as long")
    print(f"--help: {python('-m', 'handcast', '--help'):.2f} s")


def accuracy(arguments, folder):
    data = handcast.Dataset.write(folder / "data", [replace(e, video=None) for e in arguments.data])
    for name, dtype in (("float32", torch.float32), ("int8", torch.int8)):
        row = handcast.evaluate(handcast.load("motion-small", "cpu", dtype=dtype), data).rows[0]
        print(
            f"motion-small, {name}: {row.average_mm:.1f} mm, "
            f"best of 5 {row.best_average_mm:.1f}, diversity {row.diversity_mm:.1f}"
        )


def peak_memory(who=resource.RUSAGE_SELF):
    """In megabytes."""
    return resource.getrusage(who).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)


def run_rows(rows, arguments):
    """Several get a process each, so that one's failure leaves the others to run."""
    if len(arguments.rows) != 1:
        command = [sys.executable, *(word for word in sys.argv if word not in arguments.rows)]
        failed = [row for row in arguments.rows or rows if subprocess.run([*command, row]).returncode]
        sys.exit(f"these rows failed: {', '.join(failed)}" if failed else 0)
    with tempfile.TemporaryDirectory() as folder:
        rows[arguments.rows[0]](arguments, Path(folder))
    who = resource.RUSAGE_CHILDREN if arguments.rows == ["cold"] else resource.RUSAGE_SELF
    print(f"  peak memory {peak_memory(who)} MB")


ROWS = {row.__name__: row for row in (motion, world, released, live, many, batches, cold, accuracy)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--yardstick", required=True, help="a Python file with LatentAct's inference shape")
    parser.add_argument("--video", required=True)
    parser.add_argument("--fov", type=float, required=True)
    parser.add_argument("--data", type=handcast.Dataset, required=True, help="32 simulated episodes or more")
    parser.add_argument("--vectors", type=Path, help="a folder of tiny released weights, with cases.safetensors")
    run_rows(ROWS, parser.parse_args())
