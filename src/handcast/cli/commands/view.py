from pathlib import Path
from time import sleep
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from handcast.cli.options import CalibrationFile, Crop, FieldOfView, HandLength, Networks, Palm, Tips, TrackerName
from handcast.errors import HandcastError
from handcast.progress import note

# A video is tracked this many frames past --at.
_TRACKED = 900


def main(
    path: Positional[Path],
    model: str = "motion-small",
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
        path: An episode file, a data set, a prediction, a photo or a video.
        model: For the playground: a bundled name, a run folder, a checkpoint or a model hub id.
        at: Where the timeline starts. Of a long video, 10 s before this and 30 s after it are tracked.
        port: On 127.0.0.1. If it is taken, the next free one is used.
        robot: Show it beside the hand that it follows.
        hand: That hand. By default the robot's own side.
    """
    from handcast.cli.inputs import open_inputs
    from handcast.robots import Retargeter
    from handcast.viewer import Viewer

    if fov is not None and path.is_dir():
        raise HandcastError("--fov is for one recording, and a data set's episodes have their own; leave it out")
    if robot is None and (hand or palm or tips):
        raise HandcastError("--hand, --palm and --tips are for a robot; give --robot")
    retargeter = None if robot is None else Retargeter(robot, hand, palm=palm, tips=tips)
    episodes, frame, _ = open_inputs(path, at, _TRACKED, fov, calibration, crop, hand_length, tracker, networks)
    if len(episodes[0]) == frame + 1 + _TRACKED:
        note(f"{path}: only the 30 s after --at are shown")
    with Viewer(episodes, model, port=port, frame=frame, robot=retargeter) as viewer:
        print(viewer.url, flush=True)
        note("open that address in a browser; Ctrl+C stops")
        while True:
            sleep(60)
