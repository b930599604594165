"""From a video file as a device saved it to upright pictures on a clock that runs forward."""

import heapq
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from handcast.errors import HandcastError
from handcast.geometry.cameras import Size
from handcast.limits import check_picture_size
from handcast.media.colours import RgbConverter
from handcast.media.images import Picture

# PyAV is imported where it is used, so that frames in memory need no codec.
if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

# Seconds. In a broadcast format, a longer step ahead is a new clock and not a pause.
_LONGEST_STEP = 10
# Captured frames a second, under which hands cannot be followed.
_SLOWEST_CAPTURE = 4


@dataclass(frozen=True)
class Playback:
    """How a file is read. It is stored with the hands, so that they keep the pictures that they were found in."""

    # Among the video streams.
    stream: int = 0
    streams: int = 1
    # The first frame's height and width as stored, and its width over its height as shown, before it is turned.
    stored: tuple[int, int, float] | None = None
    # Quarter turns anticlockwise, or else each frame's own; and then the axis to mirror.
    turns: int | None = None
    mirror: int | None = None
    # Seconds of the file for each real one.
    slowed: float = 1.0
    # Its timestamps jump; or they follow the order of decoding and not of display, as AVI's do.
    restarts: bool = False
    counted: bool = False


@contextmanager
def opened(path: Path) -> Iterator["InputContainer"]:
    import av

    try:
        # A playlist saved as a video must not make FFmpeg reach for the network.
        options = {"protocol_whitelist": "file"}
        # Tags come in any encoding. From PyAV 19 on they cannot raise, and the argument is gone.
        lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
        with av.open(str(path.resolve()), "r", options=options, **lenient) as container:
            yield container
    except av.FFmpegError as error:
        raise HandcastError(f"{path} is not a readable video ({error.strerror}); copy or export it again") from error


def upright_size(path: Path) -> Size:
    """Without the pass over the file that `survey` makes."""
    with opened(path) as container:
        return _shown(path, stream := _main_stream(path, container), next(container.decode(stream), None))[0]


def survey(path: Path) -> tuple[Float[np.ndarray, " frames"], Size, Playback]:
    """Each frame's time, the size of the upright picture, and how to read the file."""
    with opened(path) as container:
        stream = _main_stream(path, container)
        clock = _Clock(stream)
        packets = [(p.pts, p.is_discard, p.is_corrupt) for p in map(clock, container.demux(stream)) if p.size]
        stamps = np.array([pts for pts, discard, _ in packets if pts is not None and not discard])
        # An MP4 lists its frames, so a copy that stopped early can be told from a short clip.
        if (_is_mp4(stream) and len(packets) < len(stream.index_entries)) or (packets and packets[-1][2]):
            raise HandcastError(f"{path} is cut short; copy or export it again")
        counted = _needs_counting(path, stream, stamps)
        times, videos = np.sort(stamps) * float(stream.time_base or 0), list(container.streams.video)
        number, streams, slowed = videos.index(stream), sum(map(_is_film, videos)), _slowed(path, stream, times)
    playback = Playback(number, streams, slowed=slowed, restarts=clock.restarts, counted=counted)
    with opened(path) as container:
        stream = container.streams.video[number]
        first = next(_decoded(stream, container.demux(stream), playback), None) if len(times) else None
        size, shown = _shown(path, stream, first)
    assert first is not None
    playback = replace(playback, stored=shown.stored, turns=shown.turns, mirror=shown.mirror)
    # Frames before the first that decodes belong to a part that was cut off.
    return times[times > first.time - 1e-4], size, playback


def pictures_at(path: Path, times: Iterable[float], playback: Playback, enough: Size) -> Iterator[Picture]:
    """Upright, but with the file's own pixels, or no fewer than `enough`: the caller gives them their size."""
    to_rgb, frame, decoded = RgbConverter(), None, iter(list["VideoFrame"]())
    with opened(path) as container:
        stream = container.streams.video[playback.stream]
        check_picture_size(path, stream.codec_context.width, stream.codec_context.height)
        for time in times:
            # A file with a broken clock has to be sought from its start, so there it is quicker to play on.
            near = np.inf if playback.restarts or playback.counted else 2
            if frame is None or not -1e-4 < time - frame.time < near:
                frame, decoded = None, _decode_from(path, container, time, playback)
            while frame is None or frame.time < time - 1e-4:
                if (frame := next(decoded, None)) is None:
                    raise HandcastError(f"{path} is cut short at {time:.2f} s; copy it again")
            _require_same_shape(path, frame, stream, playback)
            turns = round(frame.rotation / 90) if playback.turns is None else playback.turns
            picture = np.rot90(to_rgb(frame, enough[::-1] if turns % 2 else enough), turns)
            yield picture if playback.mirror is None else np.flip(picture, playback.mirror)


class _Clock:
    """Shifts packets' timestamps, so that each part of a joined recording follows the one before."""

    def __init__(self, stream: "VideoStream") -> None:
        from av.format import Flags

        self._trusted, self.restarts = _is_mp4(stream), False
        leaps = Flags.ts_discont in Flags(stream.container.format.flags)
        tick = float(stream.time_base or 1)
        self._longest = _LONGEST_STEP / tick if leaps else np.inf
        self._step, self._shift = max(1, round(1 / (stream.guessed_rate or 30) / tick)), 0
        self._latest: int | None = None
        self._next = (stream.start_time or 0) if _is_program_stream(stream) else None

    def __call__(self, packet: "Packet") -> "Packet":
        if self._next is not None and packet.size:
            packet.pts = packet.dts = self._next
            self._next += packet.duration or self._step
        if self._trusted or packet.pts is None:
            return packet
        # A key frame is shown after everything that comes before it in the file.
        if packet.is_keyframe and self._latest is not None:
            ahead = packet.pts + self._shift - self._latest
            if not 0 <= ahead <= self._longest:
                self._shift, self.restarts = self._shift + self._step - ahead, True
        packet.pts, packet.dts = packet.pts + self._shift, None if packet.dts is None else packet.dts + self._shift
        self._latest = packet.pts if self._latest is None else max(self._latest, packet.pts)
        return packet


def _decode_from(path: Path, container: "InputContainer", time: float, playback: Playback) -> Iterator["VideoFrame"]:
    """Frames from `time` or before."""
    from av import FFmpegError

    stream = container.streams.video[playback.stream]
    # In a file without an index a seek can land late, so it backs off; and some formats refuse one near their start.
    for margin in () if playback.restarts or playback.counted else (0, 1, 16):
        with suppress(FFmpegError):
            container.seek(round((time - margin) / (stream.time_base or 1)), stream=stream)
            decoded = container.decode(stream)
            if (first := next(decoded, None)) is not None and first.time is not None and first.time < time + 1e-4:
                return chain([first], decoded)
    return _played_from(path, time, playback)


def _played_from(path: Path, time: float, playback: Playback) -> Iterator["VideoFrame"]:
    with opened(path) as container:
        stream = container.streams.video[playback.stream]
        yield from _decoded(stream, container.demux(stream), playback, time)


def _decoded(
    stream: "VideoStream", packets: Iterator["Packet"], playback: Playback, time: float = -np.inf
) -> Iterator["VideoFrame"]:
    """From the file's start, passing over the groups of pictures that `time` does not need."""
    packets = map(_Clock(stream), packets) if playback.restarts or playback.counted else packets
    # Counting is right only from the second key frame, and a frame may be shown before its own group's.
    groups: deque[list[Packet]] = deque([[]], maxlen=3 if playback.counted else 1)
    for packet in packets:
        late = packet.pts is not None and packet.pts * float(stream.time_base or 0) > time + 1e-4
        if packet.is_keyframe and not late:
            groups.append([])
        groups[-1].append(packet)
        if late:
            break
    packets = chain(*groups, packets)
    return _counted(packets) if playback.counted else (frame for packet in packets for frame in packet.decode())


def _counted(packets: Iterable["Packet"]) -> Iterator["VideoFrame"]:
    """The decoder gives frames in the order of display, so each takes the earliest time that is still free."""
    free: list[int] = []
    awaited: set[int] = set()
    for packet in packets:
        if packet.size and packet.pts is not None:
            heapq.heappush(free, packet.pts)
            awaited.add(packet.pts)
        for frame in packet.decode():
            if frame.key_frame and frame.pts is not None:
                # What has not come by now needed a frame from before the start, and keeps its place.
                for lost in [pts for pts in awaited if pts < frame.pts]:
                    awaited.remove(lost)
                    heapq.heappop(free)
            awaited.discard(frame.pts)
            if free:
                frame.pts = heapq.heappop(free)
                yield frame


def _needs_counting(path: Path, stream: "VideoStream", stamps: np.ndarray) -> bool:
    if _is_program_stream(stream):
        return True
    if not stream.codec_context.has_b_frames or (np.diff(stamps) <= 0).any():
        return False
    if not _is_mp4(stream):
        return True
    # Cameras allow for B-frames in an MP4 and then use none; but one that was copied from an AVI has them.
    with opened(path) as container:
        shown = [frame.pts or 0 for frame in islice(container.decode(container.streams[stream.index]), 30)]
    return shown != sorted(shown)


def _main_stream(path: Path, container: "InputContainer") -> "VideoStream":
    """Cover pictures, previews and depth maps are video streams too."""
    from av.stream import Disposition

    if not (streams := [stream for stream in container.streams.video if stream.codec_context is not None]):
        raise HandcastError(f"{path} holds no video that can be decoded; give a video file")

    def merit(stream: "VideoStream") -> tuple[bool, int, bool]:
        pixels = stream.codec_context.width * stream.codec_context.height
        return _is_film(stream), pixels, bool(stream.disposition & Disposition.default)

    stream = max(streams, key=merit)
    check_picture_size(path, stream.codec_context.width, stream.codec_context.height)
    return stream


def _is_film(stream: "VideoStream") -> bool:
    from av.stream import Disposition

    stills = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
    return stream.frames != 1 and not stream.disposition & stills


def _is_program_stream(stream: "VideoStream") -> bool:
    """It stamps only some of its frames, and FFmpeg's guesses for the rest repeat and skip."""
    return stream.container.format.name == "mpeg"


def _is_mp4(stream: "VideoStream") -> bool:
    return "mp4" in stream.container.format.name


def _shown(path: Path, stream: "VideoStream", first: "VideoFrame | None") -> tuple[Size, Playback]:
    """The upright picture's size, with square pixels, and the steps that lead to it."""
    if first is None or first.time is None:
        raise HandcastError(f"{path} has no frames with timestamps; export it again as MP4")
    height, width = first.height, max(1, round(first.width * (stream.sample_aspect_ratio or 1)))
    check_picture_size(path, width, height)
    turns, mirror = round(first.rotation / 90) % 4, None
    if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if a * d < b * c:
            # The angle is read off the matrix's first row, so it is the stored picture's y that runs backward.
            mirror = turns % 2
    size = (width, height) if turns % 2 else (height, width)
    return size, Playback(stored=(first.height, first.width, width / height), turns=turns, mirror=mirror)


def _require_same_shape(path: Path, frame: "VideoFrame", stream: "VideoStream", playback: Playback) -> None:
    """A stream may change its resolution. One that changes its shape has another lens, or has been turned."""
    if playback.stored is None or (frame.height, frame.width) == playback.stored[:2]:
        return
    (height, width, shown), aspect = playback.stored, frame.width / frame.height
    pixel = float(stream.codec_context.sample_aspect_ratio or shown * height / width)
    if abs(aspect * pixel / shown - 1) > 0.03:
        raise HandcastError(
            f"{path} changes shape at {frame.time:.2f} s, from {width}×{height} to {frame.width}×{frame.height}; "
            "cut it into two clips there"
        )


def _slowed(path: Path, stream: "VideoStream", times: np.ndarray) -> float:
    """Android tags the rate of capture. Ordinary clips carry that tag too, and in poor light fall short of it."""
    tags = {key.lower(): value for key, value in (stream.container.metadata | stream.metadata).items()}
    tag = tags.get("com.android.capture.fps", "").strip()
    if not re.fullmatch(r"\d{1,4}(\.\d+)?", tag) or not float(tag) or len(times) < 2 or times[0] == times[-1]:
        return 1.0
    captured, stored = float(tag), (len(times) - 1) / float(times[-1] - times[0])
    lapse = captured < min(20, 0.6 * stored)
    if lapse and captured < _SLOWEST_CAPTURE:
        raise HandcastError(f"{path} is a time-lapse of {captured:g} frames a second; give video in real time")
    return captured / stored if lapse or captured > max(89, 1.5 * stored) else 1.0
