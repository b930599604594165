"""Decoded frames as 8-bit RGB for an ordinary display, HDR ones included."""

from typing import TYPE_CHECKING

from handcast.geometry.cameras import Size
from handcast.media.images import Picture

if TYPE_CHECKING:
    from av import VideoFrame
    from av.filter import Graph

# FFmpeg's expressions, of a signal S from 0 to 1, for light as a multiple of the reference white of 203 nits, by
# the number of the transfer function: PQ (SMPTE ST 2084), and HLG (ITU-R BT.2100) on a display of 1,000 nits.
_LIGHT = {
    16: "10000/203*pow(max(pow(S,1/78.84375)-0.8359375,0)/(18.8515625-18.6875*pow(S,1/78.84375)),1/0.1593017578)",
    18: "1000/203*pow(if(lt(S,0.5),S*S/3,(exp((S-0.55991073)/0.17883277)+0.28466892)/12),1.2)",
}
# Light L is kept up to 0.6 of white. The rest, up to any peak, is rolled off into what is left.
_ROLL_OFF = "if(lt(L,0.6),L,1-0.16/(L-0.2))"
_BT2020, _BT2020_TO_BT709 = 9, "1.6605:-0.5876:-0.0728:0:-0.1246:1.1329:-0.0083:0:-0.0182:-0.1006:1.1187:0"


class RgbConverter:
    """It keeps FFmpeg's tables from one frame to the next."""

    def __init__(self) -> None:
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()
        self._graphs: dict[tuple[object, ...], Graph] = {}

    def __call__(self, frame: "VideoFrame", enough: Size) -> Picture:
        """HDR is slow to convert, so it is shrunk to the size that is `enough` first."""
        if frame.color_trc not in _LIGHT:
            return self._reformatter.reformat(frame, format="rgb24").to_ndarray()
        height, width = min(frame.height, enough[0]), min(frame.width, enough[1])
        key = height, width, frame.color_trc, frame.color_primaries
        signal = self._reformatter.reformat(frame, width, height, "gbrp16le", interpolation="AREA")
        if key not in self._graphs:
            self._graphs[key] = _tone_mapper(signal, frame.color_trc, frame.color_primaries)
        self._graphs[key].push(signal)
        return self._graphs[key].vpull().to_ndarray(format="rgb24")


def _tone_mapper(signal: "VideoFrame", transfer: int, primaries: int) -> "Graph":
    """The scaler's own mapping takes seconds to set up, and either dims the whole picture or clips its highlights."""
    from av.filter import Graph

    light = f"st(0,{_LIGHT[transfer].replace('S', '(val/maxval)')});maxval*{_ROLL_OFF.replace('L', 'ld(0)')}"
    gamma, graph = "maxval*pow(val/maxval,1/2.4)", Graph()
    size = f"{signal.width}x{signal.height}"
    graph.link_nodes(
        graph.add("buffer", video_size=size, pix_fmt=signal.format.name, time_base="1/1000", colorspace="gbr"),
        graph.add("lutrgb", r=light, g=light, b=light),
        graph.add("colorchannelmixer", _BT2020_TO_BT709) if primaries == _BT2020 else graph.add("null"),
        graph.add("lutrgb", r=gamma, g=gamma, b=gamma),
        graph.add("buffersink"),
    ).configure()
    return graph
