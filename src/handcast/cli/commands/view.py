from collections.abc import Sequence
from functools import partial
from pathlib import Path
from time import sleep
from typing import Annotated, Any, Literal, cast

from tyro.conf import Positional, arg

from handcast.cli.options import CalibrationFile, Crop, FieldOfView, HandLength, Networks, Palm, Tips, TrackerName
from handcast.errors import HandcastError
from handcast.progress import note, notes_kept


def main(
    path: Positional[Path | None] = None,
    model: str = "motion-small",
    world_model: str = "world-small",
    at: Annotated[float, arg(metavar="SECONDS")] = 0.0,
    port: int = 8080,
    robot: Annotated[str | None, arg(metavar="URDF|gripper")] = None,
    hand: Literal["left", "right"] | None = None,
    palm: Palm = None,
    tips: Tips = (),
    fov: FieldOfView = None,
    calibration: CalibrationFile = None,
    crop: Crop = None,
    hand_length: HandLength = None,
    tracker: TrackerName = "guided",
    networks: Networks = None,
) -> None:
    """Show hands in 3D in the browser, and try forecasts from any frame.

    Args:
        path: An episode file, a data set, a prediction, a photo or a video. Or drop one on the page.
        model: For the playground: a bundled name, a run folder, a checkpoint or a model hub id.
        world_model: The one that films a forecast.
        at: Where the timeline starts. Of a long video, 10 s before this and 30 s after it are tracked.
        port: On 127.0.0.1. If it is taken, the next free one is used.
        robot: Show it beside the hand that it follows.
        hand: That hand. By default the robot's own side.
    """
    from handcast.cli.inputs import open_inputs
    from handcast.data import Episode
    from handcast.data.captions import subtitles_of, with_subtitles
    from handcast.media.footage import FOOTAGE_SUFFIXES, FPS
    from handcast.robots import Retargeter
    from handcast.viewer import Viewer
    from handcast.viewer.work import TRACKED, track_dropped

    if fov is not None and path and path.is_dir():
        raise HandcastError("--fov is for one recording, and a data set's episodes have their own; leave it out")
    if robot is None and (hand or palm or tips):
        raise HandcastError("--hand, --palm and --tips are for a robot; give --robot")
    retargeter = None if robot is None else Retargeter(robot, hand, palm=palm, tips=tips)
    episodes, frame, first = cast(Sequence[Episode], [Episode.without_hands()]), 0, 0
    with notes_kept() as remarks:
        if path is not None:
            episodes, frame, _ = open_inputs(path, at, TRACKED, fov, calibration, crop, hand_length, tracker, networks)
        if path is not None and path.suffix.lower() in FOOTAGE_SUFFIXES and len(episodes[0]) > 1:
            first = max(0, round(at * FPS) - frame)
            episodes = [with_subtitles(episodes[0], subtitles_of(path), first / FPS)]
            if len(episodes[0]) == frame + 1 + TRACKED:
                note(f"{path}: only the 30 s after --at are shown")
    tracking = partial(track_dropped, hand_length=hand_length, tracker=tracker, networks=networks)
    options: dict[str, Any] = {"port": port, "frame": frame, "first_frame": first, "robot": retargeter}
    with Viewer(episodes, model, world_model=world_model, track=tracking, remarks=remarks, **options) as viewer:
        print(viewer.url, flush=True)
        note("open that address in a browser; Ctrl+C stops")
        while True:
            sleep(60)
