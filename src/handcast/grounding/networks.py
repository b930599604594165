"""The two frozen networks: one proposes boxes for some words, and the other takes a close look at each."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from handcast.downloads.pretrained import pretrained
from handcast.errors import HandcastError
from handcast.media.images import Picture, resize

# Left, top, right and bottom as shares of the picture, and the log-odds of each.
Proposals = tuple[Float[ndarray, "n 4"], Float[ndarray, " n"]]
_PROMPTS = "{}", "a {}", "a photo of a {}", "a photo of the {}", "a photo of a small {}"
# For a detector that takes pictures of any size.
_SIDE = 800


class _Network:
    def __init__(self, name: str, device: str | None) -> None:
        self.name, self.device = name, device or ("cuda" if torch.cuda.is_available() else "cpu")
        self._text = lru_cache(256)(self._embed)

    def _embed(self, words: str) -> Tensor:
        raise NotImplementedError

    @cached_property
    def _statistics(self) -> Float[Tensor, "2 3"]:
        processor = pretrained("AutoImageProcessor", self.name)
        return torch.tensor([processor.image_mean, processor.image_std])

    def _pixels(self, pictures: Sequence[Picture], side: int) -> Float[Tensor, "n 3 side side"]:
        squares = torch.tensor(np.stack([resize(picture, (side, side)) for picture in pictures]))
        mean, spread = self._statistics
        return ((squares / 255 - mean) / spread).permute(0, 3, 1, 2).to(self.device)


class Proposer(_Network):
    """An open-vocabulary detector of transformers: OWL-ViT, OWLv2 or Grounding DINO."""

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model = pretrained("AutoModelForZeroShotObjectDetection", self.name, dtype=torch.float32)
        return model.to(self.device), pretrained("AutoTokenizer", self.name)

    @torch.inference_mode()
    def look(self, picture: Picture) -> Callable[[str], Proposals]:
        """An OWL model reads the picture once, for any number of names."""
        model, tokenizer = self._loaded
        if not hasattr(model, "image_embedder"):
            pixels = self._pixels([picture], _SIDE)

            @torch.inference_mode()
            def run(words: str) -> Proposals:
                tokens = tokenizer([f"{words}."], return_tensors="pt", truncation=True, max_length=64)
                out = model(pixel_values=pixels, **tokens.to(self.device))
                return _corners(out.pred_boxes[0]), out.logits[0].amax(-1).cpu().numpy()

            return run
        # It was trained on pictures padded to a square, and finds far less in a stretched one.
        side = model.config.vision_config.image_size
        height, width = (max(1, round(side * n / max(picture.shape[:2]))) for n in picture.shape[:2])
        square = np.full((side, side, 3), 128, np.uint8)
        square[:height, :width] = resize(picture, (height, width))
        grid = model.image_embedder(self._pixels([square], side))[0]
        boxes = (
            _corners(model.box_predictor(grid.flatten(1, 2), grid)[0]) * side / [width, height, width, height]
        ).clip(0, 1)

        @torch.inference_mode()
        def match(words: str) -> Proposals:
            return boxes, model.class_predictor(grid.flatten(1, 2), self._text(words))[0][0].mean(-1).cpu().numpy()

        return match

    def _embed(self, words: str) -> Float[Tensor, "1 prompts width"]:
        model, tokenizer = self._loaded
        prompts, longest = [p.format(words) for p in _PROMPTS], model.config.text_config.max_position_embeddings
        tokens = tokenizer(prompts, return_tensors="pt", padding=True, truncation=True, max_length=longest)
        return getattr(model, model.config.model_type).get_text_features(**tokens.to(self.device)).pooler_output[None]


class Verifier(_Network):
    """A SigLIP model, whose scores are log-odds that need no rival captions."""

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model = pretrained("AutoModel", self.name, dtype=torch.float32)
        if not hasattr(model, "logit_bias"):
            raise HandcastError(f"{self.name} is not a SigLIP model; give one that is as the verifier")
        # SigLIP's own tokenizer class needs SentencePiece, and its tokenizer.json does not.
        return model.to(self.device), pretrained("PreTrainedTokenizerFast", self.name)

    @torch.inference_mode()
    def look(self, crops: Sequence[Picture]) -> Float[Tensor, "n width"]:
        model, _ = self._loaded
        features = model.get_image_features(self._pixels(crops, model.config.vision_config.image_size))
        return F.normalize(features.pooler_output, dim=-1)

    @torch.inference_mode()
    def log_odds(self, looks: Float[Tensor, "n width"], words: str) -> Float[ndarray, " n"]:
        model, _ = self._loaded
        return (model.logit_scale.exp() * looks @ self._text(words) + model.logit_bias).cpu().numpy()

    def _embed(self, words: str) -> Float[Tensor, " width"]:
        model, tokenizer = self._loaded
        # It was trained with every sentence padded to its full length, and reads the last token.
        length = {"padding": "max_length", "max_length": model.config.text_config.max_position_embeddings}
        tokens = tokenizer([f"a photo of a {words}."], return_tensors="pt", truncation=True, **length)
        return F.normalize(model.get_text_features(tokens.input_ids.to(self.device)).pooler_output[0], dim=0)


def _corners(boxes: Float[Tensor, "n 4"]) -> Float[ndarray, "n 4"]:
    centres, sizes = boxes.chunk(2, -1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1).cpu().numpy()
