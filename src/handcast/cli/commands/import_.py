from collections.abc import Iterator
from pathlib import Path

from tyro.conf import Positional

from handcast.errors import HandcastError
from handcast.files import find_files
from handcast.progress import note, with_progress


def main(source: Positional[Path], out: Path) -> None:
    """Make a data set from an episode file, or from every one under a folder. Videos stay where they are.

    A file that cannot be read is named and skipped, and the exit code is then 1.

    Args:
        source: EgoDex episodes or motion.npz files.
        out: A new folder for the data set.
    """
    from handcast.data import Dataset, Episode
    from handcast.readers import SUFFIXES, read

    files = find_files(source, SUFFIXES)

    def episodes() -> Iterator[Episode]:
        found = False
        for file in with_progress(files, "importing"):
            try:
                episode = read(file)
            except (HandcastError, OSError) as error:
                if len(files) == 1:
                    raise
                note(f"skipped {error}")
            else:
                found = True
                yield episode
        if not found:
            raise HandcastError(f"none of the {len(files)} files in {source} could be read")

    dataset = Dataset.write(out, episodes())
    print(f"{out}: {len(dataset)} episodes, {dataset.lengths.sum()} frames")
    if len(dataset) < len(files):
        raise HandcastError(f"{len(files) - len(dataset)} of {len(files)} files were skipped; the rest are in {out}")
