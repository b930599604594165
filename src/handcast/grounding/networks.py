"""The two frozen networks: one proposes boxes for some words, and the other takes a close look at each."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from handcast.downloads.pretrained import pretrained
from handcast.errors import HandcastError
from handcast.frozen import Part, Words, remembered
from handcast.media.images import Picture, resize

# Left, top, right and bottom as shares of the picture, and the log-odds of each.
Proposals = tuple[Float[ndarray, "n 4"], Float[ndarray, " n"]]
_PROMPTS = "{}", "a {}", "a photo of a {}", "a photo of the {}", "a photo of a small {}"
# For a detector that takes pictures of any size.
_SIDE = 800


class _Network:
    # The class that loads it, and whether its text may have any length.
    kind: str
    any_length: bool

    def __init__(self, name: str, device: str | None, plain: bool) -> None:
        self.name, self.device = name, device or ("cuda" if torch.cuda.is_available() else "cpu")
        plain = plain or self.device != "cpu"
        self._see = Part(name, self._loaded, self._seen, plain)
        self._read = Part(name, self._loaded, self._meant, plain, self.any_length)
        self._text = lru_cache(256)(self._embed)

    def _seen(self, squares: UInt8[Tensor, "n side side 3"]) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _meant(self, tokens: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _embed(self, words: str) -> Any:
        raise NotImplementedError

    def _loaded(self) -> Any:
        _ = self._statistics  # A trace could not load them.
        return self._model

    @cached_property
    def _model(self) -> Any:
        return pretrained(self.kind, self.name, dtype=torch.float32).to(self.device)

    @cached_property
    def _statistics(self) -> list[Float[Tensor, "3"]]:
        processor = pretrained("AutoImageProcessor", self.name)
        return [torch.tensor(processor.image_mean), torch.tensor(processor.image_std)]

    def _pixels(self, squares: UInt8[Tensor, "n side side 3"]) -> Float[Tensor, "n 3 side side"]:
        return ((squares / 255 - self._statistics[0]) / self._statistics[1]).permute(0, 3, 1, 2).to(self.device)


class Proposer(_Network):
    """An open-vocabulary detector of transformers: OWL-ViT, OWLv2 or Grounding DINO."""

    kind, any_length = "AutoModelForZeroShotObjectDetection", True

    def look(self, pictures: Sequence[Picture]) -> Callable[[str], list[Proposals]]:
        """An OWL model reads each picture once, for any number of names."""
        if (side := self._side) is None:
            return lambda words: [self._grounded(picture, words) for picture in pictures]
        # It was trained on pictures padded to a square, and finds far less in a stretched one.
        squares, shares = np.full((len(pictures), side, side, 3), 128, np.uint8), []
        for square, picture in zip(squares, pictures, strict=True):
            height, width = (max(1, round(side * n / max(picture.shape[:2]))) for n in picture.shape[:2])
            square[:height, :width] = resize(picture, (height, width))
            shares.append(np.array([[width, height, width, height]]) / side)
        boxes, slopes, offsets = self._see(squares)
        boxes = (boxes / shares).clip(0, 1)
        return lambda words: list(zip(boxes, slopes @ self._text(words) + offsets, strict=True))

    @cached_property
    def _side(self) -> int | None:
        def find() -> int | None:
            return self._model.config.vision_config.image_size if hasattr(self._model, "image_embedder") else None

        return remembered(self.name, "the proposer's side", find)

    @cached_property
    def _words(self) -> Words:
        return Words(self.name)

    def _seen(self, squares: Tensor) -> tuple[Tensor, ...]:
        """Each box, and the slopes and the offset of its log-odds, which are linear in a name's unit vector."""
        model = self._model
        grid, width = model.image_embedder(self._pixels(squares))[0], model.config.text_config.hidden_size
        probes = torch.eye(width + 1, width, device=grid.device).expand(len(grid), -1, -1)
        odds = model.class_predictor(grid.flatten(1, 2), probes)[0]
        return _corners(model.box_predictor(grid.flatten(1, 2), grid)), odds[..., :-1] - odds[..., -1:], odds[..., -1]

    def _meant(self, tokens: Int[Tensor, "length prompts"]) -> tuple[Tensor, ...]:
        # A token reads only those before it, so the padding needs no mask.
        vectors = (
            getattr(self._model, self._model.config.model_type)
            .get_text_features(tokens.T.to(self.device))
            .pooler_output
        )
        return (F.normalize(vectors, dim=-1).mean(0),)

    def _embed(self, words: str) -> Float[ndarray, " width"]:
        return self._read(self._words.padded([prompt.format(words) for prompt in _PROMPTS]).T.copy())[0]

    @torch.inference_mode()
    def _grounded(self, picture: Picture, words: str) -> Proposals:
        pixels = self._pixels(torch.tensor(resize(picture, (_SIDE, _SIDE))[None]))
        out = self._model(pixels, torch.tensor(self._words.padded([f"{words[:200]}."]), device=self.device))
        return _corners(out.pred_boxes[0]).cpu().numpy(), out.logits[0].amax(-1).cpu().numpy()


class Verifier(_Network):
    """A SigLIP model, whose scores are log-odds that need no rival captions."""

    kind, any_length = "AutoModel", False

    def look(self, crops: Sequence[Picture]) -> Float[ndarray, "n width"]:
        return self._see(np.stack([resize(crop, (self._side, self._side)) for crop in crops]))[0]

    def log_odds(self, looks: Float[ndarray, "n width"], words: str) -> Float[ndarray, " n"]:
        slopes, offset = self._text(words)
        return looks @ slopes[0] + offset

    @cached_property
    def _side(self) -> int:
        def find() -> int:
            if not hasattr(self._model, "logit_bias"):
                raise HandcastError(f"{self.name} is not a SigLIP model; give one that is as the verifier")
            return self._model.config.vision_config.image_size

        return remembered(self.name, "the verifier's side", find)

    @cached_property
    def _words(self) -> Words:
        # SigLIP's own tokenizer class needs SentencePiece, and its tokenizer.json does not.
        return Words(self.name, "PreTrainedTokenizerFast")

    def _seen(self, squares: Tensor) -> tuple[Tensor, ...]:
        return (F.normalize(self._model.get_image_features(self._pixels(squares)).pooler_output, dim=-1),)

    def _meant(self, tokens: Int[Tensor, "1 length"]) -> tuple[Tensor, ...]:
        vector = F.normalize(self._model.get_text_features(tokens.to(self.device)).pooler_output, dim=-1)
        return self._model.logit_scale.exp() * vector, self._model.logit_bias + 0 * vector[:, 0]

    def _embed(self, words: str) -> list[ndarray]:
        # It was trained with every sentence padded to its full length, and reads the last token.
        return self._read(self._words.padded([f"a photo of a {words}."], to_longest=True))


def _corners(boxes: Float[Tensor, "*n 4"]) -> Float[Tensor, "*n 4"]:
    centres, sizes = boxes.chunk(2, -1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1)
