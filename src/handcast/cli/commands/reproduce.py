from pathlib import Path
from typing import Literal

from rich.console import Console
from tyro.conf import Positional

from handcast.cli.options import Split


def main(
    paper: Positional[Literal["egodex", "handworld", "coherenthand"]],
    data: Path,
    out: Path,
    recipe: str | None = None,
    split: Split = None,
    steps: int | None = None,
    seed: int | None = None,
    frame_encoder: str = "facebook/dinov2-small",
    hand_encoder: str = "openai/clip-vit-base-patch32",
) -> None:
    """Train on each of a paper's splits, score its protocols, and write its table. Run it again to resume.

    Args:
        paper: Whose table.
        data: The imported data set.
        out: The folder for the runs, their reports and table.md.
        recipe: In place of the paper-size one.
        steps: Steps in each stage, in place of the recipe's.
        seed: In place of the recipe's.
        frame_encoder: For the Fréchet distance of video.
        hand_encoder: For the similarity of the hands' regions in video.
    """
    from handcast.papers import reproduce

    tables = reproduce(
        paper,
        data,
        out,
        recipe=recipe,
        split=split,
        steps=steps,
        seed=seed,
        frame_encoder=frame_encoder,
        hand_encoder=hand_encoder,
    )
    for table in tables:
        Console().print(table)
