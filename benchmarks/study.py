"""Test CoherentHand's claims at a small size: its decoder, its VLM guidance, and the object cues that it proposes.

python benchmarks/study.py --simulated data/seed-0 data/seed-4 --hot3d data/hot3d-train data/hot3d-val --out runs/study

The methods are the published ones, without refinement unless a column says so. Each pair is data to train on, and
data to score. Run it again to resume. docs/results.md describes it.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import handcast
from handcast.data.cache import cache_key
from handcast.evaluation.protocols import FPS, PROTOCOLS
from handcast.evaluation.tables import TextTable
from handcast.files import atomic
from handcast.hands.registry import hand_model
from handcast.models.batching import collate
from handcast.models.coherenthand.quantiser import perplexity
from handcast.models.inputs.observation import Example
from handcast.simulation.actions import ACTIONS
from handcast.simulation.episodes import stage
from handcast.simulation.take import TOUCHING
from handcast.training.features import Features
from handcast.training.presets import find_recipe

# The paper's task. HOT3D has no points, and its shortest clips have 30 frames.
TASK = replace(PROTOCOLS["forecasting"], horizon=29)
DECODERS = {
    "CoherentHand": ("guided", "flow"),
    "LatentAct": ("latentact",) * 2,
    "LatentActDiff": ("diffusion", "latentactdiff"),
}
ERRORS = {"mpjpe_mm": "MPJPE", "mpjpe_pa_mm": "MPJPE-PA", "mpjpe_fa_mm": "MPJPE-FA"}


def train_arms(recipe, data, folder):
    """Arms that are compared see the same number of examples, and share every stage before the one in question."""

    def arm(name, recipe, **options):
        return handcast.train(recipe, data, folder / name, resume=True, **options)

    def longer(name, other):
        stages = {stage.name: stage for stage in recipe.stages}
        return replace(recipe, stages=(replace(stages[name], steps=stages[name].steps + stages[other].steps),))

    guided = arm("guided", recipe)
    arm("latentact", longer("indexer", "flow"), reuse=guided)
    arm("diffusion", recipe, stages=["diffusion"], reuse=guided)
    arm("unguided", replace(recipe, model=replace(recipe.model, vlm=None)), stages=["codebook", "indexer", "flow"])


def score(folder, tests):
    """One seed's figures, by table, row and column."""
    models = {
        name: handcast.load(folder / run, "cpu", decoder, detector=False) for name, (run, decoder) in DECODERS.items()
    }
    flow, unguided, tables = models["CoherentHand"], handcast.load(folder / "unguided", "cpu"), {}
    # They have the same encoders, so each picture need be read only once.
    flow.observer.features = remembered(flow.observer.features)
    for model in (*models.values(), unguided):
        model.observer = flow.observer
    for name, data in tests.items():
        report = handcast.evaluate([*models.values(), unguided], data, TASK, samples=(1, 5))
        single, five, still = report.rows[:-2:2], report.rows[1:-2:2], report.rows[-2]
        refined = handcast.evaluate(list(models.values()), data, TASK, samples=1, refine=True).rows
        rows = {
            decoder: errors(one)
            | {"Jerk": one.jerk_mm, "Best of 5": several.best_average_mm, "Diversity": several.diversity_mm}
            | {"Contact F1": one.contact_f1, "MPJPE, refined": after.mpjpe_mm}
            for decoder, one, several, after in zip(models, single, five, refined, strict=False)
        }
        others = {"Hold still": errors(still), "True motion": {"Jerk": report.true_jerk_mm}}
        tables[f"Decoders, {name}"] = rows | others
        tables[f"VLM guidance, {name}"] = {
            "With": {"Perplexity": code_use(flow, data)} | errors(single[0]),
            "Without": {"Perplexity": code_use(unguided, data)} | errors(single[-1]),
        }
    for given, inputs in (("no point", ()), ("the point too", ("point",))):
        protocol = replace(PROTOCOLS["object"], inputs=(*PROTOCOLS["object"].inputs, *inputs))
        tables[f"Object points, {given}"] = object_cues(flow, tests["simulated"], protocol)
    return tables


def remembered(encode):
    known = {}

    def features(picture):
        if (key := cache_key(picture)) not in known:
            known[key] = encode(picture)
        return known[key]

    return features


def errors(row):
    return {label: getattr(row, name) for name, label in ERRORS.items()}


@torch.no_grad()
def code_use(model, data):
    """The mean perplexity of the levels, over every other episode's first second. A guided codebook gets its VLM."""
    config, features, codes = model.config, Features(model.config, 1), []
    for episode in data[::2]:
        example = Example.of(episode, 0, FPS, config).in_camera()
        if example.future.valid.any():
            example = example._replace(vlm=features.vlm(episode, 0) if config.data.vlm_width else None)
            codes.append(model.network.true_codes(collate([example]), torch.Generator()))
    return perplexity(torch.cat(codes)).mean().item()


def object_cues(model, data, protocol):
    """Penetration is the deepest that the skin gets into the true object, in the frames before that first moves."""
    blind = replace(protocol, inputs=tuple(name for name in protocol.inputs if name != "object"))
    arms = {"Without": (blind, False), "Read": (protocol, False), "Read and kept clear": (protocol, "clear")}
    hand, gaps = hand_model(), {name: [] for name in (*arms, "True motion")}
    for window in protocol.windows(data):
        poses = window.whole.T_world_object
        resting = int((np.abs(poses[1:] - poses[0]).max((1, 2)) < 1e-4).cumprod().sum())
        if not resting:
            continue
        seed_and_index = [int(part) for part in window.past.name.split("-")[1:]]
        body = stage(ACTIONS[window.past.labels["action"]], np.random.default_rng(seed_and_index))[2].body
        futures = {"True motion": window.future}
        for name, (own, refine) in arms.items():
            surface = window.object_points if own is protocol else None
            futures[name] = model.predict(window.past, point=window.point, object_points=surface, refine=refine)[0]
        for name, future in futures.items():
            skin = hand.skin(future.joints, future.valid)[:resting][future.valid[:resting]]
            gaps[name].append(body.distance(poses[0], skin).min())
    rows = {}
    for name, (own, refine) in arms.items():
        row = handcast.evaluate(model, data, own, samples=1, refine=refine).rows[0]
        rows[name] = {"Contact F1": row.contact_f1, "MPJPE": row.mpjpe_mm}
    return {
        name: rows.get(name, {})
        | {"Penetration": 1000 * np.mean(-np.minimum(gap, 0)), "Touches, %": 100 * np.mean(np.array(gap) < TOUCHING)}
        for name, gap in gaps.items()
    }


def timed(folder, data):
    """The median milliseconds of one forecast, without the frozen encoders that all share."""
    models = {name: (handcast.load(folder / run, "cpu", decoder), None) for name, (run, decoder) in DECODERS.items()}
    models["LatentActDiff, 1,000 steps"] = models["LatentActDiff"][0], 1000
    seconds = {name: [] for name in models}
    for window in list(TASK.windows(data[:7])):
        observation = models["CoherentHand"][0].observe(window.past, window.past.text, point=window.point)
        for name, (model, steps) in models.items():
            start = time.perf_counter()
            model.forecast([observation], [window.past], steps=steps)
            seconds[name].append(time.perf_counter() - start)
    return {"Time": {name: {"Milliseconds": 1000 * np.median(times)} for name, times in seconds.items()}}


def summary(seeds):
    """Each cell is the mean over the seeds ± their standard deviation."""
    for title, table in seeds[0].items():
        columns = list(dict.fromkeys(column for row in table.values() for column in row))

        def cell(row, column, title=title):
            values, digits = (
                [seed[title][row].get(column) for seed in seeds],
                3 if "F1" in column else 1 + (column == "Jerk"),
            )
            if None in values:
                return "–"
            return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=len(values) > 1):.{digits}f}"

        yield TextTable(
            [title, *columns], [[row, *(cell(row, c) for c in columns)] for row in table], f"{len(seeds)} seeds."
        )


def kept(path, compute):
    if not path.exists():
        with atomic(path) as draft:
            draft.write_text(json.dumps(compute(), default=float), "utf-8")
    return json.loads(path.read_bytes())


def evenly(data, most):
    return data.subset(np.arange(0, len(data), -(-len(data) // most)))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--simulated", "--hot3d"):
        parser.add_argument(option, type=handcast.Dataset, nargs=2, required=True, metavar=("TRAIN", "TEST"))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--recipe", type=find_recipe, default="motion-study")
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args(arguments)
    (simulated, unseen), (hot3d, real) = options.simulated, options.hot3d
    # The VLM has to see every clip, which is what limits their number.
    data = [evenly(simulated, 880), evenly(hot3d, 505)]
    tests, results = {"simulated": unseen, "HOT3D": real}, []
    for seed in options.seeds:
        folder = options.out / f"seed-{seed}"
        if not (folder / "figures.json").exists():
            train_arms(replace(options.recipe, seed=seed), data, folder)
        if not options.train_only:
            results.append(kept(folder / "figures.json", lambda f=folder: score(f, tests)) | timed(folder, unseen))
    if results:
        with atomic(options.out / "results.md") as draft:
            draft.write_text("\n".join(table.markdown() for table in summary(results)), "utf-8")
        print(options.out / "results.md")


if __name__ == "__main__":
    main()
