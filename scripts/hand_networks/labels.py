"""Label the `train` clips of HD-EPIC and HOT3D for train.py, from MediaPipe's tracks, and train the lifter on
the way. It takes about 35 minutes on two cores.

python scripts/hand_networks/labels.py DATA work/
"""

import argparse
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from lifter import Lifter, examples
from renders import finger_poses
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit
from views import LABEL, LABELLED, UNKNOWN, without_margins

from handcast.media.video import VideoFile
from handcast.parallel import in_parallel
from handcast.tracking.association import Associator
from handcast.tracking.crops import Crop
from handcast.tracking.mediapipe import MediaPipeDetector
from handcast.tracking.relief import in_metres

# Each folder's focal length in pixels, and the step that gives 15 pictures a second.
FOLDERS = {"hdepic": (286.0, 1), "hot3d-long": (208.0, 2), "hot3d": (208.0, 2)}


def clips(data: Path) -> list[Path]:
    """Of HOT3D's captioned clips, which overlap, one of each recording."""
    found = [path for name in FOLDERS for path in sorted((data / name / "train").glob("*.mp4"))]
    return sorted({path.name[:11] if "hot3d" in path.parts else path: path for path in found[::-1]}.values())


def detections(cache: Path, video: Path) -> dict[str, np.ndarray]:
    folder = video.parent.parent.name
    (focal, stride), path = FOLDERS[folder], cache / f"{folder}_{video.stem}.npz"
    if not path.exists():
        associator = Associator(MediaPipeDetector(), Crop(np.eye(3), 240 / focal).intrinsics(480))
        for number, picture in enumerate(VideoFile.open(video)[::stride].frames()):
            associator.step(number, without_margins(video, picture))
        rows = [
            {"track": index, "frame": frame * stride, "joints": hand.joints, "score": hand.score, "right": hand.right}
            for index, track in enumerate(associator.tracks)
            for frame, hand in sorted((track.live | track.hindsight).items())
        ]
        names = "track", "frame", "joints", "score", "right"
        np.savez(path, frames=number + 1, stride=stride, **{name: [row[name] for row in rows] for name in names})
    return dict(np.load(path))


def labelled(found: dict[str, np.ndarray], lifter: Lifter) -> np.ndarray:
    """Both hands in every other frame of the video. A track that is brief, unsure or of no clear side is left out."""
    labels, tracks = np.zeros(found["stride"] * (found["frames"] - 1) + 1, LABEL), []
    for number in np.unique(found["track"]):
        frames, landmarks, scores, rights = (
            found[n][found["track"] == number] for n in ("frame", "joints", "score", "right")
        )
        arm = 2 * landmarks[:, 0] - landmarks[:, 9]
        votes = logit(rights.clip(0.05, 0.95)) + (arm[:, 0] / arm[:, 2] / 0.2).clip(-2.5, 2.5)
        if len(frames) >= 6 and np.median(scores) > 0.7 and abs(votes.mean()) > 1.2:
            tracks.append((votes.sum(), frames, landmarks, scores > 0.6))
    for vote, frames, landmarks, sure in sorted(tracks, key=lambda track: -abs(track[0])):
        side = int(vote > 0)
        hands, spans = in_metres(lifter.answer, np.full(len(frames), side), landmarks)
        hands += (spans[:, None, None] - 1) * hands.mean(1, keepdims=True)
        # A hand's distance changes slowly, and its estimate does not.
        distances = np.linalg.norm(hands, axis=-1, keepdims=True)
        mean = distances.mean(1, keepdims=True)
        steady = gaussian_filter1d(mean, 1.5, axis=0, mode="nearest")
        hands *= (steady + gaussian_filter1d(distances - mean, 0.8, axis=0, mode="nearest")) / distances
        free = sure & (labels["known"][frames, side] == UNKNOWN) & (steady.ravel() < 0.85)
        labels["joints"][frames[free], side], labels["known"][frames[free], side] = hands[free], LABELLED
    return labels[::2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with hdepic, hot3d, hot3d-long, dexycb and manipnet")
    parser.add_argument("work", type=Path)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    data, videos, cache = arguments.data, clips(arguments.data), arguments.work / "labels"
    cache.mkdir(parents=True, exist_ok=True)
    fingers = finger_poses(data, 12_000, rng)
    if not (rendered := arguments.work / "rendered.npz").exists():
        backgrounds = [cv2.resize(VideoFile.open(path)[0][20:280, 100:360], (208, 208)) for path in videos[:421:4]]
        np.savez(rendered, *examples(9000, fingers, backgrounds, rng))
    lifter = Lifter().fit(*np.load(rendered).values())
    save_file(lifter.state_dict(), arguments.work / "lifter.safetensors")
    names = [path.relative_to(data).as_posix() for path in videos]
    labels = [labelled(found, lifter) for found in in_parallel(partial(detections, cache), videos, None)]
    focals = [FOLDERS[path.parent.parent.name][0] for path in videos]
    arrays = {"clips": names, "focals": focals, "fingers": fingers.astype(np.float16)}
    np.savez_compressed(arguments.work / "labels.npz", **arrays, **dict(zip(names, labels, strict=True)))
