"""`overlay.mp4`: hands drawn over the video that they belong to."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy import ndarray

from handcast.data import Episode, Prediction
from handcast.errors import HandcastError
from handcast.files import PathLike, require_unused
from handcast.geometry import invert, look_at, resize_intrinsics, transform_points
from handcast.geometry.cameras import BLANK_SIZE, Intrinsics, Size, centred_size, known_or_guessed
from handcast.hands.skeleton import FINGERTIPS
from handcast.media import overlay
from handcast.media.images import Picture, fit_within
from handcast.media.overlay import CONTACT_COLOUR, DESTINATION_COLOUR, HAND_COLOURS
from handcast.media.video import ArrayVideo, write_video

LONGEST_SIDE = 960
# Small videos are enlarged to this, so that the hands are drawn sharply.
_SHORTEST_LONG_SIDE = 640


def write_overlay(path: PathLike, episode: Episode | Prediction) -> None:
    """Write a new video of an episode's own hands over its pictures, or of a forecast over its last picture."""
    if not isinstance(episode, Episode | Prediction):
        raise HandcastError(f"an overlay is of one episode or a prediction, and not of a {type(episode).__name__}")
    if Path(path).suffix.lower() not in (".mp4", ".m4v", ".mov", ".mkv", ".avi"):
        raise HandcastError(f"{path} does not name a video; give an .mp4 file")
    require_unused(Path(path))
    frames = episode_frames(episode) if isinstance(episode, Episode) else forecast_frames(episode, episode.observed, 0)
    write_video(path, frames, episode.fps, result=True, overwrite=False)


def episode_frames(episode: Episode, caption: str = "") -> Iterator[Picture]:
    """An episode's own hands, over its video."""
    episode = _framed(episode, episode.joints[episode.valid])
    K, size = _canvas(episode)
    for picture in _with_hands(_pictures(episode, size), K, episode, episode.T_world_camera):
        overlay.draw_caption(picture, caption or episode.source)
        yield picture


def forecast_frames(prediction: Prediction, recording: Episode, now: int) -> Iterator[Picture]:
    """Up to a second of the hands observed until frame `now`, in pale colours, then sample 0.

    Lines trace the fingertips of every sample, and what they were sent to is marked. The recording plays on behind
    the forecast for as long as it lasts, seen from its own camera, and then holds still.
    """
    fps, horizon = prediction.fps, prediction.joints.shape[1]
    before = min(round(fps), int(now / recording.fps * fps) + 1)
    shown = recording.around(now, range(1 - before, horizon + 1), fps)
    joints, valid = shown[:before].observed
    seen = np.concatenate([joints[valid], prediction.joints[0][prediction.valid[0]]])
    shown = _framed(shown, seen, before - 1)
    K, size = _canvas(shown)
    pictures, cameras = _pictures(shown, size), shown.T_world_camera

    for picture in _with_hands(pictures, K, Episode(joints, valid), cameras[:before], pale=True):
        overlay.draw_caption(picture, "observed")
        yield picture
    tips = prediction.joints[..., FINGERTIPS, :].mean(-2)
    for frame, picture in enumerate(_with_hands(pictures, K, prediction[0], cameras[before:])):
        view = invert(cameras[before + frame])
        for sample, side in np.argwhere(prediction.valid[:, frame])[::-1]:
            path = transform_points(view, tips[sample, : frame + 1, side])
            overlay.draw_path(picture, K, path, 0.5 * HAND_COLOURS[side] + 0.5 * (sample > 0), 1 + int(sample == 0))
        _draw_targets(picture, K, view, prediction)
        overlay.draw_caption(picture, f"forecast +{(frame + 1) / fps:.2f} s")
        yield picture


def comparison_frames(prediction: Prediction, truth: Episode) -> Iterator[Picture]:
    """A forecast from an episode's first frame, over that still picture, beside what really follows."""
    still = truth[:1]
    if truth.image_without_hands is not None:
        still = replace(still, video=ArrayVideo(truth.image_without_hands[None]))
    pairs = zip(
        forecast_frames(prediction, still, 0), episode_frames(truth, f"true future ({truth.source})"), strict=False
    )
    return (np.hstack(pair) for pair in pairs)


def _draw_targets(picture: Picture, K: Intrinsics, T_camera_world: ndarray, prediction: Prediction) -> None:
    seen = prediction.observed
    for target, colour in ((prediction.target, CONTACT_COLOUR), (prediction.destination, DESTINATION_COLOUR)):
        if target is None:
            continue
        overlay.draw_marker(picture, K, transform_points(T_camera_world, target.point[None])[0], colour)
        if target.box is not None:
            own = known_or_guessed(seen.intrinsics, seen.size)
            corners = transform_points(T_camera_world, target.corners(own, seen.T_world_camera[-1]))
            overlay.draw_box(picture, K, corners, colour, f"{target.phrase} {target.score or 0:.2f}")


def _with_hands(
    pictures: Iterator[Picture], K: Intrinsics, hands: Episode, cameras: ndarray, pale: bool = False
) -> Iterator[Picture]:
    from handcast.hands.registry import drawable_name, hand_model  # Here, so that a table need not wait for torch.

    model = hand_model(drawable_name(hands.hand_model))
    for start in range(0, len(hands), 256):
        part, views = hands[start : start + 256], invert(cameras[start : start + 256])
        vertices = model.skin(transform_points(views[:, None], part.joints), part.valid)
        contacts = part.contacts_for(model.name)
        for i, valid in enumerate(part.valid):
            touching = None if contacts is None else contacts[i]
            yield overlay.draw_hands(next(pictures), K, vertices[i], model.faces, valid, touching, pale)


def _framed(episode: Episode, joints: ndarray, frame: int = 0) -> Episode:
    """With no video and no intrinsics there is no view to keep, so step back and face the hands."""
    if episode.video is not None or episode.intrinsics is not None or not len(joints):
        return episode
    points, camera = joints.reshape(-1, 3), episode.T_world_camera[frame]
    centre = (points.min(0) + points.max(0)) / 2
    distance = max(0.45, 2.8 * np.linalg.norm(points - centre, axis=-1).max())
    view = look_at(centre - distance * camera[:3, 2], centre, -camera[:3, 1])
    return replace(episode, T_world_camera=np.tile(view, (len(episode), 1, 1)))


def _canvas(episode: Episode) -> tuple[Intrinsics, Size]:
    K, size = episode.intrinsics, episode.size
    if size is None:
        size = BLANK_SIZE if K is None else (max(centred_size(K)[0], 16), max(centred_size(K)[1], 16))
    K = known_or_guessed(K, size)
    growth = max(1, -(-_SHORTEST_LONG_SIDE // max(size)))
    drawn = fit_within((size[0] * growth, size[1] * growth), LONGEST_SIDE)
    return resize_intrinsics(K, size, drawn), drawn


def _pictures(episode: Episode, size: Size) -> Iterator[Picture]:
    return repeat(overlay.backdrop(size)) if episode.video is None else episode.video.frames(size)
