"""Folders from the model hub, whole or not at all.

Libraries are only ever given such a folder. Left to fetch files one by one, transformers takes a missing vocabulary
for an empty one.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from handcast.downloads import run_download
from handcast.errors import HandcastError
from handcast.files import cache_folder

# The commits with which the bundled models' figures are measured.
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}
_SETTINGS = "*.json", "*.txt", "*.jinja", "*.model"


def encoder_folder(name: str, subfolder: str = "") -> Path:
    """The folder of an encoder, or of one part of a pipeline. A hub id is downloaded once."""
    if Path(name).is_dir():
        return Path(name, subfolder)
    try:
        if subfolder:
            return snapshot(name, [f"{subfolder}/*"]) / subfolder
        folder = snapshot(name, [*_SETTINGS, "*.safetensors"], ["*/*"])
        # DeiT and CLIP are published in torch's format alone, which transformers opens for its tensors only.
        return folder if any(folder.glob("*.safetensors")) else snapshot(name, ["pytorch_model*.bin"])
    except HandcastError as error:
        raise HandcastError(
            f"could not download the encoder {name} ({error}); check the name, and connect to the model hub once"
        ) from error


def encoder_key(name: str, subfolder: str = "") -> tuple[object, ...]:
    """What an encoder's features depend on: its files, by their commit or by their sizes and times of change."""
    folder = encoder_folder(name, subfolder)
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    if Path(name).is_dir():
        return tuple((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files)
    return (folder.parent if subfolder else folder).name, *(path.name for path in files)


def snapshot(name: str, wanted: Sequence[str], unwanted: Sequence[str] = (), latest: bool = False) -> Path:
    """A repository's files that match some patterns. Unless `latest`, a whole copy in the cache is not checked."""
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.errors import CachedRepoTreeNotFoundError
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except ValueError as error:
        raise HandcastError("it is neither a folder nor a hub id") from error
    request: dict[str, Any] = {"repo_id": name, "revision": PINNED.get(name)}
    patterns: dict[str, Any] = {"allow_patterns": list(wanted), "ignore_patterns": list(unwanted)}

    def whole_copy() -> Path | None:
        with suppress(CachedRepoTreeNotFoundError, OSError):
            get_cached_repo_tree(**request)  # Without the list of files, a part would pass for the whole.
            return Path(str(snapshot_download(**request, **patterns, local_files_only=True)))
        return None

    if not latest and (folder := whole_copy()):
        return folder
    # A process that waited for another's download in the client would seem to have stalled.
    with FileLock(cache_folder() / "locks" / hashlib.sha256(name.encode()).hexdigest()[:16]):
        try:
            return (not latest and whole_copy()) or _download(request | patterns)
        except HandcastError:
            if latest and (folder := whole_copy()):
                return folder
            raise


def files_of(name: str) -> list[str]:
    """All the files of a repository, as its last snapshot listed them."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    with suppress(CachedRepoTreeNotFoundError, OSError):
        return [file.path for file in get_cached_repo_tree(name, revision=PINNED.get(name))]
    return []


def _download(request: dict[str, Any]) -> Path:
    from huggingface_hub import constants

    with TemporaryDirectory() as scratch:
        printed = Path(scratch, "stdout")

        def last(kind: type) -> Any:
            lines = map(json.loads, reversed(printed.read_bytes().split(b"\n")[:-1]))
            return next((line for line in lines if isinstance(line, kind)), (0, 0))

        request = request | {"cache_dir": str(constants.HF_HUB_CACHE), "endpoint": constants.ENDPOINT}
        arguments = [str(Path(__file__).with_name("snapshot.py")), json.dumps(request)]
        run_download(f"{request['repo_id']} from the model hub", arguments, Path(scratch), lambda: tuple(last(list)))
        return Path(last(str))
