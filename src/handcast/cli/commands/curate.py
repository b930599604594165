from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg


def main(
    datasets: Positional[list[Path]],
    out: Path,
    drop: Annotated[tuple[str, ...], arg(metavar="NAME...")] = (),
    captions: Annotated[Path | None, arg(metavar="CSV")] = None,
    trim: Annotated[tuple[float, ...] | None, arg(metavar="[START END]")] = None,
    cut: tuple[Literal["captions", "gaps", "pauses"], ...] = (),
    min_quality: Annotated[float, arg(metavar="Q")] = 0.0,
    min_seconds: Annotated[float | None, arg(metavar="SECONDS")] = None,
) -> None:
    """Merge data sets into a new one, and mend it on the way. Nothing is tracked again, and the sources stay.

    The steps are taken in the order of these options.

    Args:
        datasets: Their folders.
        out: The new data set's folder.
        drop: Episodes, by their names or by patterns such as 'day1/*'.
        captions: A table with the columns video and text, and perhaps start and end. It replaces the captions of the
            episodes that it names.
        trim: Take off the ends that have no hand or, given two numbers, so many seconds at the start and the end.
        cut: A piece for each timed caption, for each stretch with a hand, or between the minima of the wrists' speed.
        min_quality: Leave out what is under this quality, from 0 to 1, as inspect gives it.
        min_seconds: Leave out what is shorter. By default half a second when cutting at gaps.
    """
    from handcast.curation import curate

    dataset = curate(
        datasets,
        out,
        drop=drop,
        captions=captions,
        trim=trim is not None and (trim or True),  # type: ignore[arg-type]
        cut=cut,
        min_quality=min_quality,
        min_seconds=min_seconds,
    )
    print(f"{out}: {len(dataset)} episodes, {dataset.lengths.sum()} frames")
