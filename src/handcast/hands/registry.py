"""Hand models by name."""

from functools import cache

from handcast.errors import HandcastError
from handcast.hands.builtin import BuiltinHand
from handcast.hands.model import HandModel

_MODELS = {BuiltinHand.name: BuiltinHand}


@cache
def hand_model(name: str = "builtin") -> HandModel:
    if name not in _MODELS:
        raise HandcastError(f"there is no hand model named {name!r}; choose from {', '.join(_MODELS)}")
    return _MODELS[name]()
