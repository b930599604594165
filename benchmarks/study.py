"""Test CoherentHand's claims at a small size: its decoder, its VLM guidance, and the object cues that it proposes.

python benchmarks/study.py --simulated data/seed-0 data/seed-4 --hot3d data/hot3d-train data/hot3d-val --out runs/study

Each pair is data to train on, and data to score. Run it again to resume. docs/results.md describes it.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import handcast
from handcast.evaluation.protocols import FPS, PROTOCOLS
from handcast.evaluation.sheets import Sheet
from handcast.files import atomic
from handcast.hands.registry import hand_model
from handcast.models.batching import Track
from handcast.models.motion.batches import Batch, Example, Query
from handcast.models.motion.model import MotionModel
from handcast.models.motion.network import STAGES, MotionNetwork
from handcast.models.motion.quantiser import perplexity
from handcast.simulation.actions import ACTIONS
from handcast.simulation.episodes import stage
from handcast.simulation.take import TOUCHING
from handcast.training.features import Features
from handcast.training.recipes import find_recipe

# The paper's task. HOT3D has no points, and its shortest clips have 30 frames.
TASK = replace(PROTOCOLS["forecasting"], horizon=29)
DECODERS = {
    "Flow": ("guided", "flow"),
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
    arm("no-objects", longer("flow", "objects"), reuse=guided)
    arm("unguided", replace(recipe, model=replace(recipe.model, vlm=None)), stages=STAGES)


def load(run, decoder="flow", raw=False):
    """`raw` leaves out what we add after any decoder: the smoother, steering and joint limits."""
    network = handcast.load(run, "cpu", decoder).network
    if raw:
        plain = MotionNetwork(replace(network.config, smoothing=0.0, steer=False))
        plain.load_state_dict(network.state_dict())
        network, plain.trained = plain, network.trained
    return MotionModel(network, run.name, decoder)


def score(folder, tests):
    """One seed's figures, by table, row and column."""
    models = {name: load(folder / run, decoder) for name, (run, decoder) in DECODERS.items()}
    models |= {f"{name}, raw": load(folder / run, decoder, raw=True) for name, (run, decoder) in DECODERS.items()}
    unguided, tables = load(folder / "unguided"), {}
    for name, data in tests.items():
        report = handcast.evaluate([*models.values(), unguided], data, TASK, samples=(1, 5))
        single, five = report.rows[:-2:2], report.rows[1:-2:2]
        rows = [errors(row) | {"Jerk": row.jerk_mm} for row in (*single, report.rows[-2])]
        for row, several in zip(rows, five, strict=False):
            row |= {"Best of 5": several.best_average_mm, "Diversity": several.diversity_mm}
        for row, own in zip(rows, (*single, report.rows[-2]), strict=True):
            row |= {} if own.unseen_average_mm is None else {"Unseen hands": own.unseen_average_mm}
        tables[f"Decoders, {name}"] = dict(zip(models, rows, strict=False)) | {
            "Hold still": rows[-1],
            "True motion": {"Jerk": report.true_jerk_mm},
        }
        tables[f"VLM guidance, {name}"] = {
            "With": {"Perplexity": code_use(models["Flow"], data)} | errors(single[0]),
            "Without": {"Perplexity": code_use(unguided, data)} | errors(single[-1]),
        }
    cued = {
        "Without": load(folder / "no-objects"),
        "Read": load(folder / "guided"),
        "Read and kept clear": models["Flow"],
    }
    cued["Read"].network.kept_clear = lambda samples, surface: samples
    for given, inputs in (("no point", ()), ("the point too", ("point",))):
        protocol = replace(PROTOCOLS["object"], inputs=(*PROTOCOLS["object"].inputs, *inputs))
        tables[f"Object points, {given}"] = object_cues(cued, tests["simulated"], protocol)
    return tables


def errors(row):
    return {label: getattr(row, name) for name, label in ERRORS.items()}


@torch.no_grad()
def code_use(model, data):
    """The mean perplexity of the levels, over every other episode's first second. A guided codebook gets its VLM."""
    config, features, codes = model.config, Features(model.config, 1), []
    for episode in data[::2]:
        example = Example.of(Query(Track.observed(episode, 0, FPS, config.history)), episode, 0, FPS, config)
        example = replace(example.in_camera(), vlm=features.vlm(episode) if config.seen.vlm_width else None)
        if example.future.valid.any():
            codes.append(model.network.true_codes(Batch.of([example]), torch.Generator()))
    return perplexity(torch.cat(codes)).mean().item()


def object_cues(models, data, protocol):
    """Penetration is the deepest that the skin gets into the true object, in the frames before that first moves."""
    report, hand = handcast.evaluate(list(models.values()), data, protocol, samples=1), hand_model()
    gaps = {name: [] for name in (*models, "True motion")}
    for window in protocol.windows(data):
        poses = window.whole.T_world_object
        resting = int((np.abs(poses[1:] - poses[0]).max((1, 2)) < 1e-4).cumprod().sum())
        if not resting:
            continue
        seed_and_index = [int(part) for part in window.past.name.split("-")[1:]]
        body = stage(ACTIONS[window.past.labels["action"]], np.random.default_rng(seed_and_index))[2].body
        futures = {"True motion": window.future}
        for name, model in models.items():
            surface = window.object_points if model.reads_objects else None
            futures[name] = model.predict(window.past, point=window.point, object_points=surface)[0]
        for name, future in futures.items():
            skin = hand.skin(future.joints, future.valid)[:resting][future.valid[:resting]]
            gaps[name].append(body.distance(poses[0], skin).min())
    rows = {
        name: {"Contact F1": row.contact_f1, "MPJPE": row.mpjpe_mm}
        for name, row in zip(models, report.rows, strict=False)
    }
    return {
        name: rows.get(name, {})
        | {"Penetration": 1000 * np.mean(-np.minimum(gap, 0)), "Touches, %": 100 * np.mean(np.array(gap) < TOUCHING)}
        for name, gap in gaps.items()
    }


def timed(folder, data):
    """The median milliseconds of one forecast, without the frozen encoders that all share."""
    models = {name: (load(folder / run, decoder), None) for name, (run, decoder) in DECODERS.items()}
    models["LatentActDiff, 1,000 steps"] = models["LatentActDiff"][0], 1000
    seconds = {name: [] for name in models}
    for window in list(TASK.windows(data[:7])):
        query = models["Flow"][0].query(window.past, window.past.text, window.point)
        for name, (model, steps) in models.items():
            start = time.perf_counter()
            model.answer([query], [window.past], steps=steps)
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

        yield Sheet(
            [title, *columns], [[row, *(cell(row, c) for c in columns)] for row in table], f"{len(seeds)} seeds."
        )


def kept(path, compute):
    if not path.exists():
        with atomic(path) as draft:
            draft.write_text(json.dumps(compute(), default=float), "utf-8")
    return json.loads(path.read_bytes())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--simulated", "--hot3d"):
        parser.add_argument(option, type=handcast.Dataset, nargs=2, required=True, metavar=("TRAIN", "TEST"))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--recipe", type=find_recipe, default="motion-study")
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args(arguments)
    (simulated, unseen), (hot3d, real) = options.simulated, options.hot3d
    # The VLM has to see every clip, which is what limits their number.
    data = [simulated.subset(np.arange(len(simulated))[:880]), hot3d.subset(np.arange(0, len(hot3d), 2))]
    tests, results = {"simulated": unseen, "HOT3D": real}, []
    for seed in options.seeds:
        folder = options.out / f"seed-{seed}"
        if not (folder / "figures.json").exists():
            train_arms(replace(options.recipe, seed=seed), data, folder)
        if not options.train_only:
            results.append(kept(folder / "figures.json", lambda f=folder: score(f, tests)) | timed(folder, unseen))
    if results:
        with atomic(options.out / "results.md") as draft:
            draft.write_text("\n".join(sheet.markdown() for sheet in summary(results)), "utf-8")
        print(options.out / "results.md")


if __name__ == "__main__":
    main()
