"""What we do to a decoder's output. Nothing here is learned, or knows which decoder it follows.

In order: `smooth` penalises jerk, `limits` keeps joints within a hand's range, `reach` takes the fingertips through the
contact point, and `clear` keeps the hand out of a given object.
"""

from collections.abc import Iterable

from handcast.errors import HandcastError
from handcast.models.motion_base.config import REFINEMENTS, Refinement

Refine = bool | str | Iterable[str] | None


def chosen_refinements(refine: Refine, default: tuple[Refinement, ...]) -> tuple[Refinement, ...]:
    """From what a user gives: all, none, some by name, or with None the model's own."""
    if refine is None:
        return default
    if not isinstance(refine, Iterable):
        return REFINEMENTS if refine else ()
    names = [refine] if isinstance(refine, str) else list(refine)
    if unknown := [name for name in names if name not in REFINEMENTS]:
        raise HandcastError(f"there is no refinement {unknown[0]!r}; choose from {', '.join(REFINEMENTS)}")
    return tuple(name for name in REFINEMENTS if name in names)
