from itertools import count
from pathlib import Path

from handcast.files import atomic_outputs
from handcast.progress import note


def main(out: Path | None = None, overwrite: bool = False) -> None:
    """Forecast from a sentence and a point with the bundled model.

    Args:
        out: The folder to write to. By default, a new handcast-demo folder here.
        overwrite: Replace the files of an earlier demo.
    """
    import numpy as np

    from handcast.data import Episode
    from handcast.export.forecast import FORECAST_FILES, write_forecast
    from handcast.models import load

    names = (Path("handcast-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    out = out or next(path for path in names if not path.exists())
    with atomic_outputs(out, FORECAST_FILES, overwrite) as draft:
        scene, point = Episode.without_hands(text="pick up the mug"), np.array([0.0, 0.05, 0.6])
        note(f'forecasting "{scene.text}", with the mug 60 cm ahead')
        write_forecast(draft, load().predict(scene, point=point, hand="right", samples=5), scene, 0, point)
    print(*(out / name for name in FORECAST_FILES), sep="\n")
