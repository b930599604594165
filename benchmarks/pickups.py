"""Score whole pick-ups on real photos, and draw forecasts to look at.

python benchmarks/pickups.py motion-small DATA --cache cache/ --sheets sheets/
python benchmarks/pickups.py motion-small DATA --cache cache/ --sheets sheets/ --verbs

Each thing of DATA/named-things.csv is asked for twice: with the middle of its box as the point, and by the sentence
alone. A pick-up succeeds if one hand does all of these. A hand that does not arrive fails them all.

arrives: its fingertips' centroid comes within 3 cm of the point. From the sentence alone: it has contact while that
  centroid is inside the labelled box, as the camera sees it, and before it has moved the thing.
closes: from thumb tip to index tip, its median from the hold on is 15 mm under its widest until then.
keeps: it has contact in every frame from the hold to the end.
carries: the thing ends 8 cm from where it was.
"""

import argparse
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from grounding import as_photo, is_in, photos_of, remembering
from joblib import Memory
from PIL import Image

import handcast
from handcast.export.overlay import forecast_frames
from handcast.geometry.cameras import in_front, project
from handcast.grounding.depth import Scene
from handcast.hands.skeleton import FINGERTIPS
from handcast.media.images import resize
from handcast.media.overlay import draw_caption

# Metres.
ARRIVED, CLOSED, CARRIED, UNMOVED = 0.03, 0.015, 0.08, 0.02
# {0} is the thing, and {1} another in the same photo.
SENTENCES = (
    "pick up the {0}",
    "push the {0}",
    "pour the {0} into the {1}",
    "put the {0} next to the {1}",
    "shake the {0}",
    "open the {0}",
    "wipe the {0}",
    "put the {0} in the {1}",
    "pass the {0} to the other hand",
    "turn the {0}",
)
FORECASTS, COLUMNS, ROWS, TILE = 30, 6, 5, 300


class Steps(NamedTuple):
    arrives: bool = False
    closes: bool = False
    keeps: bool = False
    carries: bool = False


def steps_of(prediction, point, box):
    """Those of sample 0's better hand. Without a `point`, it goes by the box."""
    if prediction.target is None:
        return Steps()
    moved = np.linalg.norm(prediction.T_world_object[0, :, :3, 3] - prediction.target.point, axis=-1)
    best = Steps()
    for side in np.flatnonzero(prediction.valid[0, 0]):
        joints, touching = prediction.joints[0, :, side], prediction.contacts[0, :, side].max(-1) > 0.5
        tips, aperture = joints[:, FINGERTIPS].mean(1), np.linalg.norm(joints[:, 4] - joints[:, 8], axis=-1)
        if point is None:
            there = touching & (moved < UNMOVED) & [is_in(box, tip[None], prediction.observed) for tip in tips]
        else:
            there = np.linalg.norm(tips - point, axis=-1) < ARRIVED
        if there.any():
            hold = there.argmax() + touching[there.argmax() :].argmax()
            closes = aperture[: hold + 1].max() - np.median(aperture[hold:]) >= CLOSED
            best = max(best, Steps(True, closes, touching[hold:].all(), moved[-1] >= CARRIED), key=sum)
    return best


def score(model, photos, horizon, sheets):
    for mode in ("point", "sentence"):
        results, strips = [], []
        for photo, row in ((photo, row) for photo, rows in photos for row in rows):
            box = row["box"]
            point = Scene(photo).place((box[:2] + box[2:]) / 2).point if mode == "point" else None
            prediction = model.predict(photo, text=f"pick up the {row['thing']}", point=point, horizon=horizon)
            results.append(steps := steps_of(prediction, point, box))
            failed = ", ".join(name for name, passed in steps._asdict().items() if not passed)
            if failed:
                print(f"  the {row['thing']} in {row['video']} fails: {failed if steps.arrives else 'arrives'}")
            if sheets:
                strips.append(strip(prediction, f"fails: {failed}" if failed else "succeeds"))
        shares = ", ".join(
            f"{name} {share:.0%}" for name, share in zip(Steps._fields, np.mean(results, 0), strict=True)
        )
        whole = np.all(results, 1)
        print(f"from the {mode}: {shares}; the whole pick-up {whole.sum()} of {len(whole)} ({whole.mean():.0%})")
        save_sheets(strips, sheets, mode)


def draw_verbs(model, photos, horizon, sheets):
    """The verbs take the things in turn. One that needs a second thing passes over a thing that is alone."""
    things = cycle([(photo, rows[i:] + rows[:i]) for photo, rows in photos for i in range(len(rows))])
    strips = []
    for sentence in islice(cycle(SENTENCES), FORECASTS):
        photo, rows = next(pair for pair in things if len(pair[1]) > 1 or "{1}" not in sentence)
        prediction = model.predict(photo, text=sentence.format(*(row["thing"] for row in rows)), horizon=horizon)
        strips.append(strip(prediction, "" if prediction.target else "not found"))
    save_sheets(strips, sheets, "verbs")


def strip(prediction, remark):
    """Overlay frames at even steps, to the last, cut to where the hands go."""
    wanted = np.linspace(0, prediction.joints.shape[1], COLUMNS + 1)[1:].round()
    tiles = np.zeros((COLUMNS, TILE, TILE, 3), np.uint8)
    for number, frame in enumerate(forecast_frames(prediction, prediction.observed, 0)):
        if number in wanted:
            tile = resize(frame[square_around(prediction, frame.shape[:2])], (TILE, TILE)).copy()
            draw_caption(tile, f"{number / prediction.fps:.1f} s")
            tiles[wanted == number] = tile
    draw_caption(tiles[0], prediction.observed.text, (0, TILE))
    if remark:
        draw_caption(tiles[-1], remark, (0, TILE))
    return np.hstack(tiles)


def square_around(prediction, size):
    """The part of a picture of this size that holds the path of the fingertips that move most."""
    photo, tips = prediction.observed, prediction.joints[0][..., FINGERTIPS, :].mean(-2)
    path = tips[:, (np.ptp(tips, axis=0).max(-1) * prediction.valid[0, 0]).argmax()]
    pixels = (project(photo.intrinsics, in_front(path, 0.05))[:, ::-1] * size / photo.size).clip(0, size)
    side = int(min(np.ptp(pixels, axis=0).max() + 0.5 * min(size), min(size)))
    top, left = ((pixels.min(0) + pixels.max(0) - side) / 2).clip(0, np.subtract(size, side)).astype(int)
    return np.s_[top : top + side, left : left + side]


def save_sheets(strips, folder, name):
    for start in range(0, len(strips), ROWS):
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.vstack(strips[start : start + ROWS])).save(folder / f"{name}-{start // ROWS}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--sheets", type=Path, help="a folder for contact sheets, with a row for each forecast")
    parser.add_argument("--verbs", action="store_true", help="draw thirty forecasts across the verbs, and score none")
    parser.add_argument("--cache", type=Path, help="keeps tracks and detections; empty it when their code changes")
    parser.add_argument("--horizon", type=int, default=None, help="frames, in place of auto")
    arguments = parser.parse_args()
    if arguments.verbs and not arguments.sheets:
        parser.error("--verbs draws sheets; give a folder with --sheets")
    memory = Memory(arguments.cache, verbose=0)
    model = remembering(handcast.load(arguments.model), memory)
    tracked = photos_of(arguments.data, arguments.data / "named-things.csv", memory.cache(as_photo))
    photos = [(photo, [row for row in rows if row["box"] is not None]) for photo, rows in tracked]
    (draw_verbs if arguments.verbs else score)(model, photos, arguments.horizon or "auto", arguments.sheets)
