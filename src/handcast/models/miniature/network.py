"""The published network, as it is."""

from handcast.models.handworld.network import HandWorldNetwork


class MiniatureNetwork(HandWorldNetwork):
    large = False
