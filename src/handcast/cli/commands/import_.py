from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from handcast.cli.options import Cluster
from handcast.errors import HandcastError


def main(
    source: Positional[Path],
    out: Path,
    annotations: Path | None = None,
    splits: Path | None = None,
    listing: Path | None = None,
    videos: Path | None = None,
    order: Literal["handcast", "mano", "openxr", "arkit"] = "handcast",
    units: Literal["m", "cm", "mm"] = "m",
    fps: float | None = None,
    hand: Literal["left", "right"] | None = None,
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None,
    camera_axes: Literal["opencv", "opengl"] = "opencv",
    workers: int | None = None,
    cluster: Cluster = None,
) -> None:
    """Make a data set from a recording, or from every one under a folder. Videos stay where they are.

    Run it again to resume, or to catch up with files that are new, changed or moved. A file that cannot be read is
    named and skipped, and the exit code is then 1.

    Args:
        source: EgoDex, HoloAssist, HOT3D, OpenEgo, LatentAct's files, Aria's or HaWoR's output, motion.npz files, or
            your own arrays in NPY or NPZ.
        out: The data set's folder.
        annotations: HoloAssist's, as a file or a folder, if they are not beside the recordings; for LatentAct's
            clips, they give the frame rates.
        splits: HoloAssist's, likewise; or LatentAct's settings.json.
        listing: LatentAct's contact files, in the order that its settings.json numbers their clips.
        videos: HoloAssist's recordings, to give LatentAct's clips their video.
        order: For arrays: the order of their joints. HaMeR, WiLoR, MediaPipe and OpenPose have handcast's.
        units: For arrays: of their joints and their camera.
        fps: For arrays: their frame rate. By default the file's own or its video's, or else 30.
        hand: For an array of one hand: which it is.
        up: For arrays: the world's up direction. Without a camera, a still head is then placed over the hands.
        camera_axes: For arrays: opengl if T_world_camera looks along -z with y up, as OpenXR's and ARKit's do.
        workers: Processes to use. By default, one a core.
    """
    from handcast.readers.importing import import_folder
    from handcast.readers.sources import Companions, Convention

    convention = Convention(order=order, units=units, fps=fps, hand=hand, up=up, camera_axes=camera_axes)
    companions = Companions(annotations, splits, listing, videos, convention)
    dataset, files, clips = import_folder(source, out, companions, workers, cluster)
    print(f"{out}: {len(dataset)} episodes, {dataset.lengths.sum()} frames" + f"; {clips} clips skipped" * bool(clips))
    if files:
        raise HandcastError(f"{files} files were skipped; the rest are in {out}. Mend them and run this again")
