"""The ways from an observation to a trajectory. A new one is a module like `latentact.py`, and a line here."""

from handcast.errors import HandcastError
from handcast.models.decoders.actor import Actor
from handcast.models.decoders.base import Component, Decoder
from handcast.models.decoders.flow import Flow
from handcast.models.decoders.latentact import LatentAct
from handcast.models.decoders.latentactdiff import LatentActDiff
from handcast.models.decoders.planner import Planner

DECODERS: dict[str, type[Decoder]] = {
    "flow": Flow,
    "latentact": LatentAct,
    "latentactdiff": LatentActDiff,
    "planner": Planner,
    "actor": Actor,
}


def find_decoder(name: str) -> type[Decoder]:
    if name not in DECODERS:
        raise HandcastError(f"there is no decoder {name!r}; choose from {', '.join(DECODERS)}")
    return DECODERS[name]


def components_for(name: str) -> dict[str, Component]:
    """Every stage that a model with this decoder can have. Of two ways to fill a stage, its own counts."""
    components: dict[str, Component] = {}
    for decoder in DECODERS.values():
        components |= {stage: own for stage, own in decoder.components.items() if stage not in components}
    return components | find_decoder(name).components
