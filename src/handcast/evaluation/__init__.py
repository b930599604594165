"""Protocols, metrics and reports."""

from handcast.evaluation.run import evaluate

__all__ = ["evaluate"]
