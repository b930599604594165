"""Episodes and predictions as HTML that needs no other file: for notebooks, and for `inspect`'s page."""

import base64
from html import escape
from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.data.quality import Quality, runs
from handcast.errors import HandcastError
from handcast.geometry import invert, resize_intrinsics, transform_points
from handcast.geometry.cameras import Intrinsics, known_or_guessed
from handcast.hands.skeleton import FINGERTIPS
from handcast.media import overlay
from handcast.media.images import Picture
from handcast.media.overlay import CONTACT_COLOUR, HAND_COLOURS

if TYPE_CHECKING:
    from handcast.data.episode import Episode
    from handcast.data.prediction import Prediction

# The pictures in a strip, and their longer side.
_PICTURES, _SIDE = 6, 192
_MOST_SPANS = 20


def episode_html(episode: "Episode") -> str:
    quality = Quality.of(episode)
    facts = ", ".join(f"{name} {cell}" for name, cell in quality.cells().items())
    return f"<div><p><b>{escape(episode.name)}</b> {episode.source}: {facts}</p>{episode_figure(episode)}</div>"


def episode_figure(episode: "Episode") -> str:
    """Its hands over a few of its pictures, when each hand is there, and its sentences."""
    frames, remark = _spread(len(episode)), ""
    K, size, cameras = _view(episode, episode.joints[episode.valid], episode.T_world_camera[frames])
    try:
        pictures = _pictures(episode, frames, size)
    except HandcastError as error:
        pictures, remark = [overlay.backdrop(size) for _ in frames], f"<p><i>{escape(str(error))}</i></p>"
    for picture, frame, camera in zip(pictures, frames, cameras, strict=True):
        _draw(picture, K, camera, episode.joints[frame], episode.valid[frame], f"{frame / episode.fps:.1f} s")
    spans = [f"{start:.1f}–{end:.1f} s: {text}" for start, end, text in episode.spans[:_MOST_SPANS]]
    spans += [f"and {len(episode.spans) - _MOST_SPANS} more"] * (len(episode.spans) > _MOST_SPANS)
    said = "<br>".join(map(escape, filter(None, [episode.text, *spans])))
    return f"{_strip(pictures, _timeline(episode))}<p>{said}</p>{remark}"


def prediction_html(prediction: "Prediction") -> str:
    """Sample 0 over the last observed picture, with the path of every sample's fingertips."""
    seen, frames = prediction.observed, _spread(prediction.joints.shape[1])
    K, size, (camera,) = _view(seen, prediction.joints[0][prediction.valid[0]], seen.T_world_camera[-1:])
    (still,), pictures = _pictures(seen, np.array([len(seen) - 1]), size), []
    tips = transform_points(invert(camera), prediction.joints[..., FINGERTIPS, :].mean(-2))
    for frame in frames:
        pictures.append(picture := still.copy())
        for sample, side in np.argwhere(prediction.valid[:20, frame]):
            overlay.draw_path(picture, K, tips[sample, : frame + 1, side], 0.5 * HAND_COLOURS[side] + 0.5, 1)
        if prediction.target is not None:
            point = transform_points(invert(camera), prediction.target.point[None])[0]
            overlay.draw_marker(picture, K, point, CONTACT_COLOUR)
        caption = f"+{(frame + 1) / prediction.fps:.1f} s"
        _draw(picture, K, camera, prediction.joints[0, frame], prediction.valid[0, frame], caption)
    said = "<br>".join(map(escape, filter(None, [seen.text, *prediction.remarks])))
    return f"<div><p><b>{prediction!r}</b></p>{_strip(pictures)}<p>{said}</p></div>"


def _spread(frames: int) -> ndarray:
    return np.unique(np.linspace(0, frames - 1, _PICTURES).round().astype(int))


def _view(episode: "Episode", joints: ndarray, cameras: ndarray) -> tuple[Intrinsics, tuple[int, int], ndarray]:
    """A thumbnail's intrinsics, size and poses."""
    whole = overlay.canvas_size(episode.intrinsics, episode.size)
    size = max(1, round(whole[0] * _SIDE / max(whole))), max(1, round(whole[1] * _SIDE / max(whole)))
    if episode.video is None and episode.intrinsics is None and len(joints):
        cameras = np.tile(overlay.facing(joints, cameras[0]), (len(cameras), 1, 1))
    return resize_intrinsics(known_or_guessed(episode.intrinsics, whole), whole, size), size, cameras


def _pictures(episode: "Episode", frames: ndarray, size: tuple[int, int]) -> list[Picture]:
    if episode.video is None:
        return [overlay.backdrop(size) for _ in frames]
    return [picture.copy() for picture in episode.video[frames].frames(size)]


def _draw(
    picture: Picture,
    K: Intrinsics,
    camera: ndarray,
    joints: Float[ndarray, "2 21 3"],
    valid: Bool[ndarray, "2"],
    caption: str,
) -> None:
    """As lines, which leave the real hand in sight."""
    for side in np.flatnonzero(valid):
        hand = transform_points(invert(camera), joints[side])
        for finger in hand[1:].reshape(5, 4, 3):
            overlay.draw_path(picture, K, np.vstack([hand[:1], finger]), HAND_COLOURS[side], 1)
    overlay.draw_caption(picture, caption)


def _strip(pictures: list[Picture], below: str = "") -> str:
    strip = np.hstack(pictures)
    data = base64.b64encode(cv2.imencode(".jpg", strip[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1].data).decode()
    image = f'<img alt="Hands over some frames" style="width:100%;display:block" src="data:image/jpeg;base64,{data}">'
    return f'<div style="max-width:{strip.shape[1]}px">{image}{below}</div>'


def _timeline(episode: "Episode") -> str:
    """A bar for each hand, and one for where the camera is lost."""
    rows = [*zip(episode.valid.T, HAND_COLOURS, strict=True)]
    rows += [] if episode.camera_lost is None else [(episode.camera_lost, CONTACT_COLOUR)]
    paths = []
    for row, (marks, colour) in enumerate(rows):
        lines = "".join(f"M{start} {row + 0.5}H{stop}" for start, stop in runs(marks))
        paths.append(f'<path d="{lines}" stroke="#{bytes((255 * colour).astype(np.uint8)).hex()}" stroke-width="0.8"/>')
    box = f'viewBox="0 0 {len(episode)} 3" preserveAspectRatio="none" style="display:block;background:#8882"'
    return f'<svg width="100%" height="18" {box}>{"".join(paths)}</svg>'
