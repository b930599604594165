from pathlib import Path

from tyro.conf import Positional


def main(
    recipe: Positional[str],
    data: list[Path],
    out: Path,
    steps: int | None = None,
    seed: int | None = None,
    validation: tuple[Path, ...] = (),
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
        resume: Continue the run in this folder.
    """
    from handcast.training import train

    print(train(recipe, data, out, steps=steps, seed=seed, validation=validation, resume=resume))
