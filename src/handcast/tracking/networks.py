"""The two files of MediaPipe's hand networks (Google, Apache-2.0), fetched once and checked by hash."""

import hashlib
import os
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from handcast.downloads import run_download
from handcast.errors import HandcastError
from handcast.files import PathLike, atomic, cache_folder

WHEEL, _WHEEL_BYTES = "mediapipe==0.10.21", 35_600_000
PALM, LANDMARKS = "palm_detection_full.tflite", "hand_landmark_full.tflite"
_SHA256 = {
    PALM: "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54",
    LANDMARKS: "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3",
}


def network_files(folder: PathLike | None = None) -> dict[str, bytes]:
    """The networks from `folder`, else from the one in `HANDCAST_NETWORKS`, else from the cache."""
    if folder := folder or os.environ.get("HANDCAST_NETWORKS"):
        files = _read(Path(folder))
        if faulty := [name for name in _SHA256 if name not in files]:
            raise HandcastError(f"{folder} lacks {faulty[0]}, or has another version; take it from {WHEEL}")
        return files
    cache = cache_folder() / "networks"
    if len(files := _read(cache)) < len(_SHA256):
        _download(cache)
        files = network_files(cache)
    return files


def _read(folder: Path) -> dict[str, bytes]:
    found = ((name, path.read_bytes()) for name in _SHA256 for path in folder.rglob(name))
    return {name: data for name, data in found if hashlib.sha256(data).hexdigest() == _SHA256[name]}


def _download(cache: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # The wheel is only opened, never installed, so one platform's serves them all.
        wanted = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "--platform=manylinux_2_28_x86_64"]
        quiet = ["--no-input", "--disable-pip-version-check"]
        try:
            run_download(
                f"the hand networks, in Google's {WHEEL} wheel",
                ["-m", "pip", "download", *quiet, *wanted, "--dest", scratch, WHEEL],
                Path(scratch),
                lambda: (_arrived(Path(scratch)), _WHEEL_BYTES),
            )
        except HandcastError as error:
            raise HandcastError(
                f"could not download {WHEEL} ({error}); connect and try again, "
                f"or put {PALM} and {LANDMARKS} in a folder and pass it as --networks"
            ) from error
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for member in wheel.namelist():
                if Path(member).name in _SHA256:
                    with atomic(cache / Path(member).name) as draft:
                        draft.write_bytes(wheel.read(member))


def _arrived(scratch: Path) -> int:
    """pip writes the wheel to a temporary folder, and removes that as it ends."""
    with suppress(OSError):
        return max((path.stat().st_size for path in scratch.rglob("*.whl")), default=0)
    return 0
