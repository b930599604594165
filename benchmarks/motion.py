"""Score a motion model on the figures of its model card. Any of the data sets may be left out.

python benchmarks/motion.py motion-small --dexycb data/dexycb-val --hot3d data/hot3d-val --egodex data/egodex \
    --simulated data/simulated-test --manipnet data/manipnet-val --kitchens data/kitchens-val
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import handcast
from handcast.evaluation import metrics
from handcast.evaluation.protocols import PROTOCOLS
from handcast.evaluation.tables import cell
from handcast.geometry import invert
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import FINGERTIPS, KEY_JOINTS, LIMITS

HAND = hand_model()
# HOT3D's shortest clips have 30 frames.
FIRST_PICTURE = replace(PROTOCOLS["photo"], horizon=29)


def table_row(model, name, data, protocol, refine=None):
    report = handcast.evaluate(model, data, protocol, refine=refine)
    row, still, _ = report.rows
    gap = row.differences[still.name]["average_mm"]
    print(
        f"{name}, {report.protocol.name}, {report.windows_with_observed_hands} windows: "
        f"{row.average_mm:.1f} mm at K=1, {row.best_average_mm:.1f} at best of 5, hold still {still.average_mm:.1f}, "
        f"paired {gap.mean:+.1f} ({cell(gap.low)} to {cell(gap.high)}); unseen hands in "
        f"{report.windows_with_unseen_hands} windows, {cell(row.unseen_average_mm)} mm; "
        f"jerk {row.jerk_mm:.2f} against {report.true_jerk_mm:.2f}; contact F1 {row.contact_f1}",
        flush=True,
    )


def camera(model, data, protocol):
    """The forecast camera's mean error, against that of one that stays still, wherever the truth is known."""
    windows = [window for window in protocol.windows(data) if window.whole.camera_known_from(0)[-1, 1]]
    pasts, errors = [replace(window.past, video=None) for window in windows], []
    for window, prediction in zip(windows, model.predict(pasts, horizon=protocol.horizon), strict=True):
        guesses = np.stack(np.broadcast_arrays(prediction.T_world_camera[0], window.past.T_world_camera[-1]))
        misses = invert(guesses) @ window.future.T_world_camera
        turns = Rotation.from_matrix(misses[..., :3, :3].reshape(-1, 3, 3)).magnitude().reshape(2, -1)
        shifts = np.linalg.norm(misses[..., :3, 3], axis=-1) * (1 if window.past.camera_translation_known else np.nan)
        errors.append([np.degrees(turns.mean(1)), 1000 * shifts.mean(1)])
    (turn, still_turn), (shift, still_shift) = np.nanmean(errors, 0)
    print(f"  the camera is {turn:.2f}° and {shift:.1f} mm off; a still one {still_turn:.2f}° and {still_shift:.1f} mm")


def past_limits(predictions):
    """The most degrees by which any joint of a hand that takes part is past its limit."""
    worst = 0.0
    for prediction in predictions:
        valid = torch.tensor(prediction.valid)
        angles = np.degrees(HAND.angles(HAND.fit(torch.tensor(prediction.joints), valid).pose.fingers)[valid].numpy())
        worst = max(worst, np.maximum(LIMITS[..., 0] - angles, angles - LIMITS[..., 1]).max())
    return worst


def travel(joints, start):
    """How far each hand's wrist and fingertips get from where they were, on average over those six."""
    return np.linalg.norm(joints[..., KEY_JOINTS, :] - start[:, KEY_JOINTS], axis=-1).mean(-1).max(0)


def still_hands(model, data):
    windows, moved = list(PROTOCOLS["context"].windows(data)), []
    predictions = model.predict([window.past for window in windows])
    for window, prediction in zip(windows, predictions, strict=True):
        last = window.past.joints[-1]
        resting = (travel(window.whole.joints, last) < 0.01) & window.whole.valid.all(0)
        moved += travel(prediction.joints[0], last)[resting].tolist()
    moved = 1000 * np.array(moved)
    print(f"  {len(moved)} resting hands move {moved.mean():.1f} mm; {np.mean(moved < 20):.1%} stay under 20 mm")
    print(f"  joints are at most {past_limits(predictions):.1f}° past their limits")


def passes_through_points(model, data, protocol):
    """Of the reaches that end within the horizon."""
    windows = [w for w in protocol.windows(data) if w.point is not None and 0 <= w.future.point_frame < len(w.future)]
    predictions = model.predict([w.past for w in windows], point=[w.point for w in windows])
    misses = [
        np.linalg.norm(p.joints[0][p.valid[0]][:, FINGERTIPS].mean(1) - w.point, axis=-1).min()
        for w, p in zip(windows, predictions, strict=True)
    ]
    print(f"  {np.mean(np.array(misses) < 0.03):.1%} of {len(misses)} reaches pass within 3 cm of their point")


def shuffled_inputs(model, data, protocol):
    """Average distance when each input in turn comes from another episode."""
    windows = list(protocol.windows(data))
    others = windows[len(windows) // 2 + 1 :] + windows[: len(windows) // 2 + 1]
    pairs = list(zip(windows, others, strict=True))

    def error(pasts, **options):
        predictions = model.predict(pasts, horizon=protocol.horizon, **options)
        futures = zip(predictions, windows, strict=True)
        return 1000 * np.nanmean([metrics.average_distance(p.joints[0], w.future.joints, w.scored) for p, w in futures])

    pasts = [window.past for window in windows]
    errors = {
        "own inputs": error(pasts),
        "another picture": error([replace(w.past, video=other.past.video) for w, other in pairs]),
        "another sentence": error(pasts, text=[other.past.text for other in others]),
    }
    if all(window.whole.point is not None for window in windows):
        errors["own point"] = error(pasts, point=[w.whole.point for w in windows])
        errors["another point"] = error(pasts, point=[other.whole.point for other in others])
    print("  " + ", ".join(f"{name} {value:.1f} mm" for name, value in errors.items()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for option in ("--dexycb", "--hot3d", "--egodex", "--simulated", "--manipnet", "--kitchens"):
        parser.add_argument(option, type=handcast.Dataset)
    arguments = parser.parse_args()
    # As in `evaluate`, the model reads the pictures itself.
    model = handcast.load(arguments.model, detector=False)
    if data := arguments.dexycb:
        table_row(model, "DexYCB", data, "history")
        table_row(model, "DexYCB, unrefined", data, "history", refine=False)
        passes_through_points(model, data, replace(PROTOCOLS["history"], inputs=("hands", "point")))
    if data := arguments.simulated:
        table_row(model, "Simulated", data, "photo")
        table_row(model, "Simulated", data, "forecasting")
        table_row(model, "Simulated, unrefined", data, "forecasting", refine=False)
        passes_through_points(model, data, PROTOCOLS["forecasting"])
        shuffled_inputs(model, data, PROTOCOLS["photo"])
    if data := arguments.hot3d:
        table_row(model, "HOT3D", data, FIRST_PICTURE)
        shuffled_inputs(model, data, FIRST_PICTURE)
        print(f"  joints are at most {past_limits(model.predict([e[:1] for e in data])):.1f}° past their limits")
    if data := arguments.egodex:
        table_row(model, "EgoDex", data, "context")
        still_hands(model, data)
        camera(model, data, PROTOCOLS["context"])
    if data := arguments.manipnet:
        table_row(model, "ManipNet", data, "history")
    if data := arguments.kitchens:
        table_row(model, "Kitchens", data, "history")
        camera(model, data, PROTOCOLS["history"])
