"""A full disk, files that lie about their size, and things that have gone missing. scripts/faults.py does the kills."""

import errno
import io
import struct
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import h5py
import numpy as np
import pytest
from factories import moving_hands, write_egodex

import handcast
from handcast import Dataset, HandcastError
from handcast.data.cache import cached
from handcast.data.writing import DatasetWriter
from handcast.media.images import read_image
from handcast.models.checkpoint import Checkpoint
from handcast.models.handworld.config import HandWorldConfig
from handcast.readers import importing


def test_an_import_that_fills_the_disk_keeps_what_was_finished_and_resumes(tmp_path, cli, monkeypatch):
    for seed in range(6):
        write_egodex(tmp_path / "in" / "task" / f"{seed}.hdf5", moving_hands(seed, 5))
    whole, add = importing.import_folder(tmp_path / "in", tmp_path / "whole", workers=2).dataset, DatasetWriter.add

    def until_full(writer, episode):
        add(writer, episode)
        if len(writer) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(importing, "_SECONDS_BETWEEN_COMMITS", -1)
        patch.setattr(DatasetWriter, "add", until_full)
        assert "No space left" in cli("import", tmp_path / "in", "--out", tmp_path / "out")[2]
    with pytest.raises(HandcastError, match="unfinished"):
        Dataset(tmp_path / "out")
    assert "holds 3 of the 6" in cli("import", tmp_path / "in", "--out", tmp_path / "out")[2]
    assert Dataset(tmp_path / "out").fingerprint == whole.fingerprint


def test_several_writers_of_one_cache_entry_all_read_it_whole():
    def entry(_):
        return np.array(cached(("shared",), lambda: np.arange(300_000)))

    with ThreadPoolExecutor(8) as pool:
        assert all((array == np.arange(300_000)).all() for array in pool.map(entry, range(32)))


def test_a_header_cannot_make_us_allocate(tmp_path, tiny_run):
    with h5py.File(path := write_egodex(tmp_path / "0.hdf5"), "a") as file:
        del file["transforms/camera"]
        file.create_dataset("transforms/camera", (10**10, 4, 4), "f4", chunks=True)
    with pytest.raises(HandcastError, match="over the limit"):
        handcast.read(path)

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "motion.npz", "w") as archive:
        archive.writestr("joints.npy", header.getvalue())
    with pytest.raises(HandcastError, match="over the limit"):
        handcast.read(tmp_path / "motion.npz")

    for side in (12_000, 60_000):
        chunks = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT"
        parts = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
        (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
        with pytest.raises(HandcastError, match="128 megapixels"):
            read_image(tmp_path / "huge.png")

    real = Checkpoint.read(tiny_run / "model.safetensors", "motion model")
    for name in ("width", "flow_blocks", "codes", "history"):
        replace(real, facts=real.facts | {"config": real.facts["config"] | {name: 2**24}}).write(
            tmp_path / "m.safetensors"
        )
        with pytest.raises(HandcastError, match="do not fit"):
            handcast.load(tmp_path / "m.safetensors")


def test_sizes_off_wans_grid_are_refused_with_the_nearest():
    with pytest.raises(HandcastError, match="such as 49"):
        HandWorldConfig(frames=50)
    with pytest.raises(HandcastError, match=r"\[480, 832\]"):
        HandWorldConfig(size=(480, 830))


def test_a_moved_video_names_the_fix(tmp_path, cli):
    path = write_egodex(tmp_path / "in" / "0.hdf5", video_frames=50)
    cli("import", path, "--out", tmp_path / "data")
    path.with_suffix(".mp4").rename(tmp_path / "elsewhere.mp4")
    assert "put it back" in cli("train", "motion-tiny", "--data", tmp_path / "data", "--out", tmp_path / "run")[2]
