from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from handcast.cli.options import CalibrationFile, Cluster, Crop, FieldOfView, HandLength, Networks, TrackerName
from handcast.errors import HandcastError


def main(
    source: Positional[Path],
    out: Path,
    captions: Annotated[Path | None, arg(metavar="CSV")] = None,
    fov: FieldOfView = None,
    calibration: CalibrationFile = None,
    crop: Crop = None,
    hand_length: HandLength = None,
    cameras: Annotated[Path | None, arg(metavar="FILE_OR_FOLDER")] = None,
    recording: Annotated[str | None, arg(metavar="PATTERN")] = None,
    points: bool = False,
    overlays: bool = False,
    tracker: TrackerName = "guided",
    networks: Networks = None,
    workers: int | None = None,
    cluster: Cluster = None,
) -> None:
    """Turn first-person videos into a data set of model-labelled 3D hands.

    Run it again to resume, or to catch up with videos that are new, replaced or moved. A file that cannot be read
    is named and skipped, and the exit code is then 1.

    Args:
        source: A video, or a folder of videos.
        out: The data set's folder.
        captions: A table with the columns video and text, and perhaps start and end. SRT or VTT files beside the
            videos are read too.
        cameras: The camera's own poses, as a TUM trajectory in metres: timestamp tx ty tz qx qy qz qw. For a folder
            of videos, a folder of files that are named after them.
        recording: For clips that were cut from one recording: a regular expression for the part of their paths that
            they share, or with a group around it. A split keeps them together.
        points: Also store where a hand meets the thing that each caption names, as a model-labelled contact point.
        overlays: Also write each video with its hands drawn on, in the data set's folder overlays.
        workers: Processes to use. By default, one a core.
    """
    from handcast.tracking.folders import track_folder

    tracked, skipped = track_folder(
        source,
        out,
        captions=captions,
        fov=fov,
        calibration=calibration,
        crop=crop,
        hand_length=hand_length,
        cameras=cameras,
        recording=recording,
        tracker=tracker,
        networks=networks,
        workers=workers,
        cluster=cluster,
    )
    print(f"{out}: {len(tracked)} episodes with model-labelled hands")
    if overlays:
        from handcast.export.overlay import write_overlays

        print(f"{write_overlays(out, workers)}: a video for each episode")
    if points:
        from handcast.grounding.detector import OpenVocabularyDetector
        from handcast.grounding.labels import add_points

        print(f"{out}: {add_points(out, OpenVocabularyDetector())} episodes with a model-labelled point")
    if skipped:
        raise HandcastError(f"{len(skipped)} files were skipped; mend them and run this again to add them")
