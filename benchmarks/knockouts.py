"""Knock out each learned part of a model in turn. A part that is not missed does not make the forecast.

python benchmarks/knockouts.py runs/motion-paper-small motion-small --data data/dexycb-val
python benchmarks/knockouts.py motion-small --data data/seed-1 --actions
python benchmarks/knockouts.py world-small --data data/seed-3
"""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

import handcast
from handcast.data.target import Target
from handcast.evaluation.metrics import average_distance
from handcast.evaluation.protocols import PROTOCOLS
from handcast.evaluation.video_metrics import psnr
from handcast.grounding.targets import Grounding
from handcast.models.actor import curves
from handcast.models.actor import network as actor
from handcast.models.inputs.geometry import SIZE
from handcast.models.motion.model import MotionModel
from handcast.simulation.success import Judge


def random_codes(network):
    """In place of the indexer's."""
    config, generator = network.config, torch.Generator().manual_seed(0)

    def latents(context, *_):
        codes = torch.randint(config.codes, (len(context), config.horizon, config.levels), generator=generator)
        return network["codebook"].quantiser.lookup(codes)

    return patch.object(network["indexer"], "latents", latents)


def silent_flow(network):
    def no_motion(module, inputs, decoded):
        return decoded._replace(motion=0 * decoded.motion)

    return network["flow"].register_forward_hook(no_motion)


def no_plan(network):
    """Every plan is to stay put."""
    return network["indexer"].paths.register_forward_hook(lambda module, inputs, knots: 0 * knots)


def without_curves(chosen):
    def fewer(*arguments):
        values = curves.curves(*arguments)
        values[..., chosen] = 0
        return values

    return patch.object(actor, "curves", fewer)


def silent(module):
    return module.register_forward_hook(lambda module, inputs, output: 0 * output)


def without_input(network, name):
    reader, read = network["actor"].inputs, network["actor"].inputs.read
    return patch.object(reader, "read", lambda observation: read(observation.without(name)))


ACTOR = {
    "the drift": lambda network: silent(network["actor"].drift.coefficients),
    "the actor's own guess": lambda network: patch("handcast.models.decoders.actor.OWN_SHARE", 0.0),
}
ACTING = {
    "nothing": lambda network: nullcontext(),
    "the reach's curves": lambda network: without_curves(curves.REACH),
    "the verb's curves": lambda network: without_curves(curves.VERB),
    "the verb's short path": lambda network: silent(network["actor"].verb),
    **{
        name: lambda network, name=name: without_input(network, name)
        for name in ("text", "point", "destination", "size", "up", "touching", "schedule")
    },
}


def as_grounded(episode):
    """What a faultless detector would make of its sentence. A tool in the hand goes to its point."""
    destination = None if episode.destination is None else Target(episode.destination)
    if episode.labels["start"] != "holding":
        return Grounding(Target(episode.point), destination)
    at_work = Target(episode.point) if episode.labels["action"] in ("wipe", "cut") else None
    return Grounding(Target(episode.point, held_by=episode.labels["hand"]), destination or at_work)


def grip(motion):
    """The usual distance from thumb to index tip, of hands that touch something."""
    joints = motion.joints[(motion.contacts > 0.5).any(-1)]
    return np.median(np.linalg.norm(joints[:, 4] - joints[:, 8], axis=-1)) if len(joints) else np.nan


def acting(model, data):
    """Whole simulated actions, from their first hands and their true geometry.

    Gives the share that succeed, the average distance, that of actions which start in the hand, and the grip's error.
    """
    from actions import first_frame

    episodes = list(data)
    pasts, judges = [replace(first_frame(e), video=None) for e in episodes], list(map(Judge, episodes))
    observations = [model.observe(p, p.text, size=SIZE.read(e, 0)) for p, e in zip(pasts, episodes, strict=True)]
    groundings, held = list(map(as_grounded, episodes)), [e.labels["start"] == "holding" for e in episodes]
    for name, knocked_out in (ACTING | {"refinement": ACTING["nothing"]}).items():
        with knocked_out(model.network):
            refine = False if name == "refinement" else None
            futures = model.forecast(observations, pasts, horizon=180, refine=refine, groundings=groundings)
        passed = np.mean([judge.passes(future[0]) for judge, future in zip(judges, futures, strict=True)])
        pairs = [(future[0], episode[1:]) for future, episode in zip(futures, episodes, strict=True)]
        errors = 1000 * np.array([average_distance(f.joints[: len(e)], e.joints, e.valid) for f, e in pairs])
        grips = 1000 * np.array([abs(grip(future) - grip(true)) for future, true in pairs])
        yield name, passed, errors.mean(), errors[held].mean(), np.nanmean(grips[np.logical_not(held)])


def motion(model, data, protocol="history"):
    """Rows of the report, by what is knocked out."""

    def score(refine=None):
        return handcast.evaluate(model, data, protocol, refine=refine).rows[0]

    rows = {"nothing": score()} | ({"refinement": score(False)} if model.config.refine else {})
    knockouts = {"codes": random_codes, "flow decoder": silent_flow} if model.decoder != "actor" else ACTOR
    for name, knocked_out in (knockouts | ({"plans": no_plan} if model.decoder == "planner" else {})).items():
        with knocked_out(model.network):
            rows[name] = score()
    return rows


def world(model, data):
    """The PSNR of video that follows the true motion, by what is knocked out."""
    windows, network = list(PROTOCOLS["film"].windows(data)), model.weights.network(filming=True)

    def score():
        videos = ((model.film(w.past, w.whole).video.pixels, model.processor.shown(w.whole.video)) for w in windows)
        return np.mean([psnr(made[1:], true[1:]) for made, true in videos])

    scores = {"nothing": score()}
    with network.video.proj_out.register_forward_hook(lambda module, inputs, output: 0 * output):
        return scores | {"video DiT": score()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", type=handcast.Dataset, required=True)
    parser.add_argument("--protocol", default="history", help="for motion models")
    parser.add_argument("--actions", action="store_true", help="score the actor on whole simulated actions")
    arguments = parser.parse_args()
    for name in arguments.models:
        # The int8 graph would not see the knock-outs.
        model = handcast.load(name, "cpu", dtype=torch.float32)
        if arguments.actions:
            for part, passed, error, held, width in acting(model, arguments.data):
                figures = f"{error:.1f} mm, {held:.1f} from a thing in the hand, grip {width:.1f} mm off"
                print(f"{name} without {part}: {passed:.1%} succeed, {figures}", flush=True)
        elif isinstance(model, MotionModel):
            for part, row in motion(model, arguments.data, arguments.protocol).items():
                figures = f"{row.average_mm:.1f} mm, best of 5 {row.best_average_mm:.1f}, jerk {row.jerk_mm:.2f}"
                print(f"{name} without {part}: {figures}, diversity {row.diversity_mm:.1f}", flush=True)
        else:
            for part, decibels in world(model, arguments.data).items():
                print(f"{name} without {part}: {decibels:.2f} dB", flush=True)
