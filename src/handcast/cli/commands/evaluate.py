from json import dumps
from pathlib import Path
from typing import Literal

from rich.console import Console
from tyro.conf import Positional

from handcast.cli.options import Encoders


def main(
    models: Positional[list[str]],
    data: Path,
    protocol: str | None = None,
    samples: tuple[int, ...] = (5,),
    steps: tuple[int, ...] = (),
    seed: int = 0,
    decoder: tuple[Literal["flow", "latentact"], ...] = ("flow",),
    encoders: Encoders = None,
    frame_encoder: str = "facebook/dinov2-small",
    hand_encoder: str = "facebook/dinov2-small",
    frame_stride: int = 8,
    finder: Literal["tracker", "small"] | None = None,
    lpips: Path | None = None,
    fvd: Path | None = None,
    json: bool = False,
) -> None:
    """Score models on a data set, beside baselines that learn nothing.

    Args:
        models: Bundled names, run folders, checkpoints or model hub ids.
        data: The data set.
        protocol: history (the default), context, photo, forecasting or interpolation; for world models also film
            (their default), joint or recover.
        samples: K, for the best of K. Several give a column each.
        steps: Steps of the sampler, in place of the model's. Several give a column each.
        seed: For the samples after the first.
        decoder: Score each model with each of these decoders.
        frame_encoder: For the Fréchet distance between generated and true frames.
        hand_encoder: For the similarity of the hands' regions. HandWorld's paper uses CLIP.
        frame_stride: The encoders see every this many frames.
        finder: What finds hands in video. By default the small finder, up to 128 pixels high.
        lpips: An ONNX file of an LPIPS network.
        fvd: An ONNX file of a video network, for FVD.
        json: Print one JSON document in place of the table.
    """
    from handcast.data import Dataset
    from handcast.evaluation import evaluate
    from handcast.models import load

    dataset = Dataset(data)
    loaded = [load(model, decoder=name, encoders=encoders) for model in models for name in decoder]
    report = evaluate(
        loaded,
        dataset,
        protocol,
        samples=samples,
        steps=steps,
        seed=seed,
        frame_encoder=frame_encoder,
        hand_encoder=hand_encoder,
        frame_stride=frame_stride,
        finder=finder,
        lpips=lpips,
        fvd=fvd,
    )
    if json:
        print(dumps(report.to_json(), indent=2))
    else:
        Console().print(*report.tables())
