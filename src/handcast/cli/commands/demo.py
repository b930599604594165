from itertools import count
from pathlib import Path

from handcast.progress import note

# The bundled model trained on seeds 0 and 10 and is scored on seed 1, so it has seen no scene of this one.
_SEED = 2
# More pixels than in training, for the detector and for people to look at.
_SIZE = 384, 672


def main(out: Path | None = None, scene: int = 0, model: str = "motion-small", overwrite: bool = False) -> None:
    """Simulate an unseen scene, forecast its whole action from the first picture and the sentence, beside the truth.

    Args:
        out: The folder to write to. By default, a new handcast-demo folder here.
        scene: Another number gives another scene and action.
        model: A bundled name, a run folder, a checkpoint or a model hub id.
        overwrite: Replace the files of an earlier demo.
    """
    from handcast.export.forecast import FORECAST_FILES, write_forecast
    from handcast.export.overlay import comparison_frames
    from handcast.export.results import result_folder
    from handcast.models.loading import load_motion
    from handcast.simulation.episodes import Simulator

    names = (Path("handcast-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    out = out or next(path for path in names if not path.exists())
    with result_folder(out, FORECAST_FILES, overwrite, [model]) as draft:
        forecaster, episode = load_motion(model), Simulator(_SEED, _SIZE).episode(scene)
        note(f'simulated scene {scene}: "{episode.text}"')
        prediction = forecaster.predict(episode[:1], samples=5, horizon="auto")
        forecaster.notes(*prediction.findings())
        write_forecast(draft, prediction, comparison_frames(prediction, episode))
    forecaster.notes(*forecaster.caveats(prediction.observed))
    print(*(out / name for name in FORECAST_FILES), sep="\n")
