"""The folder of `predict`, `generate` or `demo`, which only ever holds one result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from handcast.data.finding import GENERATED, OVERLAY
from handcast.data.prediction import MOTION_FILE
from handcast.files import PathLike, atomic_outputs
from handcast.media.video import is_result
from handcast.progress import note

HANDS = "hands.glb"


@contextmanager
def result_folder(
    folder: Path, names: Sequence[str], overwrite: bool, inputs: Iterable[PathLike | None] = ()
) -> Iterator[Path]:
    """With `overwrite`, every file of an earlier result goes. The user's own stay, a `video.mp4` among them."""
    had_result = (folder / MOTION_FILE).is_file()
    stale = [OVERLAY, HANDS] * had_result + [GENERATED] * is_result(folder / GENERATED)
    with atomic_outputs(folder, names, overwrite, stale, inputs) as draft:
        yield draft
    if had_result and (kept := sorted(p.name for p in folder.glob("[!.]*") if p.name not in names)):
        note(f"kept in {folder}, and not of this result: {', '.join(kept[:8])}" + ", …" * (len(kept) > 8))
