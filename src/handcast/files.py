"""Where files go, and writes that leave either the whole result or nothing."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from handcast.errors import HandcastError

PathLike = str | os.PathLike[str]
_PIECES, _PIECE = 16, 16_384
_TAKEN = "{} already exists: something else wrote it meanwhile; choose another output path"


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
    if not path.is_file():
        raise HandcastError(f"{path} is a pipe or a device; give a file")
    if path.stat().st_size == 0:
        raise HandcastError(f"{path} is empty; copy or download it again")
    return path


def walk(source: Path, unread: Callable[[str], None]) -> Iterator[tuple[Path, list[str], list[str]]]:
    """`os.walk` in a fixed order and through links, with each folder once. `unread` is told of any that it cannot list.

    Hidden entries are left out: macOS leaves a `._name.mp4` beside each file that it copies to a card.
    """
    root, visited = source.resolve(), set[Path]()
    for folder, folders, names in os.walk(source, onerror=lambda error: unread(str(error)), followlinks=True):
        real = Path(folder).resolve()
        # A link to a folder of this tree would repeat it, and one to a folder above would take in its neighbours.
        if real in visited or (Path(folder) != source and Path(folder).is_symlink() and _nested(real, root)):
            folders.clear()
            unread(f"{folder} leads to {real}, which is not read a second time")
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(folder), folders, sorted(name for name in names if not name.startswith("."))


def _nested(a: Path, b: Path) -> bool:
    return a.is_relative_to(b) or b.is_relative_to(a)


def content_digest(path: Path) -> str:
    """Tells a file from its replacement, wherever it is kept. Past a mebibyte it reads 16 evenly spread pieces."""
    status = path.stat()
    return _digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(65536)
def _digest(path: Path, size: int, *changed: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        if size <= 2**20:
            digest.update(file.read())
        for piece in range(_PIECES if size > 2**20 else 0):
            file.seek((size - _PIECE) * piece // (_PIECES - 1))
            digest.update(file.read(_PIECE))
    return digest.hexdigest()[:24]


def require_unused(path: Path) -> None:
    """Refuse an output path that holds anything."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise HandcastError(f"{path} already exists; choose another output path or remove it")


def require_replaceable(path: Path, overwrite: bool) -> None:
    """Refuse an output file that exists, unless the user asked for it to be replaced."""
    if path.is_dir():
        raise HandcastError(f"{path} is a folder, where a file is to go; choose another --out")
    if path.exists() and not overwrite:
        raise HandcastError(f"{path} already exists; choose another --out, or pass --overwrite")


def require_apart(outputs: Iterable[Path], inputs: Iterable[PathLike | None]) -> None:
    """Refuse to replace an input, under any of its names. `inputs` are gone through only if an output exists."""
    if existing := [path for path in outputs if path.is_file()]:
        for given in (Path(given) for given in inputs if given is not None and Path(given).is_file()):
            for path in filter(given.samefile, existing):
                raise HandcastError(f"{path} is one of the inputs, which are never replaced; choose another --out")


@contextmanager
def atomic(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, for a file or a folder, that becomes `path` if the block succeeds.

    A folder replaces only an empty one. Unless `overwrite`, a file replaces none, even one that came meanwhile.
    """
    path = Path(path).resolve()
    with _parents_of(path):
        draft = path.with_name(f".{path.stem[:40]}.{secrets.token_hex(4)}.partial{path.suffix}")
        try:
            yield draft
            _sync(draft)
            if draft.is_dir():
                _publish_folder(draft, path)
            elif overwrite:
                draft.replace(path)
            else:
                _publish(draft, path)
        finally:
            if draft.is_dir():
                shutil.rmtree(draft)
            draft.unlink(missing_ok=True)


def write_json(path: Path, document: object) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n", "utf-8")


def _publish(draft: Path, path: Path) -> None:
    """Give a file a name that nothing has. Of two writers, one is refused."""
    try:
        try:
            path.hardlink_to(draft)
        except OSError:  # Memory cards have no hard links, so there an empty file claims the name.
            path.touch(exist_ok=False)
            draft.replace(path)
    except FileExistsError as error:
        raise HandcastError(_TAKEN.format(path)) from error


def _publish_folder(draft: Path, path: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            path.rmdir()
        draft.rename(path)
    except OSError as error:
        if not path.exists():
            raise
        raise HandcastError(_TAKEN.format(path)) from error


@contextmanager
def atomic_outputs(
    folder: PathLike,
    names: Iterable[str],
    overwrite: bool = False,
    stale: Iterable[str] = (),
    inputs: Iterable[PathLike | None] = (),
) -> Iterator[Path]:
    """Yield a temporary folder. The files `names` move from it into `folder` once all are written.

    With `overwrite` their old selves and the files `stale` go first, so that no moment has parts of two results.
    """
    folder = Path(folder)
    targets = [folder / name for name in names]
    replaced = targets + [folder / name for name in stale if overwrite]
    if folder.exists() and not folder.is_dir():
        raise HandcastError(f"{folder} is a file; give a folder for the output")
    require_apart(replaced, inputs)
    for target in targets:
        require_replaceable(target, overwrite)
    draft = folder / f".{secrets.token_hex(4)}.partial"
    with _parents_of(draft):
        draft.mkdir()
        try:
            yield draft
            _sync(draft)
            for path in replaced if overwrite else ():
                path.unlink(missing_ok=True)
            _publish_all(draft, targets)
        finally:
            shutil.rmtree(draft)


def _publish_all(draft: Path, targets: list[Path]) -> None:
    """All or none. Writers of one kind of result start with the same name, so the loser has put nothing there."""
    with ExitStack() as undo:
        for target in targets:
            _publish(draft / target.name, target)
            undo.callback(target.unlink, missing_ok=True)
        undo.pop_all()


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Keep other processes from writing to a folder meanwhile. The lock goes when its process does."""
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise HandcastError(f"{folder} is being written by another process; wait for it") from error
    with held:
        yield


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
