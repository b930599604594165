from pathlib import Path

from tyro.conf import Positional

from handcast.cli.options import Split


def main(
    recipe: Positional[str],
    data: list[Path],
    out: Path,
    steps: int | None = None,
    seed: int | None = None,
    validation: tuple[Path, ...] = (),
    split: Split = None,
    protocol: str | None = None,
    stages: tuple[str, ...] = (),
    init: str | None = None,
    reuse: str | None = None,
    resume: bool = False,
) -> None:
    """Train a model.

    Args:
        recipe: motion- or world-, then tiny, small or paper; or a JSON file such as a run's recipe.json.
        data: Data sets to train on, each drawn from equally often.
        out: The run's folder.
        steps: Steps in each stage, in place of the recipe's.
        seed: In place of the recipe's.
        validation: Data sets that pick the best checkpoint. By default a share of the data is held out.
        protocol: Take the horizon that this protocol of `evaluate` needs, and mostly its inputs.
        stages: Of a motion recipe, just these: codebook, indexer, flow, objects, or diffusion for LatentActDiff.
        init: A model to fine-tune, in a new run. It brings its own sizes, and the recipe gives the schedule.
        reuse: A motion model whose other stages are kept as they are, while --stages are trained anew.
        resume: Continue the run in this folder.
    """
    from handcast.papers import for_protocols
    from handcast.training import train
    from handcast.training.presets import find_recipe

    chosen = find_recipe(recipe) if protocol is None else for_protocols(find_recipe(recipe), protocol)
    print(
        train(
            chosen,
            data,
            out,
            steps=steps,
            seed=seed,
            validation=validation,
            split=split,
            stages=stages,
            init=init,
            reuse=reuse,
            resume=resume,
        )
    )
