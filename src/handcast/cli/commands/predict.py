from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from handcast.errors import HandcastError
from handcast.files import atomic_outputs
from handcast.progress import note

if TYPE_CHECKING:
    from numpy import ndarray

    from handcast.data import Episode

# Metres: about where a seated person's hands work.
_GUESSED_DEPTH = 0.5


def main(
    input: Positional[Path],
    text: Positional[str | None] = None,
    *,
    out: Path,
    model: str = "motion-small",
    at: Annotated[float | None, arg(metavar="SECONDS")] = None,
    point: Annotated[tuple[float, ...], arg(metavar="X Y [DEPTH]")] = (),
    goal: Annotated[Path | None, arg(metavar="IMAGE")] = None,
    fov: Annotated[float | None, arg(metavar="DEGREES")] = None,
    hand: Literal["left", "right", "both"] | None = None,
    horizon: Annotated[int | None, arg(metavar="FRAMES")] = None,
    samples: int = 1,
    steps: int | None = None,
    seed: int = 0,
    decoder: Literal["flow", "latentact"] = "flow",
    overwrite: bool = False,
) -> None:
    """Forecast the hands' motion, and write motion.npz and overlay.mp4.

    Args:
        input: An episode file.
        text: What the hands are to do. By default, the episode's own sentence.
        out: The folder to write to.
        model: A bundled name, a run folder, a checkpoint or a model hub id.
        at: The last observed moment. By default, the end.
        point: The pixel that the fingertips should reach, and its depth in metres.
        goal: A picture of how the motion ends.
        fov: The horizontal field of view of the upright picture.
        hand: Which hands take part. By default the model decides.
        horizon: Frames to predict: 30 by default, at 30 a second.
        samples: Futures to draw. The first is the best single guess.
        steps: Steps of the flow decoder, in place of the model's.
        seed: For the samples after the first.
        decoder: The flow decoder, or the LatentAct-style baseline.
        overwrite: Replace the files of an earlier forecast.
    """
    from handcast.export.forecast import FORECAST_FILES, write_forecast
    from handcast.models import load
    from handcast.readers import read

    with atomic_outputs(out, FORECAST_FILES, overwrite) as draft:
        recording = _with_camera(read(input), fov)
        past = recording if at is None else recording.until(at)
        target = _world_point(past, point) if point else None
        forecaster = load(model, decoder=decoder)
        prediction = forecaster.predict(
            past,
            text=text,
            point=target,
            goal=goal,
            hand=hand,
            horizon=horizon,
            samples=samples,
            steps=steps,
            seed=seed,
        )
        write_forecast(draft, prediction, recording, len(past) - 1, target)
    for caveat in forecaster.caveats(prediction.observed):
        note(caveat)
    print(*(out / name for name in FORECAST_FILES), sep="\n")


def _with_camera(episode: "Episode", fov: float | None) -> "Episode":
    from handcast.geometry import intrinsics_from_fov

    if fov is None:
        return episode
    if episode.size is None:
        raise HandcastError("--fov describes a picture, and this input has none; leave it out")
    return replace(episode, intrinsics=intrinsics_from_fov(fov, episode.size))


def _world_point(past: "Episode", point: tuple[float, ...]) -> "ndarray":
    import numpy as np

    from handcast.geometry import transform_points, unproject

    if len(point) not in (2, 3):
        raise HandcastError("--point takes a pixel and, if you know it, a depth in metres: X Y [DEPTH]")
    if past.intrinsics is None:
        raise HandcastError(
            "--point is a pixel, but this input has no intrinsics; give --fov, if it has a picture"
        )
    x, y, depth = (*point, _GUESSED_DEPTH)[:3]
    if past.size and not (0 <= x <= past.size[1] and 0 <= y <= past.size[0]):
        raise HandcastError(
            f"--point {x:g} {y:g} is outside the picture, which is {past.size[1]}×{past.size[0]}"
        )
    if not depth > 0:
        raise HandcastError(f"the depth of --point is {depth:g}; give metres in front of the camera")
    if len(point) == 2:
        note(f"--point has no depth, so it is guessed to be {depth} m; give a third number to set it")
    return transform_points(past.T_world_camera[-1], unproject(past.intrinsics, np.array([[x, y]]), depth))[0]
