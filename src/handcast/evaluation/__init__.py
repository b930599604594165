"""Protocols, metrics and reports."""

from handcast.evaluation.motion import evaluate

__all__ = ["evaluate"]
