from json import dumps
from pathlib import Path
from typing import Literal

from rich.console import Console
from tyro.conf import Positional


def main(
    models: Positional[list[str]],
    data: Path,
    protocol: str = "history",
    samples: int = 5,
    steps: int | None = None,
    seed: int = 0,
    decoder: tuple[Literal["flow", "latentact"], ...] = ("flow",),
    json: bool = False,
) -> None:
    """Score models on a data set, beside holding still and constant velocity.

    Args:
        models: Bundled names, run folders, checkpoints or model hub ids.
        data: The data set.
        protocol: history, context, photo, forecasting or interpolation.
        samples: K, for the best of K.
        steps: Steps of the flow decoder, in place of the model's.
        seed: For the samples after the first.
        decoder: Score each model with each of these decoders.
        json: Print one JSON document in place of the table.
    """
    from handcast.data import Dataset
    from handcast.evaluation import evaluate
    from handcast.models import load

    dataset = Dataset(data)
    loaded = [load(model, decoder=name) for model in models for name in decoder]
    report = evaluate(loaded, dataset, protocol, samples=samples, steps=steps, seed=seed)
    if json:
        print(dumps(report.to_json(), indent=2))
    else:
        Console().print(report.table())
