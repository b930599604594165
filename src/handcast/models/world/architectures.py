"""The classes that make up each world model."""

from typing import NamedTuple

from handcast.models.compact.network import CompactNetwork
from handcast.models.compact.processor import CompactProcessor
from handcast.models.compact.sampler import CompactSampler
from handcast.models.handworld.network import HandWorldNetwork
from handcast.models.handworld.processor import HandWorldProcessor
from handcast.models.handworld.sampler import HandWorldSampler
from handcast.models.world_base.network import WorldNetwork
from handcast.models.world_base.processor import Processor
from handcast.models.world_base.sampler import WorldSampler


class Architecture(NamedTuple):
    network: type[WorldNetwork]
    processor: type[Processor]
    sampler: type[WorldSampler]
    # A recipe that trains it.
    recipe: str


ARCHITECTURES = {
    "handworld": Architecture(HandWorldNetwork, HandWorldProcessor, HandWorldSampler, "world-paper"),
    "compact": Architecture(CompactNetwork, CompactProcessor, CompactSampler, "world-small"),
}
