from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import Positional, arg

from handcast.cli.options import (
    CalibrationFile,
    Crop,
    Destination,
    Detector,
    Encoders,
    FieldOfView,
    Hand,
    HandLength,
    Horizon,
    Index,
    Networks,
    Point,
    TrackerName,
)
from handcast.errors import HandcastError
from handcast.progress import note

if TYPE_CHECKING:
    from handcast.data import Episode, Prediction


def main(
    input: Positional[Path],
    text: Positional[str | None] = None,
    *,
    out: Path,
    model: str = "world-small",
    at: Annotated[float | None, arg(metavar="SECONDS")] = None,
    index: Index = 0,
    point: Point = (),
    to: Destination = (),
    hand: Hand = None,
    motion: Annotated[Path | None, arg(metavar="PATH")] = None,
    no_video: bool = False,
    recover: bool = False,
    motion_model: str = "motion-small",
    detector: Detector = None,
    fov: FieldOfView = None,
    calibration: CalibrationFile = None,
    crop: Crop = None,
    hand_length: HandLength = None,
    tracker: TrackerName = "guided",
    networks: Networks = None,
    encoders: Encoders = None,
    horizon: Horizon = None,
    rows: int | None = None,
    steps: int | None = None,
    solver: Literal["euler", "multistep"] | None = None,
    guidance: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Make the video of a future, and write video.mp4 and motion.npz.

    Args:
        input: A photo, a video, an episode file, or a motion.npz to film.
        text: What the hands are to do. By default, the episode's own sentence.
        out: The folder to write to.
        model: A bundled name, a run folder, a checkpoint or a model hub id.
        at: The last observed moment. By default, the end.
        motion: An episode, a data set or a prediction for the video to follow. Otherwise the motion is forecast.
        no_video: Forecast the motion alone.
        recover: Give the motion that the video shows after --at, which is then 0.4 s by default.
        motion_model: Proposes the hands where the input has too little history, as a photo has, or where --point,
            --to, --hand or --horizon auto is given.
        horizon: Frames to make after the observed ones. More than one clip's worth rolls out. With auto, the
            motion model's whole action, or all of a given motion. That is the default for a photo with a sentence.
        rows: The video's height. By default the input's own, up to 480.
        steps: Steps of the sampler, in place of the model's.
        solver: In place of the model's.
        guidance: For video that follows a motion, in place of the model's.
        seed: For the sampler's noise.
        overwrite: Replace an earlier result. Other files in the folder stay.
    """
    from handcast.cli.inputs import default_horizon, input_files, named_detector, open_inputs, world_points
    from handcast.data import Prediction
    from handcast.data.finding import GENERATED
    from handcast.data.prediction import MOTION_FILE
    from handcast.export.generation import write_generation
    from handcast.export.results import result_folder
    from handcast.models.loading import load_motion, load_world
    from handcast.models.requests import LONGEST_HORIZON
    from handcast.tracking.choice import detector_for

    if motion and (no_video or recover):
        raise HandcastError("--motion gives the motion, and --no-video and --recover ask for it; leave one out")
    if (aimed := bool(point or to or hand)) and (motion or recover):
        raise HandcastError(
            "--point, --to and --hand steer a forecast, and --motion and --recover make none; leave some out"
        )
    frames = None if horizon == "auto" else horizon
    # Only a motion model knows when an action is done.
    is_proposed = aimed or (horizon == "auto" and not recover)
    names = [MOTION_FILE] if no_video or recover else [MOTION_FILE, GENERATED]
    inputs = chain([model, motion_model, calibration], input_files(input, motion))
    with result_folder(out, names, overwrite, inputs) as draft:
        own_motion = motion is not None and motion.resolve() == input.resolve()
        at = at if at is not None else 0.4 if recover else 0 if own_motion else None
        # One frame more than a rollout may have, so that a longer video is refused and not cut short.
        after = (frames or LONGEST_HORIZON + 1) * (recover or own_motion)
        episodes, now, framing = open_inputs(
            input, at, after, fov, calibration, crop, hand_length, tracker, networks, index
        )
        recording = episodes[0]
        past, given = recording[: now + 1], recording[now:] if own_motion else _open_motion(motion)
        if isinstance(episodes, Prediction) and GENERATED in names:
            past, given = episodes.observed, episodes if own_motion or not (motion or aimed) else given
        points = world_points(past, point, to, framing)
        world = load_world(model, encoders)
        world.processor.video_size(past.size or world.config.size, rows)
        options: dict[str, Any] = {"text": text, "steps": steps, "solver": solver, "seed": seed}
        proposer = None
        if given is None and (is_proposed or not world.can_forecast(past)):
            if recover:
                raise HandcastError(
                    f"--recover needs {world.config.history} frames with a hand first; give a later --at"
                )
            if not is_proposed:
                note(f"the input has under {world.config.history} frames of hands, so {motion_model} proposes them")
            proposer = load_motion(motion_model, detector=named_detector(detector))
            horizon = default_horizon(input, text) if horizon is None else horizon
            given = world.propose(past, proposer, text=text, horizon=horizon, hand=hand, **points)
            proposer.notes(*given.findings())
        if recover:
            last = None if frames is None else now + 1 + round(frames * recording.fps / world.config.fps)
            finder = detector_for(tracker, networks) if not world.reads_video else None
            world.recover(recording[:last], now, detector=finder, **options).save(draft / MOTION_FILE)
        elif no_video and isinstance(given, Prediction):
            given.save(draft / MOTION_FILE)
        elif no_video:
            world.predict(past, horizon=frames, **options).save(draft / MOTION_FILE)
        elif given is None:
            write_generation(draft, world.generate(past, horizon=frames, rows=rows, **options))
        else:
            write_generation(draft, world.film(past, given, horizon=frames, guidance=guidance, rows=rows, **options))
    world.notes(*world.caveats())
    if proposer:
        proposer.notes(*proposer.caveats(past, text))
    print(*(out / name for name in reversed(names)), sep="\n")


def _open_motion(path: Path | None) -> "Episode | Prediction | None":
    from handcast.data import Prediction
    from handcast.readers import read_all

    if path is None:
        return None
    return episodes if isinstance(episodes := read_all(path), Prediction) else episodes[0]
