"""How far an episode's hands and camera can be trusted."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from numpy import ndarray

if TYPE_CHECKING:
    from handcast.data.episode import Episode

# Metres and radians within which a camera counts as still.
_STILL = 1e-3


class Quality(NamedTuple):
    """Shares are of the frames."""

    name: str
    # From 0 to 1: the mean over frames of the surer hand's confidence, halved where the camera is lost.
    quality: float
    seconds: float
    # With any hand, and with each.
    coverage: float
    left: float
    right: float
    # The mean over the hands that are there, if the episode has any.
    confidence: float | None
    # Stretches without a hand.
    gaps: int
    longest_gap_seconds: float
    # "moving", "turning" if its translation is not known, "still", or "lost" in most frames.
    camera: str
    camera_lost: float
    text: str
    # In its data set.
    number: int = 0

    @staticmethod
    def of(episode: "Episode", number: int = 0) -> "Quality":
        valid, scores, lost = episode.valid, episode.confidence, _lost(episode).mean()
        gaps = np.diff(runs(~valid.max(1))) / episode.fps
        moves = np.ptp(episode.T_world_camera, axis=0).max() > _STILL
        camera = ("moving" if episode.camera_translation_known else "turning") if moves else "still"
        coverage, left, right = np.round([valid.any(1).mean(), *valid.mean(0)], 4).tolist()
        return Quality(
            episode.name,
            quality_of(episode),
            round(len(episode) / episode.fps, 3),
            coverage,
            left,
            right,
            None if scores is None or not valid.any() else round(float(scores[valid].mean()), 4),
            len(gaps),
            round(float(gaps.max(initial=0)), 3),
            "lost" if lost > 0.5 else camera,
            round(float(lost), 4),
            episode.text or " | ".join(span.text for span in episode.spans),
            number,
        )

    def cells(self) -> dict[str, str]:
        """As a table shows it, by heading."""
        is_partly_lost = self.camera != "lost" and self.camera_lost > 0.005
        return {
            "quality": f"{self.quality:.2f}",
            "secs": f"{self.seconds:.1f}",
            "hands": f"{self.coverage:.0%}",
            "conf.": "–" if self.confidence is None else f"{self.confidence:.2f}",
            "gaps": f"{self.gaps}" + f", {self.longest_gap_seconds:.1f} s" * bool(self.gaps),
            "camera": f"{self.camera_lost:.0%} lost" if is_partly_lost else self.camera,
        }


def quality_of(episode: "Episode") -> float:
    trust = episode.valid if episode.confidence is None else episode.valid * episode.confidence
    return round(float((trust.max(1) * (1 - _lost(episode) / 2)).mean()), 4)


def runs(marks: Bool[ndarray, " T"]) -> Int[ndarray, "n 2"]:
    """Where each stretch of true values starts and stops."""
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)


def _lost(episode: "Episode") -> Bool[ndarray, " T"]:
    return np.zeros(len(episode), bool) if episode.camera_lost is None else episode.camera_lost
