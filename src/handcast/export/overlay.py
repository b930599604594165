"""`overlay.mp4`: hands drawn over the video that they belong to."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import repeat, zip_longest
from pathlib import Path

import numpy as np
from numpy import ndarray

from handcast.data import Dataset, Episode, Prediction
from handcast.data.finding import overlay_path
from handcast.errors import HandcastError
from handcast.export.thing import Thing
from handcast.files import PathLike, require_unused
from handcast.geometry import invert, resize_intrinsics, transform_points
from handcast.geometry.cameras import Intrinsics, Size, known_or_guessed
from handcast.hands.skeleton import FINGERTIPS
from handcast.media import overlay
from handcast.media.images import Picture, fit_within
from handcast.media.overlay import CONTACT_COLOUR, DESTINATION_COLOUR, HAND_COLOURS
from handcast.media.raster import Rendering
from handcast.media.video import ArrayVideo, write_video
from handcast.parallel import in_parallel
from handcast.progress import note, with_progress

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


def write_overlays(path: PathLike, workers: int | None = None) -> Path:
    """Those that a tracked data set still lacks, in its own folder, which is returned."""
    dataset = Dataset(path)
    wanted = ((number, overlay_path(dataset.path, episode.name)) for number, episode in enumerate(dataset))
    missing = [(dataset.subset([number]), file) for number, file in wanted if not file.exists()]
    with closing(in_parallel(_write_one, missing, workers)) as results:
        for fault in filter(None, with_progress(results, "drawing overlays", len(missing))):
            note(f"no overlay: {fault}")
    return overlay_path(Path(path), "any").parent


def _write_one(job: tuple[Dataset, Path]) -> str | None:
    """Or say why not: a data set keeps the hands of a video that has gone."""
    try:
        write_overlay(job[1], job[0][0])
    except HandcastError as error:
        return str(error)
    return None


def episode_frames(episode: Episode, caption: str = "") -> Iterator[Picture]:
    """An episode's own hands, over its video."""
    episode = _framed(episode, episode.joints[episode.valid])
    K, size = _canvas(episode)
    for picture, _, _ in _with_hands(_pictures(episode, size), K, episode, episode.T_world_camera):
        overlay.draw_caption(picture, caption or episode.source)
        yield picture


def forecast_frames(prediction: Prediction, recording: Episode, now: int) -> Iterator[Picture]:
    """Up to a second of the hands observed until frame `now`, in pale colours, then sample 0 and its thing.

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

    for picture, _, _ in _with_hands(pictures, K, Episode(joints, valid, _vetted=joints), cameras[:before], pale=True):
        overlay.draw_caption(picture, "observed")
        yield picture
    tips = prediction.joints[..., FINGERTIPS, :].mean(-2)
    thing, end = None, -1 if prediction.ends is None else prediction.ends[0]
    if prediction.T_world_object is not None and prediction.object_points is not None:
        last = None if recording.video is None else next(_pictures(recording[now : now + 1], size))
        thing = Thing(prediction, K, last, is_still=now == len(recording) - 1)
        pictures = map(thing.behind, pictures, range(horizon))
    for frame, hands in enumerate(_with_hands(pictures, K, prediction[0], cameras[before:])):
        view = invert(cameras[before + frame])
        picture = thing.among(hands, frame, view) if thing else hands.colour
        for sample, side in np.argwhere(prediction.valid[:, frame])[::-1]:
            path = transform_points(view, tips[sample, : frame + 1, side])
            overlay.draw_path(picture, K, path, 0.5 * HAND_COLOURS[side] + 0.5 * (sample > 0), 1 + int(sample == 0))
        _draw_targets(picture, K, view, prediction, bool(thing and thing.moved[frame]))
        overlay.draw_caption(picture, f"forecast +{(frame + 1) / fps:.2f} s" + ", done" * bool(0 <= end <= frame + 1))
        yield picture


def comparison_frames(prediction: Prediction, truth: Episode) -> Iterator[Picture]:
    """A forecast from an episode's first frame, over that still picture, beside what really follows.

    Whichever ends first holds its last picture.
    """
    still = truth[:1]
    if truth.image_without_hands is not None:
        still = replace(still, video=ArrayVideo(truth.image_without_hands[None]))
    sides = forecast_frames(prediction, still, 0), episode_frames(truth, f"true future ({truth.source})")
    shown: dict[int, Picture] = {}
    for pair in zip_longest(*sides):
        shown |= {side: picture for side, picture in enumerate(pair) if picture is not None}
        yield np.hstack([shown[0], shown[1]])


def _draw_targets(
    picture: Picture, K: Intrinsics, T_camera_world: ndarray, prediction: Prediction, moved: bool
) -> None:
    """A thing that has `moved` leaves no mark behind."""
    seen, thing = prediction.observed, None if moved else prediction.target
    for target, colour in ((thing, CONTACT_COLOUR), (prediction.destination, DESTINATION_COLOUR)):
        if target is None:
            continue
        overlay.draw_marker(picture, K, transform_points(T_camera_world, target.point[None])[0], colour)
        if target.box is not None:
            own = known_or_guessed(seen.intrinsics, seen.size)
            corners = transform_points(T_camera_world, target.corners(own, seen.T_world_camera[-1]))
            overlay.draw_box(picture, K, corners, colour, f"{target.phrase} {target.score or 0:.2f}")


def _with_hands(
    pictures: Iterator[Picture], K: Intrinsics, hands: Episode, cameras: ndarray, pale: bool = False
) -> Iterator[Rendering]:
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
    """With no video and no intrinsics there is no view to keep."""
    if episode.video is not None or episode.intrinsics is not None or not len(joints):
        return episode
    view = overlay.facing(joints, episode.T_world_camera[frame])
    return replace(episode, T_world_camera=np.tile(view, (len(episode), 1, 1)))


def _canvas(episode: Episode) -> tuple[Intrinsics, Size]:
    size = overlay.canvas_size(episode.intrinsics, episode.size)
    K = known_or_guessed(episode.intrinsics, size)
    growth = max(1, -(-_SHORTEST_LONG_SIDE // max(size)))
    drawn = fit_within((size[0] * growth, size[1] * growth), LONGEST_SIDE)
    return resize_intrinsics(K, size, drawn), drawn


def _pictures(episode: Episode, size: Size) -> Iterator[Picture]:
    return repeat(overlay.backdrop(size)) if episode.video is None else episode.video.frames(size)
