"""From a first-person video or photo to an episode with model-labelled hands."""

from handcast.tracking.tracker import track

__all__ = ["track"]
