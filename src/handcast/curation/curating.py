"""A new data set from others, one episode at a time. Nothing is tracked or encoded again."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from handcast.curation import cutting
from handcast.curation.cutting import Cut
from handcast.data import Dataset, Episode
from handcast.data.captions import Caption, Words, captioned, captions_for, match_captions, names_meant
from handcast.data.quality import quality_of
from handcast.data.writing import new_dataset
from handcast.errors import HandcastError, naming
from handcast.files import PathLike, require_unused
from handcast.progress import note, with_progress

Source = Dataset | PathLike
# Seconds, for the pieces between gaps.
_SHORTEST = 0.5


def curate(
    sources: Source | Iterable[Source],
    out: PathLike,
    *,
    drop: str | Iterable[str] = (),
    captions: PathLike | Mapping[str, str] | None = None,
    trim: bool | tuple[float, float] = False,
    cut: Cut | Iterable[Cut] = (),
    min_quality: float = 0.0,
    min_seconds: float | None = None,
    keep: Callable[[Episode], bool] | None = None,
) -> Dataset:
    """Merge data sets into a new one, taking these steps in this order. The sources are left as they are.

    Args:
        drop: Names of episodes, as for captions, or patterns with `*`. A name also stands for the pieces cut from it.
        captions: A table, or a text for each name. They replace those of the episodes that they name.
        trim: True for the ends that have no hand, or the seconds to take off the start and the end.
        cut: Any of "captions", "gaps" and "pauses".
        min_quality: From 0 to 1, as `inspect` gives it. Each piece is judged by itself.
        min_seconds: By default half a second when cutting at gaps, and otherwise 0.
        keep: A last test of your own.
    """
    listed = [sources] if isinstance(sources, Dataset | str | os.PathLike) else sources
    merged = _Merged([source if isinstance(source, Dataset) else Dataset(source) for source in listed])
    kinds, drop = cutting.kinds_of_cut(cut), [drop] if isinstance(drop, str) else list(drop)
    shortest = _SHORTEST * ("gaps" in kinds) if min_seconds is None else min_seconds
    _check(merged.datasets, Path(out), trim, min_quality, shortest)
    dropped, words, left_out = _dropped(drop, merged), _words(captions, merged), Counter[str]()

    def pieces(episode: Episode) -> list[Episode]:
        episode = captioned(episode, words[episode.name]) if episode.name in words else episode
        part = cutting.trimmed(episode, None if trim is True else trim) if trim else episode
        return [] if part is None else cutting.cut(part, kinds)

    tests: dict[str, Callable[[Episode], bool]] = {
        f"under {shortest:g} s": lambda piece: len(piece) / piece.fps >= shortest - 1e-9,
        f"under the quality {min_quality:g}": lambda piece: not min_quality or quality_of(piece) >= min_quality,
        "not kept": keep or (lambda piece: True),
    }
    with new_dataset(out) as writer:
        for episode in with_progress(merged.episodes(left_out), "curating", sum(map(len, merged.datasets))):
            with naming(episode.name):
                own = [] if episode.name in dropped else pieces(episode)
                if not own:
                    left_out["by name" if episode.name in dropped else "with nothing left"] += 1
                for piece in own:
                    if failed := next((why for why, passes in tests.items() if not passes(piece)), None):
                        left_out[failed] += 1
                    else:
                        writer.add(piece)
        reasons = ", ".join(f"{count} {why}" for why, count in left_out.items())
        if not len(writer):
            raise HandcastError(f"no episode is left ({reasons or 'there were none'}); ask for less")
    if reasons:
        note(f"left out: {reasons}")
    return Dataset(out)


class _Merged:
    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.datasets = datasets

    def episodes(self, left_out: Counter[str]) -> Iterator[Episode]:
        """One without a name gets its number.

        One that an earlier data set has too is left out, and a namesake gets its folder's name.
        """
        # Hashes of the names in the earlier data sets, and of the episodes.
        earlier: set[int] = set()
        for position, dataset in enumerate(self.datasets):
            own: set[int] = set()
            for number, episode in enumerate(dataset):
                name = episode.name or str(number)
                if len(self.datasets) > 1:
                    whole = hash((name, episode.text, episode.spans, episode.joints.tobytes()))
                    if whole in earlier:
                        left_out["that an earlier data set has too"] += 1
                        continue
                    own.update([hash(name), whole] if position < len(self.datasets) - 1 else [])
                episode = replace(episode, name=name, _checked=True)
                yield cutting.renamed(episode, f"{dataset.path.name}/{name}") if hash(name) in earlier else episode
            earlier |= own

    def names(self) -> Iterator[str]:
        return (episode.name for episode in self.episodes(Counter()))


def _check(
    datasets: Sequence[Dataset], out: Path, trim: bool | tuple[float, float], quality: float, seconds: float
) -> None:
    require_unused(out)
    for dataset in (dataset for dataset in datasets if out.resolve().is_relative_to(dataset.path)):
        raise HandcastError(f"{out} lies in {dataset.path}, which is left as it is; choose another --out")
    if not isinstance(trim, bool) and not (len(trim) == 2 and all(0 <= part < 1e9 for part in trim)):
        raise HandcastError(f"trim is {trim}; give the seconds to take off the start and the end, such as 1 0.5")
    if not 0 <= quality <= 1:
        raise HandcastError(f"the least quality is {quality:g}; give a number from 0 to 1")
    if not seconds >= 0:
        raise HandcastError(f"the fewest seconds is {seconds:g}; give 0 or more")


def _dropped(typed: Sequence[str], merged: _Merged) -> set[str]:
    """A slip in a name would leave a bad episode in, and one that is ambiguous would take a good one out."""
    if not typed:
        return set()

    def whole(name: str) -> str:
        return cutting.origin_of(name)[0]

    meant = names_meant(typed, (each for name in merged.names() for each in {name, whole(name)}))
    for name, found in meant.items():
        if len({whole(each) for each in found}) > 1:
            raise HandcastError(f"{name} could be {' or '.join(sorted(found)[:2])}; give its whole name")
    patterns = [name for name, found in meant.items() if not found]
    named, dropped, unmatched = set[str]().union(*meant.values()), set(), set(patterns)
    for name in merged.names():
        matching = {pattern for pattern in patterns if fnmatchcase(name, pattern) or fnmatchcase(whole(name), pattern)}
        if matching or name in named or whole(name) in named:
            dropped.add(name)
        unmatched -= matching
    if unmatched:
        raise HandcastError(f"no episode is named {min(unmatched)}; `handcast inspect` lists their names")
    return dropped


def _words(captions: PathLike | Mapping[str, str] | None, merged: _Merged) -> dict[str, Words]:
    if not isinstance(captions, Mapping):
        return {} if captions is None else captions_for(Path(captions), merged.names())
    rows = [Caption(line, name, text) for line, (name, text) in enumerate(captions.items(), 1)]
    words, unused = match_captions(rows, merged.names())
    for caption in unused:
        raise HandcastError(f"no episode is named {caption.video}; `handcast inspect` lists their names")
    return words
