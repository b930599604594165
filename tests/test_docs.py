"""Runs each page's `handcast` commands and Python, in order, on tiny models and made-up files of the names they use."""

import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import trimesh
from factories import full_episode, numbered_frames, unavailable, write_egodex, write_hand_urdf
from PIL import Image

import handcast
from handcast.cli.commands import view
from handcast.evaluation import video
from handcast.export import overlay
from handcast.hands.orders import ORDERS
from handcast.media.video import write_video
from handcast.models import loading
from handcast.models.encoders import PIXELS, ImageEncoder
from handcast.tracking import folders, tracker
from handcast.tracking.networks import network_files
from handcast.training.presets import RECIPES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need files that cannot be made up: the authors' weights, MANO, and whole public data sets.
NEEDS_DOWNLOADS = re.compile(r'Zachary18|"mano"|hot3d|dexycb|hdepic')
SMALLER = {"--episodes": "4", "--steps": "1"}
# Four episodes cannot be split four ways. tests/evaluation/test_tables.py runs that command on data that can.
TOO_FEW = "reproduce coherenthand"


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def files(tmp_path_factory, tiny_run, tiny_world, tiny_model):
    folder = tmp_path_factory.mktemp("docs")
    (folder / "weights").mkdir()
    for name, run in (("motion-small", tiny_run), ("motion-sim", tiny_run), ("world-small", tiny_world)):
        shutil.copy(run / "model.safetensors", folder / f"weights/{name}.safetensors")
    Image.fromarray(numbered_frames(1)[0]).save(folder / "photo.jpg")
    for name in ("clip.mp4", *(f"clips/{n}.mp4" for n in range(5))):
        write_video(folder / name, numbered_frames(50), 30)
    (folder / "takes").mkdir()
    np.save(folder / "takes/0.npy", 1000 * full_episode().joints[:, :, np.argsort(ORDERS["mano"])])
    (folder / "captions.csv").write_text("video,text\n0.mp4,pick up the mug\n")
    write_egodex(folder / "episode.hdf5", video_frames=50)
    for part in ("part1", "test"):
        write_egodex(folder / f"egodex/{part}/task/0.hdf5", full_episode(0, 62).joints, video_frames=62)
    trimesh.creation.box([0.08] * 3).apply_translation([0, 0.1, 0.5]).export(folder / "mug.ply")
    write_hand_urdf(folder / "hand.urdf")
    (folder / "forecast").mkdir()
    tiny_model.predict(full_episode()[:13]).save(folder / "forecast/motion.npz")
    np.savez(folder / "mine.npz", joints=np.ones((4, 1, 30, 2, 21, 3)).cumsum(-2))
    return folder


@pytest.fixture
def workplace(files, tmp_path, monkeypatch):
    try:
        network_files()
    except handcast.HandcastError as error:
        unavailable(str(error))

    def tracked(footage, *_):
        """The real tracker would find no hands in these pictures."""
        joints = full_episode(0, len(footage.video)).joints
        return handcast.Episode(joints, video=footage.video, intrinsics=footage.intrinsics, source="model-labelled")

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setattr(loading, "BUNDLED", files / "weights")
    for module in (tracker, folders):
        monkeypatch.setattr(module, "track_footage", tracked)
    for module in (folders, overlay):
        monkeypatch.setattr(module, "in_parallel", lambda function, items, *_: (function(item) for item in items))
    monkeypatch.setattr(video, "ImageEncoder", lambda name, size, device: ImageEncoder(PIXELS, 32))
    monkeypatch.setattr(view, "sleep", interrupt)
    for name in list(RECIPES):
        monkeypatch.setitem(RECIPES, name, RECIPES[name.split("-")[0] + "-tiny"].with_steps(1))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, workplace, cli):
    text, episode = page.read_text("utf-8"), full_episode()
    if "--out forecast/" in text:
        shutil.rmtree("forecast")
    for name in ("data/mine", "data/simulated"):
        if f"--out {name}" not in text:
            handcast.Dataset.write(name, map(full_episode, range(2)))
    names = {"handcast": handcast, "episode": episode, "motion": episode, "rgb": episode.video[0], "future": episode}
    now = -1 if "push_joints" in text else slice(None)
    names |= {name: getattr(episode, name)[now] for name in ("joints", "valid", "T_world_camera")}
    for language, block in blocks(page):
        if language == "python" and not NEEDS_DOWNLOADS.search(block):
            exec(block, names)
        for line in block.splitlines() if language == "sh" else ():
            if line.startswith("handcast ") and not NEEDS_DOWNLOADS.search(line) and TOO_FEW not in line:
                words = shlex.split(re.sub(r"--size \d+ \d+", "--size 64 112", line), comments=True)
                words = [SMALLER.get(before, word) for before, word in pairwise(words)]
                code, _, notes = cli(*words)
                assert code == (130 if words[0] == "view" else 0), f"{line}\n{notes}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_the_api_page_has_every_public_name():
    assert set(re.findall(r"^\| `([A-Za-z_]+)[(`]", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)) >= set(
        handcast.__all__
    )
