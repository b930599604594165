import os
import subprocess
import sys
from pathlib import Path

import pytest
from factories import full_episode
from hypothesis import settings

import handcast
from handcast.cli import main

settings.register_profile("handcast", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("handcast")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings."""
    folder = Path(os.environ.get("HANDCAST_TEST_DATA", "/nonexistent"))
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (folder / "egodex").is_dir():
        pytest.skip("HANDCAST_TEST_DATA does not name the folder of real recordings")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HANDCAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli(capsys):
    """Run the command line in this process. Gives the exit code, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code
        return (code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, private_cache):
    return handcast.Dataset.write(tmp_path_factory.mktemp("data") / "made-up", map(full_episode, range(8)))


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, dataset):
    return handcast.train("motion-tiny", dataset, tmp_path_factory.mktemp("runs") / "tiny", steps=30).parent


@pytest.fixture(scope="session")
def tiny_diffusion(tmp_path_factory, dataset, tiny_run):
    out = tmp_path_factory.mktemp("runs") / "diffusion"
    return handcast.train("motion-tiny", dataset, out, stages=["diffusion"], reuse=tiny_run, steps=20).parent


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    return handcast.load(tiny_run, device="cpu")


@pytest.fixture(scope="session")
def tiny_world(tmp_path_factory, dataset):
    return handcast.train("world-tiny", dataset, tmp_path_factory.mktemp("runs") / "world", steps=6).parent


@pytest.fixture(scope="session")
def dexycb_val(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("dexycb") / "val"
    example = Path(__file__).parent.parent / "examples" / "dexycb.py"
    subprocess.run([sys.executable, example, real_data / "dexycb" / "val.npz", out], check=True)
    return handcast.Dataset(out)
