"""A sentence as the rows that the networks attend to."""

import html
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import ftfy
import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from handcast.downloads.hub import encoder_key
from handcast.models.encoders import TextEncoder, pretrained, reading_caveats
from handcast.models.world.config import WorldConfig


@dataclass(frozen=True)
class PromptEncoder:
    """As released, umT5's states. Otherwise one vector from any text encoder, and none for an empty sentence."""

    name: str
    released: bool
    length: int
    device: str = field(default="cpu", repr=False, compare=False)

    @staticmethod
    def of(config: WorldConfig, device: str) -> "PromptEncoder":
        return PromptEncoder(config.encoders, config.released, config.text_length, device)

    @cached_property
    def key(self) -> tuple[object, ...]:
        """What its rows depend on."""
        if not self.released:
            return repr(self), self._pooled.key
        return repr(self), encoder_key(self.name, "text_encoder"), encoder_key(self.name, "tokenizer")

    @cached_property
    def _tokenizer(self) -> Any:
        return pretrained("AutoTokenizer", self.name, subfolder="tokenizer")

    @cached_property
    def _umt5(self) -> tuple[Any, Any]:
        model = pretrained("UMT5EncoderModel", self.name, subfolder="text_encoder", dtype="auto")
        return self._tokenizer, model.to(self.device)

    @cached_property
    def _pooled(self) -> TextEncoder:
        return TextEncoder(self.name, self.device)

    @torch.no_grad()
    def __call__(self, text: str) -> Float[ndarray, "words width"]:
        """Without the rows of padding; `padded` adds those."""
        if not self.released:
            return self._pooled(text)[None] * bool(text.strip())
        tokenizer, model = self._umt5
        text = " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split())
        # Padding is masked in the encoder and zeroed after it, so it need not pass through.
        tokens = tokenizer(text, truncation=True, max_length=self.length, return_tensors="pt").to(self.device)
        return model(tokens.input_ids).last_hidden_state[0].float().cpu().numpy()

    def caveats(self, text: str) -> list[str]:
        if self.released and text.strip():
            return reading_caveats(self._tokenizer, text, self.length)
        return self._pooled.caveats(text)

    def padded(self, rows: ndarray) -> Float[ndarray, "length width"]:
        return np.pad(rows, ((0, self.length - len(rows)), (0, 0)))
