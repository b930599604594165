"""Episodes, predictions, and data sets on disk."""

from handcast.data.dataset import Dataset
from handcast.data.episode import Episode, Span
from handcast.data.prediction import Prediction

__all__ = ["Dataset", "Episode", "Prediction", "Span"]
