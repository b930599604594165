"""Brings what was written at checkpoint version 3 to version 4: configs, and the names of tensors."""

import re
from typing import Any

_MOTION_DEFAULTS = {"flow_patch": 1, "smoothing": 10.0, "compress_motion": False}
_RENAMES = [
    (r"\.inputs\.hand\.", ".inputs.hands.shared."),
    (r"\.inputs\.sides\.", ".inputs.hands.sides."),
    (r"\.inputs\.text\.", ".inputs.optional.text.mlp."),
    (r"\.inputs\.picture\.", ".inputs.optional.image.reader."),
]


def renamed(name: str, renames: list[tuple[str, str]] = _RENAMES) -> str:
    """A tensor's name, after each pattern in turn has been replaced."""
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    return name


def migrated_config(config: Any) -> Any:
    """Of a checkpoint or of a run's recipe. Each model's config has a key that later ones lack."""
    if isinstance(config, dict) and "seen" in config:
        return _motion(_MOTION_DEFAULTS | config)
    if isinstance(config, dict) and "released" in config:
        return _world(dict(config))
    return config


def _motion(config: dict[str, Any]) -> dict[str, Any]:
    """Every such model has the planner. `steer` stood for several choices at once."""
    seen, steer, pointer = config.pop("seen"), config.pop("steer", False), config.pop("pointer", False)
    config.pop("diffusion", None)
    point = bool(seen.get("point"))
    widths = {"point": 4 * point, "text": seen.get("text_width", 0), "image": seen.get("image_width", 0)}
    data = {name: seen[name] for name in ("vlm_width", "contacts", "contact_mesh", "camera_motion") if name in seen}
    return config | {
        "decoder": "planner",
        "basis": 0,
        "relative_history": False,
        "position_weight": 1.0,
        "image_reader": "pointer" if pointer else "patches",
        "follow_plans": steer,
        "limit_data": steer,
        "refine": ["smooth", "limits", "reach", "clear"] if steer else ["smooth"],
        "data": data | {"inputs": widths, "pictured_points": point},
    }


def _world(config: dict[str, Any]) -> dict[str, Any]:
    if not config.pop("released"):
        return config | {"architecture": "compact"}
    config.pop("painter_width", None)
    return config | {"architecture": "handworld", "rest_unseen_hands": False}
