"""Where files go, and writes that leave either the whole result or nothing."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from handcast.errors import HandcastError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    """The folder for everything that can be rebuilt: `HANDCAST_CACHE`, else the user's cache."""
    return Path(os.environ.get("HANDCAST_CACHE") or user_cache_path("handcast"))


def require_file(path: PathLike) -> Path:
    """The path of an input that exists and is not empty."""
    path = Path(path)
    if not path.exists():
        raise HandcastError(f"{path} does not exist; check the path")
    if path.is_dir():
        raise HandcastError(f"{path} is a folder; give a file")
    if path.stat().st_size == 0:
        raise HandcastError(f"{path} is empty; copy or download it again")
    return path


def find_files(source: Path, suffixes: Iterable[str]) -> list[Path]:
    """The files under a folder that have one of the suffixes, in a fixed order, or the one file given.

    Hidden files are left out: macOS leaves a `._name.mp4` beside each file that it copies to a card.
    """
    suffixes = tuple(suffixes)
    if not source.is_dir():
        return [require_file(source)]
    found = [
        path
        for path in sorted(source.rglob("*"))
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(source).parts)
    ]
    if not found:
        raise HandcastError(f"{source} holds no {', '.join(suffixes)} files; check the path")
    return found


def require_unused(path: Path) -> None:
    """Refuse an output path that holds anything."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise HandcastError(f"{path} already exists; choose another output path or remove it")


def require_replaceable(path: Path, overwrite: bool) -> None:
    """Refuse an output file that exists, unless the user asked for it to be replaced."""
    if path.exists() and not overwrite:
        raise HandcastError(f"{path} already exists; choose another --out, or pass --overwrite")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, for a file or a folder, that becomes `path` if the block succeeds."""
    path = Path(path).resolve()
    with _parents_of(path):
        draft = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.partial{path.suffix}")
        try:
            yield draft
            _sync(draft)
            if draft.is_dir() and path.is_dir():
                path.rmdir()
            draft.replace(path)
        finally:
            if draft.is_dir():
                shutil.rmtree(draft)
            draft.unlink(missing_ok=True)


@contextmanager
def atomic_outputs(folder: PathLike, names: Iterable[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary folder. The files `names` move from it into `folder` once all are written."""
    folder = Path(folder)
    targets = [folder / name for name in names]
    if folder.exists() and not folder.is_dir():
        raise HandcastError(f"{folder} is a file; give a folder for the output")
    for target in targets:
        require_replaceable(target, overwrite)
    draft = folder / f".{secrets.token_hex(4)}.partial"
    with _parents_of(draft):
        draft.mkdir()
        try:
            yield draft
            _sync(draft)
            for target in targets:
                (draft / target.name).replace(target)
        finally:
            shutil.rmtree(draft)


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Keep other processes from writing to a folder meanwhile. The lock goes when its process does."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise HandcastError(f"{folder} is being written by another process; wait for it") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _parents_of(path: Path) -> Iterator[None]:
    """Create the missing parents of `path`, and take them away again if the block fails."""
    created = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for parent in created:
            with suppress(OSError):
                parent.rmdir()
        raise


def _sync(path: Path) -> None:
    """Reach the disk before a rename, or a power cut could leave an empty file under the final name."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
