"""The config of any world model. This module does not import diffusers, which takes seconds."""

from typing import Annotated

from pydantic import Field

from handcast.models.compact.config import CompactConfig, LayeredConfig
from handcast.models.handworld.config import HandWorldConfig
from handcast.models.miniature.config import MiniatureConfig

AnyWorldConfig = Annotated[
    HandWorldConfig | MiniatureConfig | LayeredConfig | CompactConfig, Field(discriminator="architecture")
]
