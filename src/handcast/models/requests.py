"""Checks on what a user asks of either model."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from handcast.data import Episode
from handcast.errors import HandcastError

MOST_SAMPLES, MOST_STEPS, LONGEST_HORIZON, MOST_FRAMES = 1000, 1000, 3000, 100_000
# Seconds for which `horizon="auto"` may run.
LONGEST_ACTION = 6


def checked_counts(horizon: object, samples: object, steps: object, seed: object) -> tuple[int, int, int, int]:
    horizon, steps = _count("horizon", horizon, 1, LONGEST_HORIZON), _count("steps", steps, 1, MOST_STEPS)
    samples, seed = _count("samples", samples, 1, MOST_SAMPLES), _count("seed", seed, 0, 2**64 - 1)
    _count("samples × horizon", samples * horizon, 1, MOST_FRAMES)
    return horizon, samples, steps, seed


def as_episodes(given: Episode | Sequence[Episode]) -> list[Episode]:
    episodes = [given] if isinstance(given, Episode) else list(given)
    if not all(isinstance(item, Episode) for item in episodes):
        raise HandcastError("predict takes an episode or a list of them; open a file with handcast.read")
    return episodes


def one_each(name: str, value: Any, episodes: Sequence[Episode], shared: bool) -> Sequence[Any]:
    if not shared and len(value) != len(episodes):
        raise HandcastError(f"{name} has {len(value)} items for {len(episodes)} episodes; give one, or one each")
    return [value] * len(episodes) if shared else value


def last_observed(past: Episode, text: str | None) -> Episode:
    """The last frame as a model saw it, without what a tracker learned from later ones, and with its sentence."""
    text = past.text_at(len(past) - 1) if text is None else text
    # A forecast says nothing of the camera's translation if the last step of the past did not.
    known = past.camera_translation_known and not (past.camera_lost is not None and past.camera_lost[-1])
    last = past[-1:].as_observed()
    return replace(last, text=str(text), camera_translation_known=known, camera_lost=None, _checked=True)


def _count(name: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise HandcastError(f"{name} is {value}; give a whole number from {least} to {most}")
    return int(value)
