"""Work on a local Dask cluster, whose workers die."""

import os
import signal
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import LocalCluster
from factories import moving_hands, numbered_frames, unavailable

from handcast import Dataset, HandcastError
from handcast.clusters import on_cluster
from handcast.media.video import write_video
from handcast.parallel import in_parallel
from handcast.tracking import folders
from handcast.tracking.networks import network_files


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
    ):
        yield cluster.scheduler_address


def test_a_folder_is_tracked_whole_though_a_worker_is_killed_midway(address, cli, tmp_path, monkeypatch):
    try:
        network_files()
    except HandcastError as error:
        unavailable(str(error))
    mark = tmp_path / "killed"

    def fragile(*arguments):
        from handcast.tracking.folders import _track_file

        if arguments[-1].video.name == "1.mp4" and not mark.exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return _track_file(*arguments)

    monkeypatch.chdir(tmp_path)
    for number in range(3):
        write_video(f"clips/{number}.mp4", numbered_frames(3 + number), 30)
    monkeypatch.setattr(folders, "_track_file", fragile)
    assert cli("track", "clips", "--out", "data", "--fov", 70, "--cluster", address)[0] == 0
    assert int(mark.read_text()) != os.getpid()
    assert [(e.name, len(e.video)) for e in Dataset("data")] == [(f"{n}.mp4", 3 + n) for n in range(3)]


def test_an_item_that_kills_every_worker_is_given_up_and_the_rest_go_on(address):
    def work(number):
        return os._exit(1) if number == 1 else number

    with on_cluster(address):
        assert list(in_parallel(work, range(3), None, lambda number: "died")) == [0, "died", 2]


def test_a_folder_is_imported(address, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("takes").mkdir()
    for number in range(3):
        np.save(f"takes/{number}.npy", moving_hands(number, 5))
    assert cli("import", "takes", "--out", "data", "--fps", 60, "--cluster", address)[0] == 0
    assert [(e.name, e.fps) for e in Dataset("data")] == [(f"{n}", 60) for n in range(3)]


def test_an_address_of_no_known_kind_is_refused(cli, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(3))
    assert "tcp://HOST:PORT" in cli("import", tmp_path, "--out", tmp_path / "data", "--cluster", "slurm")[2]
