"""Recipes, the examples that they draw, and the one training loop."""

from handcast.training.run import train

__all__ = ["train"]
