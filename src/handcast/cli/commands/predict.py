from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from handcast.cli.options import (
    CalibrationFile,
    Crop,
    Destination,
    Detector,
    FieldOfView,
    Hand,
    HandLength,
    Horizon,
    Index,
    Networks,
    NoRefine,
    Point,
    TrackerName,
)


def main(
    input: Positional[Path],
    text: Positional[str | None] = None,
    *,
    out: Path,
    model: str = "motion-small",
    at: Annotated[float | None, arg(metavar="SECONDS")] = None,
    index: Index = 0,
    point: Point = (),
    to: Destination = (),
    goal: Annotated[Path | None, arg(metavar="IMAGE")] = None,
    object: Annotated[Path | None, arg(metavar="FILE")] = None,
    object_frame: Literal["camera", "world"] | None = None,
    fov: FieldOfView = None,
    calibration: CalibrationFile = None,
    crop: Crop = None,
    hand_length: HandLength = None,
    tracker: TrackerName = "guided",
    networks: Networks = None,
    hand: Hand = None,
    horizon: Horizon = None,
    samples: int = 1,
    steps: int | None = None,
    seed: int = 0,
    decoder: str | None = None,
    detector: Detector = None,
    no_refine: NoRefine = False,
    overwrite: bool = False,
) -> None:
    """Forecast the hands' motion, and write motion.npz, overlay.mp4 and hands.glb.

    Args:
        input: A photo, a video, an episode file or a data set.
        text: What the hands are to do. By default, the episode's own sentence.
        out: The folder to write to.
        model: A bundled name, a run folder, a checkpoint or a model hub id.
        at: The last observed moment. By default, the end.
        goal: A picture of how the motion ends.
        object: A mesh or a point cloud of the object, in metres, where it stands at the last observed moment.
        object_frame: That file's frame: by default the last camera's for a photo or video, and an episode's world.
        horizon: Frames to predict, at 30 a second; or auto, which runs until the action is done, for at most 6 s.
            By default auto for a photo with a sentence, and otherwise 30.
        samples: Futures to draw. The first is the best single guess.
        steps: Steps of the flow decoder, in place of the model's.
        seed: For the samples after the first.
        decoder: In place of the model's own: flow, latentact, latentactdiff or planner.
        overwrite: Replace an earlier result. Other files in the folder stay.
    """
    from handcast.cli.inputs import (
        default_horizon,
        input_files,
        named_detector,
        open_inputs,
        world_points,
        world_surface,
    )
    from handcast.export.forecast import FORECAST_FILES, write_forecast
    from handcast.export.overlay import forecast_frames
    from handcast.export.results import result_folder
    from handcast.media.footage import FPS
    from handcast.models.loading import load_motion
    from handcast.models.requests import LONGEST_ACTION

    horizon = default_horizon(input, text) if horizon is None else horizon
    after = round(LONGEST_ACTION * FPS) if horizon == "auto" else horizon or 60
    with result_folder(
        out, FORECAST_FILES, overwrite, chain([goal, object, model, calibration], input_files(input))
    ) as draft:
        episodes, now, framing = open_inputs(
            input, at, after, fov, calibration, crop, hand_length, tracker, networks, index
        )
        recording, past = episodes[0], episodes[0][: now + 1]
        points = world_points(past, point, to, framing)
        surface = world_surface(past, object, object_frame, input) if object else None
        forecaster = load_motion(model, decoder, detector=named_detector(detector))
        prediction = forecaster.predict(
            past,
            text=text,
            goal=goal,
            object_points=surface,
            hand=hand,
            horizon=horizon,
            samples=samples,
            steps=steps,
            seed=seed,
            refine=False if no_refine else None,
            **points,
        )
        forecaster.notes(*prediction.findings())
        write_forecast(draft, prediction, forecast_frames(prediction, recording, now))
    forecaster.notes(*forecaster.caveats(past, text))
    print(*(out / name for name in FORECAST_FILES), sep="\n")
