"""Damage the text files of real recordings at random. A reader must return, or raise a `HandcastError`, quickly.

python scripts/fuzz.py SECONDS RECORDING_FOLDER...
"""

import json
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from dataclasses import asdict
from pathlib import Path

import trimesh

from handcast import HandcastError, export_to, read, read_surface, simulate
from handcast.data.captions import read_captions
from handcast.readers import find_recordings, read_clips
from handcast.readers.sources import Companions
from handcast.training.presets import RECIPES, find_recipe

ODD = [
    b"",
    b"nan",
    b"NaN",
    b"-Infinity",
    b"1e999",
    b"-1",
    b"0",
    b"9" * 30,
    b"9" * 400,
    b"null",
    b"[]",
    b"{}",
    b'"x"',
    b"true",
]
ODD += [b"\xff\xfe", b"\0", b"\r", b"\n", b"\t", b",", b'"', b"[" * 2000, b"1e300", b"[[1]]"]


def damaged(contents, rng):
    for _ in range(rng.randint(1, 3)):
        # Headers and first rows matter most.
        at = int(len(contents) * rng.random() ** rng.choice([1, 4]))
        token = re.compile(rb'"[^"]*"|[-\w.]+').search(contents, max(0, contents.rfind(b" ", 0, at)) if at % 2 else at)
        lines = contents.splitlines(keepends=True)
        contents = rng.choice(
            [
                contents[: token.start()] + rng.choice(ODD) + contents[token.end() :] if token else contents,
                contents[:at] + rng.choice(ODD) + contents[at + rng.randrange(4) :],
                contents[:at],
                b"".join(rng.choices(lines, k=len(lines))),
            ][: rng.choice([1, 4])]
        )
    return contents


def recordings(folder):
    return [list(read_clips(path, Companions())) for path in find_recordings(folder)]


if __name__ == "__main__":
    rng, end, runs, faults = random.Random(), time.monotonic() + float(sys.argv[1]), 0, set()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        captions, recipe, targets = Path(scratch, "captions.csv"), Path(scratch, "recipe.json"), []
        captions.write_text('video,text\na.mp4,"pour, then stir"\nb.mp4,wave\n')
        recipe.write_text(json.dumps(asdict(RECIPES["world-small"])))
        targets += [(captions, read_captions, captions), (recipe, find_recipe, recipe)]
        table = export_to(next(simulate(1))[:3], Path(scratch, "hands.csv"))
        targets.append((table, read, table))
        for suffix in ("obj", "ply", "stl", "off", "glb"):
            trimesh.creation.box().export(mesh := Path(scratch, f"box.{suffix}"))
            targets.append((mesh, read_surface, mesh))
        for number, source in enumerate(sys.argv[2:]):
            folder = Path(shutil.copytree(source, Path(scratch, str(number)), copy_function=shutil.copyfile))
            targets += [
                (p, recordings, folder) for p in folder.rglob("*") if p.suffix in (".txt", ".json", ".jsonl", ".csv")
            ]
        while time.monotonic() < end:
            path, reader, argument = rng.choice(targets)
            original, start, runs = path.read_bytes(), time.monotonic(), runs + 1
            path.write_bytes(damaged(original, rng))
            try:
                reader(argument)
            except HandcastError:
                pass
            except Exception as error:
                own = [frame for frame in traceback.extract_tb(error.__traceback__) if "handcast" in frame.filename][-1]
                faults.add(f"{path.name}: {type(error).__name__} at {Path(own.filename).name}:{own.lineno}")
            if time.monotonic() - start > 10:
                faults.add(f"{path.name}: over 10 s")
            path.write_bytes(original)
    print(f"{runs} damaged files, {len(faults)} faults", *sorted(faults), sep="\n")
    sys.exit(bool(faults))
