"""Frozen networks and tokenizers of transformers, which after their first use run without it."""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from tokenizers import Tokenizer
from torch import Tensor, nn

from handcast.data.cache import cached
from handcast.downloads.hub import PINNED, encoder_key
from handcast.downloads.pretrained import pretrained


def remembered(name: str, what: str, find: Callable[[], Any]) -> Any:
    """A fact about an encoder, as JSON keeps it."""
    key = what, encoder_key(name), version("transformers")
    return json.loads(cached(key, lambda: np.frombuffer(json.dumps(find()).encode(), np.uint8)).tobytes())


class Words:
    """An encoder's tokenizer, with the part of transformers' interface that we use."""

    def __init__(self, name: str, kind: str = "AutoTokenizer") -> None:
        def find() -> list[Any]:
            own, config = pretrained(kind, name), pretrained("AutoConfig", name).get_text_config()
            described = own.backend_tokenizer.to_str() if hasattr(own, "backend_tokenizer") else None
            longest = min(own.model_max_length, config.max_position_embeddings)
            return [described, longest, own.unk_token, own.unk_token_id, own.pad_token_id]

        described, self.longest, self.unk_token, self.unk_token_id, self._pad = remembered(name, kind, find)
        # A few tokenizers are written in Python, and have no description.
        self._written = None if described else pretrained(kind, name)
        if described:
            self._whole, self.cut = Tokenizer.from_str(described), Tokenizer.from_str(described)
            for tokenizer in (self._whole, self.cut):
                tokenizer.no_padding()
            self._whole.no_truncation()
            self.cut.enable_truncation(self.longest)

    def encode(self, text: str, add_special_tokens: bool = True, truncation: bool = False) -> list[int]:
        if self._written is not None:
            cut = {"truncation": True, "max_length": self.longest} if truncation else {}
            return self._written.encode(text, add_special_tokens=add_special_tokens, **cut)
        return (self.cut if truncation else self._whole).encode(text, add_special_tokens=add_special_tokens).ids

    def padded(self, texts: list[str], to_longest: bool = False) -> ndarray:
        """A row for each text, cut to fit the encoder."""
        rows = [self.encode(text, truncation=True) for text in texts]
        length = self.longest if to_longest else max(map(len, rows))
        return np.array([row + [self._pad or 0] * (length - len(row)) for row in rows], np.int64)


class Part:
    """A method of an encoder, from one tensor on the CPU to some, on arrays.

    One of the bundled models' encoders runs as a graph for a CPU, unless it is to be `plain`. With
    `any_length` the first axis is a sequence, and otherwise a batch.
    """

    def __init__(
        self,
        name: str,
        network: Callable[[], nn.Module],
        function: Callable[[Tensor], tuple[Tensor, ...]],
        plain: bool,
        any_length: bool = False,
    ) -> None:
        self._name, self._network, self._function = name, network, function
        self._plain, self._any_length = plain or name not in PINNED, any_length
        self._graph: Any = None

    def __call__(self, array: ndarray) -> list[ndarray]:
        if self._plain:
            with torch.inference_mode():
                return [out.cpu().numpy() for out in self._function(torch.tensor(array))]
        from handcast.graphs import Graph, traced

        if self._graph is None:
            shape = (8, *array.shape[1:]) if self._any_length else (1, *array.shape[1:])
            example, code = torch.from_numpy(np.resize(array, shape)), self._function.__code__

            def export() -> Any:
                return traced(self._network(), self._function, [example], any_length=self._any_length)

            key = encoder_key(self._name), code.co_qualname, Path(code.co_filename).read_bytes(), shape
            what = f"{self._name} for {'pictures' if array.ndim == 4 else 'words'}"
            self._graph = Graph(what, key, export, int8=False)
        return self._graph(array) if self._any_length else self._graph.by_row(array)
