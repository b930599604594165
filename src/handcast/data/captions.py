"""Captions, with or without times: a table of `video,text`, as people and spreadsheets save one, or subtitles."""

import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from handcast.data.episode import Episode, Span
from handcast.data.finding import videos_beside
from handcast.errors import HandcastError, naming, parsing
from handcast.media.video import VideoFile
from handcast.progress import note
from handcast.tables import read_columns, read_text

# Among an episode's labels: where a point that was found from its sentence came from, or that none was found.
POINT_LABEL = "point"
_STARTS = "start", "start_time", "start time", "start (s)"
_ENDS = "end", "end_time", "end time", "end (s)", "stop"
# Hours and minutes, minutes, or neither; and then seconds.
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{1,2})?) ?s?", re.ASCII)
_SUBTITLES = re.compile(r"(\.[a-z]{2,3}(-\w+)?)?\.(srt|vtt)", re.IGNORECASE)


class Caption(NamedTuple):
    line: int
    video: str
    text: str
    # In seconds. With neither, it holds for the whole video.
    start: float | None = None
    end: float | None = None


class Words(NamedTuple):
    """All that is said of one video. A span that has no end yet has an infinite one."""

    text: str = ""
    spans: tuple[Span, ...] = ()
    # Subtitles count a player's time, and a slow-motion video is read in real time.
    as_played: bool = False


def read_captions(path: Path) -> list[Caption]:
    captions = []
    with naming(path):
        table = read_columns(path, ("video", "text"), (*_STARTS, *_ENDS))
        for line, cells in table.rows:
            video, text, *times = map(str.strip, cells)
            if text and not video:
                raise HandcastError(f"line {line} has a text and no video; name the video")
            start, end = _seconds(times[: len(_STARTS)], line), _seconds(times[len(_STARTS) :], line)
            if text and end is not None and end <= (start or 0):
                raise HandcastError(f"line {line} ends at {end:g} s, which is not after its start; mend its times")
            if text:
                captions.append(Caption(line, video, " ".join(text.split()), start, end))
    if table.unused:
        note(f"{path}: these columns are not used: {', '.join(table.unused)}")
    return captions


def _seconds(cells: Sequence[str], line: int) -> float | None:
    if not (cell := next(filter(None, cells), "")):
        return None
    if not (match := _TIME.fullmatch(cell)):
        raise HandcastError(f"line {line} has the time {cell[:30]!r}; give seconds, such as 1.5, or 0:01.5")
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))


def match_captions(captions: Sequence[Caption], names: Iterable[str]) -> tuple[dict[str, Words], list[Caption]]:
    """The words for each of the files' relative paths that has any, and the captions that name no file."""
    found = names_meant({caption.video for caption in captions}, names)
    chosen, unused = defaultdict[str, list[Caption]](list), list[Caption]()
    for caption in captions:
        if len(meant := found[caption.video]) > 1:
            raise HandcastError(
                f"line {caption.line}: {caption.video} could be {' or '.join(sorted(meant)[:2])}; give its whole path"
            )
        (chosen[min(meant)] if meant else unused).append(caption)
    return {name: _words(own) for name, own in chosen.items()}, unused


def names_meant(given: Iterable[str], names: Iterable[str]) -> dict[str, set[str]]:
    """What each of some typed names may mean. One may give more or less of a path, leave out its suffix, and differ
    in letter case. The closest kind of match counts."""
    # By the parts of a path: who typed them, and how many parts before them.
    wanted, best = defaultdict(list), {typed: (math.inf, set[str]()) for typed in given}
    for typed in best:
        for skipped in range(len(parts := _parts(typed))):
            wanted[parts[skipped:]].append((typed, skipped))

    def offer(typed: str, name: str, distance: int) -> None:
        if distance < best[typed][0]:
            best[typed] = distance, set()
        if distance == best[typed][0]:
            best[typed][1].add(name)

    for name in names:
        for parts in {_parts(name), _parts(re.sub(r"\.[^./]*$", "", name))}:
            for start in range(len(parts)):
                for typed, skipped in wanted.get(parts[start:], ()):
                    if not (start and skipped):
                        offer(typed, name, -1 if typed == name else 1 + skipped if skipped else min(start, 1))
    return {typed: meant for typed, (_, meant) in best.items()}


def captions_for(table: Path, names: Iterable[str], say_unused: bool = True) -> dict[str, Words]:
    with naming(table):
        words, unused = match_captions(read_captions(table), names)
        if not words:
            raise HandcastError("none of its rows names one of the videos; check the video column")
    if unused and say_unused:
        note(f"{table}: {len(unused)} rows name no video here, the first on line {unused[0].line}: {unused[0].video}")
    return words


def _words(captions: Sequence[Caption]) -> Words:
    """A caption without an end lasts until the next one starts."""
    whole = [caption for caption in captions if caption.start is None and caption.end is None]
    for other in (caption for caption in whole if caption.text != whole[0].text):
        raise HandcastError(
            f"lines {whole[0].line} and {other.line} give {other.video} different texts; keep one, or give their times"
        )
    timed = [(caption.start or 0.0, caption) for caption in captions if caption.start is not None or caption.end]
    starts = sorted({start for start, _ in timed})
    following = dict(zip(starts, [*starts[1:], math.inf], strict=False))
    spans = {Span(start, caption.end or following[start], caption.text) for start, caption in timed}
    return Words(whole[0].text if whole else "", tuple(sorted(spans)))


def subtitle_files(folder: Path) -> dict[str, list[Path]]:
    """By their names up to the first dot."""
    found = defaultdict(list)
    for path in sorted(path for path in folder.iterdir() if path.suffix.lower() in (".srt", ".vtt")):
        found[path.name.partition(".")[0]].append(path)
    return found


def subtitles_of(video: Path, listed: Callable[[Path], dict[str, list[Path]]] = subtitle_files) -> Path | None:
    """For clip.mp4: clip.srt or clip.vtt or, failing those, one such as clip.en.vtt or clip.mp4.srt."""
    found = {}
    for path in listed(video.parent).get(video.name.partition(".")[0], ()):
        rest = path.name.removeprefix(video.name if path.stem == video.name else video.stem)
        if (
            (match := _SUBTITLES.fullmatch(rest))
            and path.stat().st_size
            and not (match[1] and any(videos_beside(path)))
        ):
            found[path] = bool(match[1])
    if len(found) > 1 and all(found.values()):
        raise HandcastError(f"{video} has subtitles in several languages; name the English ones {video.stem}.srt")
    return min(found, key=found.__getitem__, default=None)


def read_subtitles(path: Path) -> Words:
    import webvtt

    kind = path.suffix[1:].lower()
    with parsing(
        path, f"{kind.upper()} subtitles", webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError
    ):
        cues = webvtt.from_buffer(io.StringIO(read_text(path), newline=None), kind)
    for issue in cues.parse_issues:
        raise HandcastError(f"{path}: {issue}; mend it")
    for found in filter(None, (re.search(r"\d+:\d\d\S* *-+>.*", cue.text) for cue in cues.captions)):
        raise HandcastError(f"{path} has the times {found[0][:50]!r}; write them as 00:00:01,500 --> 00:00:03,000")
    spans = (
        Span(_seconds([cue.start], 0) or 0, _seconds([cue.end], 0) or 0, " ".join(cue.text.split()))
        for cue in cues.captions
    )
    return Words(spans=tuple(sorted({span for span in spans if span.text and span.end > span.start})), as_played=True)


def with_subtitles(episode: Episode, path: Path | None, start: float | None = None) -> Episode:
    return episode if path is None else captioned(episode, read_subtitles(path)._replace(text=episode.text), start)


def captioned(episode: Episode, words: Words, start: float | None = None) -> Episode:
    """With these words in place of its own, and without what was worked out from those.

    An episode that is only a part of what they describe has a `start`, in seconds.
    """
    seconds = len(episode) / episode.fps
    rate = episode.video.playback.slowed if words.as_played and isinstance(episode.video, VideoFile) else 1
    timed = ((a / rate - (start or 0), b / rate - (start or 0), text) for a, b, text in words.spans)
    spans = tuple(Span(max(a, 0), min(b, seconds), text) for a, b, text in timed if a < seconds and b > 0)
    if start is None and (late := len(words.spans) - len(spans)):
        note(
            f"{episode.name} lasts {seconds:.1f} s, so {late} captions that start later are left out; check their unit"
        )
    if (words.text, spans) == (episode.text, episode.spans):
        return episode
    changes: dict[str, Any] = {"text": words.text, "spans": spans, "text_features": None}
    if POINT_LABEL in episode.labels:
        labels = {name: value for name, value in episode.labels.items() if name != POINT_LABEL}
        changes |= {"point": None, "point_frame": None, "labels": labels}
    return replace(episode, **changes, _checked=True)


def _parts(name: str) -> tuple[str, ...]:
    # macOS stores accents apart from their letters, and Windows writes paths with backslashes.
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/")).parts
