from pathlib import Path

from tyro.conf import Positional

from handcast.errors import HandcastError


def main(
    source: Positional[Path],
    out: Path,
    annotations: Path | None = None,
    splits: Path | None = None,
    listing: Path | None = None,
    videos: Path | None = None,
    workers: int | None = None,
) -> None:
    """Make a data set from a recording, or from every one under a folder. Videos stay where they are.

    Run it again to resume, or to catch up with files that are new, changed or moved. A file that cannot be read is
    named and skipped, and the exit code is then 1.

    Args:
        source: EgoDex, HoloAssist, HOT3D, OpenEgo, LatentAct's files, or motion.npz files.
        out: The data set's folder.
        annotations: HoloAssist's, as a file or a folder, if they are not beside the recordings; for LatentAct's
            clips, they give the frame rates.
        splits: HoloAssist's, likewise; or LatentAct's settings.json.
        listing: LatentAct's contact files, in the order that its settings.json numbers their clips.
        videos: HoloAssist's recordings, to give LatentAct's clips their video.
        workers: Processes to use. By default, one a core.
    """
    from handcast.readers.importing import import_folder
    from handcast.readers.sources import Companions

    dataset, files, clips = import_folder(source, out, Companions(annotations, splits, listing, videos), workers)
    print(f"{out}: {len(dataset)} episodes, {dataset.lengths.sum()} frames" + f"; {clips} clips skipped" * bool(clips))
    if files:
        raise HandcastError(f"{files} files were skipped; the rest are in {out}. Mend them and run this again")
