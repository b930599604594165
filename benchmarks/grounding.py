"""Score how a sentence sends a hand to its thing in real pictures, and the estimate of depth.

python benchmarks/grounding.py DATA --things DATA/named-things.csv benchmarks/things/held-out.csv --sheets sheets/
python benchmarks/grounding.py DATA --holds benchmarks/things/holds.csv

A table of things has a video, its fov, perhaps a crop, a thing, and its box in the first frame as shares of the whole
picture. A row without a box names a thing that is not there. A table of holds has the frames in which measured hands
first take hold.
"""

import argparse
import csv
import time
from dataclasses import replace
from itertools import groupby, permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

import handcast
from handcast.export.overlay import forecast_frames
from handcast.geometry import field_of_view, invert, project, transform_points
from handcast.geometry.boxes import box_iou
from handcast.grounding.depth import Scene
from handcast.grounding.detector import OpenVocabularyDetector
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.media.footage import open_footage
from handcast.media.images import resize
from handcast.tracking.tracker import track_footage

HORIZON = 60


def rows_of(table):
    with table.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def as_photo(video, fov, crop=None):
    """Its first frame, with the hands that the tracker finds there."""
    return track_footage(open_footage(video, fov, crop=crop).between(0, 1))


def photos_of(data, table, track=as_photo):
    """Each photo of a table of things, with its rows. A row's "box" is in the photo's pixels, or None."""
    for video, group in groupby(rows_of(table), lambda row: row["video"]):
        rows = list(group)
        crop = tuple(map(int, rows[0].get("crop", "").split())) or None
        photo = track(data / video, float(rows[0]["fov"]), crop)
        scale, corner = np.tile(photo.video.upright_size[::-1], 2), np.tile((crop or (0, 0))[:2], 2)
        for row in rows:
            shares = [row[side] for side in ("left", "top", "right", "bottom")]
            row["box"] = np.array(shares, float) * scale - corner if row["left"] else None
        yield photo, rows


def detect(detector, name, picture, words):
    """The cache goes by the detector's `name`."""
    return detector(picture, words)


def remembering(model, memory):
    """The model, with a detector that keeps its answers in a `joblib.Memory`."""
    if detector := model.detector:
        cached = memory.cache(detect, ignore=["detector"])
        model.detector = lambda picture, words: cached(detector, repr(detector), picture, words)
    return model


def enters(prediction, box):
    """Whether the centroid of a hand's fingertips does, as the picture's camera sees it."""
    return is_in(box, prediction.joints[0][prediction.valid[0]][:, FINGERTIPS].mean(1), prediction.observed)


def is_in(box, points, photo):
    pixels = project(photo.intrinsics, points[points[:, 2] > 0])
    return bool(((pixels >= box[:2]) & (pixels <= box[2:])).all(-1).any())


def score_things(model, data, table, sheets):
    own, found, other, reported, seconds, frames = [], [], [], [], [], []
    for photo, rows in photos_of(data, table):
        forecasts, video = [], rows[0]["video"]
        for row in rows:
            start = time.perf_counter()
            prediction = model.predict(photo, text=f"pick up the {row['thing']}", horizon=HORIZON)
            seconds.append((row is rows[0], time.perf_counter() - start))
            if (box := row["box"]) is None:
                reported.append(prediction.target is None)
                continue
            forecasts.append((prediction, box))
            own.append(enters(prediction, box))
            found.append(prediction.target is not None and is_in(box, prediction.target.point[None], photo))
            if not found[-1]:
                print(f"  missed the {row['thing']} in {video}" + ", which was not found" * (not prediction.target))
            if sheets:
                frames.append(resize(list(forecast_frames(prediction, photo, 0))[30], (400, 480)))
        other += [enters(prediction, box) for (prediction, _), (_, box) in permutations(forecasts, 2)]
    first, again = (np.median([s for is_first, s in seconds if is_first == wanted]) for wanted in (True, False))
    print(
        f"{table.name}: finds {sum(found)}; "
        f"enters the named box in {sum(own)} of {len(own)} ({np.mean(own):.0%}); when another thing is "
        f"named, {np.mean(other):.0%} of {len(other)}; {sum(reported)} of {len(reported)} absent things are reported; "
        f"{first:.1f} s for a new picture, and {again:.1f} s for another name in it"
    )
    for start in range(0, len(frames), 12):
        tiles = np.array(frames[start : start + 12] + [0 * frames[0]] * 11)[:12].reshape(3, 4, 400, 480, 3)
        sheets.mkdir(exist_ok=True)
        Image.fromarray(np.hstack(np.hstack(tiles))).save(sheets / f"{table.stem}-{start // 12}.png")


def beside_plain(data, table):
    """The default detector, and the same steps on transformers' own networks, in turn."""
    detectors, seconds, overlaps, right = [OpenVocabularyDetector(plain=plain) for plain in (False, True)], [], [], []
    for photo, rows in photos_of(data, table):
        picture = photo.video[0]
        for step, row in [*((int(row is not rows[0]), row) for row in rows), (2, rows[0])]:
            times, found = [], []
            for detector in detectors:
                start = time.perf_counter()
                best = max(detector(picture, row["thing"]), key=lambda candidate: candidate.score)
                times.append(time.perf_counter() - start)
                found.append(best.box if best.score >= 0.5 else None)
            seconds.append([step, *times])
            if step < 2:
                lacking = sum(box is None for box in found)
                overlaps.append(box_iou(*found) if not lacking else np.nan if lacking == 2 else 0)
                true = row["box"]
                right.append(
                    [box is true if box is None or true is None else box_iou(box, true) > 0.5 for box in found]
                )
    overlaps, seconds = np.array(overlaps), np.array(seconds[1:])
    print(
        f"{table.name}: the same answer for {(~(overlaps < 0.5)).sum()} of {len(overlaps)} names, with a median IoU of "
        f"{np.nanmedian(overlaps):.2f}; right in {np.sum(right, 0)[0]}, and on transformers {np.sum(right, 0)[1]}"
    )
    for step, name in enumerate(("a new picture", "another name", "a name again")):
        own, plain = np.median(seconds[seconds[:, 0] == step, 1:], 0)
        print(f"  {name}: {1000 * own:.0f} ms against {1000 * plain:.0f}, {plain / own:.1f} times as fast")


def score_holds(data, table):
    """The point is the fingertips' centroid as they take hold. Its pixel is given, and its depth estimated."""
    errors, tilts = {}, {}
    for row in rows_of(table):
        episode, frame = handcast.read(data / f"{row['episode']}.hdf5"), int(row["frame"])
        point = episode.joints[frame, SIDES.index(row["hand"]), FINGERTIPS].mean(0)
        photo = as_photo(data / f"{row['episode']}.mp4", field_of_view(episode.intrinsics, episode.size))
        half, up = episode[: frame // 2 + 1], episode.up @ episode.T_world_camera[0, :3, :3]
        scenes = {
            "the first picture alone": (photo, 0),
            "the same, without its hands": (replace(photo, valid=0 * photo.valid, causal_joints=None), 0),
            "the same, without its edges": (replace(photo, video=None), 0),
            "the same, with measured up": (replace(photo, up=up), 0),
            "the first frame, with measured hands": (replace(episode[:1], up=None), 0),
            "the first frame, with measured hands and up": (episode[:1], 0),
            "halfway there, with those": (replace(half, camera_translation_known=False), frame // 2),
            "halfway there, with the camera's travel too": (half, frame // 2),
        }
        for name, (past, now) in scenes.items():
            true = transform_points(invert(episode.T_world_camera[now]), point[None])[0]
            placed = Scene(past).place(project(episode.intrinsics, true))
            errors.setdefault(name, []).append(abs(placed.depth - true[2]))
            if past is photo:
                errors.setdefault("a fixed 0.5 m", []).append(abs(0.5 - true[2]))
                tilts[row["episode"]] = np.degrees(np.arccos(placed.up @ up))
    for name, own in errors.items():
        print(f"{name}: depth is off by a median of {100 * np.median(own):.1f} cm, and at most {100 * max(own):.1f}")
    print(f"{len(own)} holds; from the first picture, up is off by a median of {np.median(list(tilts.values())):.1f}°")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="motion-small")
    parser.add_argument("--things", type=Path, nargs="*", default=[])
    parser.add_argument("--holds", type=Path)
    parser.add_argument("--sheets", type=Path, help="a folder for each forecast's overlay after one second")
    parser.add_argument("--knock-out", choices=("detector", "verifier"))
    parser.add_argument("--beside-plain", action="store_true", help="compare the detector with itself on transformers")
    arguments = parser.parse_args()
    model = handcast.load(arguments.model, detector=False if arguments.knock_out == "detector" else None)
    if arguments.knock_out == "verifier":
        # With this constant, as many of the absent things in tuning.csv are reported as with the verifier.
        model.detector._verifier = SimpleNamespace(
            look=lambda crops: [0] * len(crops), log_odds=lambda crops, words: -5.5
        )
    for things in arguments.things:
        if arguments.beside_plain:
            beside_plain(arguments.data, things)
        else:
            score_things(model, arguments.data, things, arguments.sheets)
    if arguments.holds:
        score_holds(arguments.data, arguments.holds)
