"""Which networks find the hands."""

from typing import Literal

from handcast.files import PathLike
from handcast.tracking.detector import HandDetector

# MediaPipe's networks with ours, which are for non-commercial use, or alone.
Tracker = Literal["guided", "mediapipe"]


def detector_for(tracker: Tracker = "guided", networks: PathLike | None = None, threads: int = 1) -> HandDetector:
    """Their runtimes are slow to import, so not before they are needed."""
    from handcast.tracking.guided import GuidedDetector
    from handcast.tracking.mediapipe import MediaPipeDetector

    return MediaPipeDetector(networks, threads) if tracker == "mediapipe" else GuidedDetector(networks, threads)
