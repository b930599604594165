import os
from pathlib import Path

import pytest
from hypothesis import settings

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
