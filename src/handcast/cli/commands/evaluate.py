from json import dumps
from pathlib import Path

from rich.console import Console
from tyro.conf import Positional

from handcast.cli.options import Encoders, NoRefine, Split
from handcast.files import atomic_outputs, require_replaceable


def main(
    models: Positional[list[str]],
    data: Path,
    protocol: str | None = None,
    split: Split = None,
    samples: tuple[int, ...] = (),
    steps: tuple[int, ...] = (),
    seed: int = 0,
    include_trained: bool = False,
    decoder: tuple[str, ...] = (),
    no_refine: NoRefine = False,
    ground: bool = False,
    encoders: Encoders = None,
    frame_encoder: str = "facebook/dinov2-small",
    hand_encoder: str = "facebook/dinov2-small",
    frame_stride: int = 8,
    lpips: Path | None = None,
    fvd: Path | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    write_windows: Path | None = None,
    json: bool = False,
) -> None:
    """Score models on a data set, beside baselines that learn nothing.

    Args:
        models: Bundled names, run folders, checkpoints, model hub ids, or .npz files of your own forecasts.
        data: The data set.
        protocol: history (the default), context, photo, object, forecasting, interpolation, egodex, handworld,
            or coherenthand-forecasting or -interpolation, with or without -no-hand. For world models also film
            (their default), joint or recover.
        samples: K, for the best of K, in place of the protocol's. Several give a column each.
        steps: Steps of the sampler, in place of the model's. Several give a column each.
        seed: For the samples after the first.
        include_trained: Score even the episodes that a model was trained on.
        decoder: Score each model with each of these, in place of its own: flow, latentact, latentactdiff or planner.
        ground: Look for each sentence's thing in the picture, as predict does. It takes seconds a window.
        frame_encoder: For the Fréchet distance between generated and true frames.
        hand_encoder: For the similarity of the hands' regions. HandWorld's paper uses CLIP.
        frame_stride: The encoders see every this many frames.
        lpips: An ONNX file of an LPIPS network.
        fvd: An ONNX file of a video network, for FVD.
        out: A folder for report.json, report.md and horizon.png.
        overwrite: Replace an earlier report.
        write_windows: Score nothing, and write a data set of what a model may see of each window.
        json: Print one JSON document in place of the table.
    """
    from handcast.evaluation import evaluate, forecasters
    from handcast.evaluation.protocols import find_protocol
    from handcast.evaluation.report import REPORT_FILES, report_files, write_report
    from handcast.evaluation.run import forecaster, scored_part

    if out and not overwrite:
        for name in REPORT_FILES:
            require_replaceable(out / name, overwrite)
    loaded = [forecaster(model, decoder=name, encoders=encoders) for model in models for name in decoder or [None]]
    if write_windows:
        windows = find_protocol(protocol or "history").windows(scored_part(data, split, loaded, include_trained)[0])
        print(f"{write_windows}: {len(forecasters.write_windows(write_windows, windows))} windows")
        return
    report = evaluate(
        loaded,
        data,
        protocol,
        split=split,
        samples=samples,
        steps=steps,
        seed=seed,
        refine=False if no_refine else None,
        ground=ground,
        include_trained=include_trained,
        frame_encoder=frame_encoder,
        hand_encoder=hand_encoder,
        frame_stride=frame_stride,
        lpips=lpips,
        fvd=fvd,
    )
    if out:
        with atomic_outputs(
            out, report_files(bool(report.rows)), overwrite, REPORT_FILES, [*models, lpips, fvd]
        ) as draft:
            write_report(draft, report)
    if json:
        print(dumps(report.to_json(), indent=2))
    else:
        Console().print(*report.tables())
