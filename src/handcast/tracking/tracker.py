"""One video or photo, from its file to an episode."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handcast.data import Episode
from handcast.data.cache import cache_key
from handcast.data.captions import subtitles_of, with_subtitles
from handcast.errors import HandcastError, naming
from handcast.files import PathLike, content_digest
from handcast.geometry import resize_intrinsics
from handcast.grounding.detector import OpenVocabularyDetector
from handcast.grounding.labels import with_point
from handcast.grounding.up import moments_for_up, with_up
from handcast.media.calibration import read_calibration
from handcast.media.footage import FPS, Footage, footage_of_frames, open_footage
from handcast.media.images import Picture, fit_within
from handcast.media.video import Box
from handcast.progress import note, with_progress
from handcast.tracking.association import Associator, HandTrack
from handcast.tracking.camera import CameraPath, CameraTracker
from handcast.tracking.causal import lift_causally
from handcast.tracking.choice import detector_for
from handcast.tracking.detector import Detection, HandDetector
from handcast.tracking.given_cameras import given_path
from handcast.tracking.lifting import AVERAGE_HAND_LENGTH, Clock, lift
from handcast.tracking.trajectories import Trajectory, read_trajectory

# Larger pictures are shrunk to this first: a hand still has more pixels than the networks take.
WORKING_SIDE = 960
# Among an episode's labels: the digest of the poses that it was given.
CAMERAS_LABEL = "cameras"


class Observed(NamedTuple):
    """What one pass over the pictures gives, by frame."""

    tracks: list[HandTrack]
    # How many frames after its tick each picture was taken.
    delays: np.ndarray
    cameras: CameraPath
    # Whether a hand has given the path its scale, or it needs none.
    is_metric: bool
    # The few that are kept to tell up by.
    pictures: dict[int, Picture]


def track(
    path: PathLike | ArrayLike,
    *,
    fps: float | None = None,
    fov: float | None = None,
    intrinsics: ArrayLike | None = None,
    calibration: PathLike | None = None,
    crop: Box | None = None,
    hand_length: float | None = None,
    cameras: PathLike | None = None,
    text: str = "",
    point: bool = False,
    detector: HandDetector | None = None,
) -> Episode:
    """Find the hands in a first-person video or photo, in metres, at 30 frames a second.

    Args:
        path: A file; or the pictures themselves, as uint8 RGB: T×H×W×3, a list of frames, or one.
        fps: The rate of those pictures, 30 by default.
        fov: The horizontal field of view of the whole upright picture, in degrees.
        intrinsics: Its 3×3 matrix, in place of `fov`.
        calibration: An OpenCV or ROS calibration file, in place of either. The episode's pictures are straightened.
            With none of the three, the file's tags are used, or else the camera's turning, or else a guess.
        crop: Left, top, right and bottom of the part to use, in upright pixels.
        hand_length: Metres from the wrist to the middle fingertip. Every distance scales with it.
        cameras: The camera's own poses, as a TUM trajectory in metres. The episode is then in their world.
        point: Also find the `point` at which a hand meets the thing that `text` names, if it does.
        detector: A replacement for the networks that find the hands.
    """
    trajectory = None if cameras is None else read_trajectory(Path(cameras))
    lens = read_calibration(calibration) if calibration else None
    if not isinstance(path, str | os.PathLike):
        footage = footage_of_frames(path, FPS if fps is None else fps, fov, intrinsics, crop, lens)
        subject, name, recording = (
            "the frames",
            "frames",
            f"frames#{cache_key(footage.video[0], footage.video[-1])[:8]}",
        )
    elif fps is not None:
        raise HandcastError("fps is for an array of frames, and a file has its own times; leave it out")
    else:
        footage, file = open_footage(path, fov, intrinsics, crop, calibration=lens), Path(path)
        subject, name, recording = str(path), file.name, recording_label(file.name, file)
    for remark in filter(None, (footage.caveat, *footage.remarks)):
        note(remark)
    with naming(subject):
        episode = track_footage(footage, hand_length, detector, trajectory)
    episode = replace(episode, name=name, text=text, labels=episode.labels | {"recording": recording})
    if isinstance(path, str | os.PathLike) and not text and len(episode) > 1:
        episode = with_subtitles(episode, subtitles_of(Path(path)))
    return with_point(episode, OpenVocabularyDetector()) if point else episode


def track_part(
    path: Path, footage: Footage, start: int, stop: int, hand_length: float | None, detector: HandDetector
) -> Episode:
    """Some frames of a file that is open."""
    with naming(path):
        episode = track_footage(footage.between(start, stop), hand_length, detector)
    for remark in filter(None, (footage.caveat, *footage.remarks)):
        note(remark)
    return replace(episode, name=path.name)


def recording_label(name: str, path: Path) -> str:
    """Names such as 0.mp4 recur from one folder to the next, so the contents tell recordings apart."""
    return f"{name}#{content_digest(path)[:8]}"


def track_footage(
    footage: Footage,
    hand_length: float | None = None,
    detector: HandDetector | None = None,
    trajectory: Trajectory | None = None,
) -> Episode:
    """The world is that of the trajectory, or else the frame of the first camera."""
    length = checked_hand_length(hand_length)
    tracks, delays, path, is_metric, pictures = observe(footage, detector or detector_for(), length)
    if trajectory is not None:
        path, is_metric = given_path(trajectory, footage.times, path), True
    # Hands are lifted about the camera's position, which is added afterwards.
    hands, confidence = lift(tracks, Clock(path.smoothed[:, :3, :3], delays), length)
    causal = lift_causally(tracks, Clock(path.causal[:, :3, :3], delays), length)
    episode = Episode(
        joints := hands.joints + path.smoothed[:, None, None, :3, 3],
        hands.valid,
        T_world_camera=path.smoothed,
        intrinsics=footage.intrinsics,
        fps=FPS,
        source="model-labelled",
        video=footage.video,
        camera_translation_known=is_metric and not path.lost[footage.times > footage.times[0]].all(),
        causal_joints=causal.joints + path.causal[:, None, None, :3, 3],
        causal_valid=causal.valid,
        confidence=confidence,
        causal_T_world_camera=path.causal,
        camera_lost=path.lost,
        labels={} if trajectory is None else {CAMERAS_LABEL: trajectory.digest},
        _vetted=joints,
    )
    return with_up(episode, pictures)


def checked_hand_length(metres: float | None) -> float:
    if metres is not None and not 0.05 <= metres <= 0.3:
        raise HandcastError(f"a hand length of {metres:g} is not plausible; give metres, such as 0.18")
    return metres or AVERAGE_HAND_LENGTH


def observe(footage: Footage, detector: HandDetector, hand_length: float = AVERAGE_HAND_LENGTH) -> Observed:
    size = fit_within(footage.video.size, WORKING_SIDE)
    K = resize_intrinsics(footage.intrinsics, footage.video.size, size)
    # Video under 30 fps shows some pictures twice, and each is looked at once.
    _, firsts, shown = np.unique(footage.times, return_index=True, return_inverse=True)
    hands = Associator(detector, K, FPS * len(firsts) / len(shown))
    camera = CameraTracker(K, size, hand_length)
    wanted, kept = shown[moments_for_up(len(shown), FPS)], {}
    for i, picture in enumerate(with_progress(footage.video[firsts].frames(size), "frames", len(firsts))):
        camera.step(picture, hands.step(i, picture))
        if i in wanted:
            kept[int(firsts[i])] = picture
    hands.catch_up()
    frames = np.split(np.arange(len(shown)), firsts[1:])

    def by_frame(found: dict[int, Detection]) -> dict[int, Detection]:
        return {frame: hand for i, hand in found.items() for frame in frames[i].tolist()}

    tracks = [HandTrack(by_frame(track.live), by_frame(track.hindsight)) for track in hands.tracks]
    delays = footage.times * FPS - np.arange(len(shown))
    return Observed(tracks, delays, camera.path().on_clock(shown, delays), camera.is_metric, kept)
