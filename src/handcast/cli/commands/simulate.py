from pathlib import Path
from typing import Annotated

from tyro.conf import arg


def main(
    episodes: int,
    out: Path,
    seed: int = 0,
    size: Annotated[tuple[int, int], arg(metavar="HEIGHT WIDTH")] = (128, 224),
    actions: tuple[str, ...] = (),
    video: bool = True,
    workers: int | None = None,
) -> None:
    """Make a data set of simulated tabletop episodes, with exact hands, camera and contacts.

    Args:
        episodes: How many.
        out: A new folder for the data set.
        seed: The same seed gives the same episodes. Use another for test data.
        size: Of the pictures.
        actions: Only these, such as "pick up" pour. By default, all in turn.
        video: Without pictures the motion is the same, and comes much sooner.
        workers: Processes to use. By default, one a core.
    """
    from handcast.simulation.actions import ACTIONS
    from handcast.simulation.episodes import Simulator, write_simulated

    dataset = write_simulated(out, Simulator(seed, size, actions or tuple(ACTIONS), video), episodes, workers)
    print(f"{out}: {len(dataset)} simulated episodes, {dataset.lengths.sum()} frames")
