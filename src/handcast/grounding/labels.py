"""Contact points for tracked footage, so that it trains the same input that a sentence fills in."""

from dataclasses import replace

import numpy as np

from handcast.data import Dataset, Episode
from handcast.data.captions import POINT_LABEL
from handcast.data.writing import DatasetWriter
from handcast.errors import naming
from handcast.files import PathLike
from handcast.geometry import project
from handcast.geometry.cameras import in_front
from handcast.grounding.depth import Scene
from handcast.grounding.detector import ThingDetector
from handcast.grounding.sentence import read_instruction
from handcast.grounding.targets import ground
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.media.video import VideoFile
from handcast.progress import with_progress

# The factor by which the depth of fingertips that are in a thing's box may differ from the thing's, which is rough.
_DEPTH_FACTOR = 1.6
# Seconds after entering the box within which the hand comes to rest on the thing.
_SETTLING = 0.5


def add_points(path: PathLike, detector: ThingDetector) -> int:
    """Label a data set's captioned episodes that have not been tried yet. Returns how many of all have a point."""
    with DatasetWriter.reopened(path) as writer:
        for number, episode in enumerate(with_progress(writer.earlier, "finding points")):
            if episode.text_at(0) and POINT_LABEL not in episode.labels and _can_be_read(episode):
                with naming(episode.name):
                    labelled = with_point(episode, detector)
                writer.drop(number)
                writer.add(labelled)
                writer.commit()
    return sum(episode.point is not None for episode in Dataset(path))


def with_point(episode: Episode, detector: ThingDetector) -> Episode:
    """The episode with a `point`, if a hand goes to what its sentence names in the first picture.

    The detector says which moment counts. The point is where the fingertips then are, so it agrees with the motion.
    For a thing that is in the hand from the start, it is at the destination.
    """
    episode = replace(episode, point=None, point_frame=None, labels=episode.labels | {POINT_LABEL: "none"})
    instruction = read_instruction(episode.text_at(0))
    if episode.video is None or not episode.valid.any() or not instruction.names_anything:
        return episode
    scene = Scene(episode[:1])
    found = ground(scene, instruction, detector)
    holder = found.target.held_by if found.target else None
    if (wanted := found.destination if holder else found.target) is None or wanted.box is None:
        return episode

    tips = episode.joints[:, :, FINGERTIPS].mean(2)
    seen = in_front(scene.in_camera(tips), 0.01)
    pixels, margin = project(scene.K, seen), 0.2 * (wanted.box[2:] - wanted.box[:2])
    at_it = episode.valid & ((pixels > wanted.box[:2] - margin) & (pixels < wanted.box[2:] + margin)).all(-1)
    at_it &= np.abs(np.log(seen[..., 2] / scene.in_camera(wanted.point)[2])) < np.log(_DEPTH_FACTOR)
    at_it &= [(holder or found.hand) in (side, "both", None) for side in SIDES]
    if not at_it.any():
        return episode
    first, side = np.argwhere(at_it)[0]
    frames = first + np.flatnonzero(at_it[first : first + 1 + int(_SETTLING * episode.fps), side])
    speeds = np.linalg.norm(tips[frames, side] - tips[(frames - 1).clip(0), side], axis=-1)
    frame = frames[speeds.argmin()]
    return replace(
        episode, point=tips[frame, side], point_frame=frame, labels=episode.labels | {POINT_LABEL: "model-labelled"}
    )


def _can_be_read(episode: Episode) -> bool:
    """Tracking keeps the hands of a video that has gone."""
    return not isinstance(episode.video, VideoFile) or episode.video.path.exists()
