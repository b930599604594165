"""Frozen image, text and vision-language encoders, chosen by hub name or folder, loaded on first use.

`builtin/pixels` and `builtin/words` have no weights, and let the tiny recipes run offline. `builtin/stored`
stands for the features that came with the data.
"""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from numpy import ndarray
from PIL import Image
from torch import Tensor, nn

from handcast.downloads.hub import encoder_key
from handcast.downloads.pretrained import incomplete, pretrained
from handcast.frozen import Part, Words
from handcast.media.images import Picture, fit_within, resize

PIXELS, WORDS, STORED = "builtin/pixels", "builtin/words", "builtin/stored"
VLM_PROMPT = (
    "The task is: {text}\nWhich part of which object will the hand touch, "
    "and how will the wrist and the fingers move to do it?"
)


class _Encoder:
    name: str

    @cached_property
    def key(self) -> tuple[object, ...]:
        """What its features depend on."""
        return repr(self), *(() if self.name in (PIXELS, WORDS, STORED) else encoder_key(self.name))


@dataclass(frozen=True)
class ImageEncoder(_Encoder):
    """A vision transformer. The whole picture is squeezed to a square, so that nothing is cropped away."""

    name: str
    size: int = 224
    device: str = field(default="cpu", repr=False, compare=False)
    graphed: bool = field(default=False, repr=False, compare=False)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model = pretrained("AutoModel", self.name, dtype=torch.float32)
        return pretrained("AutoImageProcessor", self.name), model.to(self.device)

    @property
    def network(self) -> nn.Module:
        return nn.Identity() if self.name == PIXELS else self._loaded[1]

    @cached_property
    def _part(self) -> Part:
        return Part(self.name, lambda: self.network, lambda squares: (self.features(squares),), not self.graphed)

    def __call__(self, pictures: Sequence[Picture]) -> Float[ndarray, "n tokens width"]:
        """In float16, as the cache keeps them."""
        return self._part(self._squares(pictures).numpy())[0].astype(np.float16)

    def features(self, squares: UInt8[Tensor, "n size size 3"]) -> Float[Tensor, "n tokens width"]:
        """A pooled vector, then the patches row by row."""
        if self.name == PIXELS:
            patches = (2 * (squares / 255) - 1).unfold(1, 4, 4).unfold(2, 4, 4).flatten(3).flatten(1, 2)
            return torch.cat([patches.mean(1, keepdim=True), patches], 1)
        model, output = self._run(squares)
        tokens = output.last_hidden_state
        # Distillation and register tokens lie between the class token and the patches.
        count = (self.size // model.config.patch_size) ** 2
        return torch.cat([tokens[:, :1], tokens[:, -count:]], 1)

    @torch.inference_mode()
    def embed(self, pictures: Sequence[Picture]) -> Float[ndarray, "n width"]:
        """One vector a picture: CLIP's projected one, or any other encoder's class token."""
        if not hasattr(self.network, "visual_projection"):
            return self(pictures)[:, 0].astype(np.float32)
        return self._loaded[1].visual_projection(self._run(self._squares(pictures))[1].pooler_output).cpu().numpy()

    def _squares(self, pictures: Sequence[Picture]) -> Tensor:
        return torch.from_numpy(np.stack([resize(p, (self.size, self.size)) for p in pictures]))

    def _run(self, squares: Tensor) -> tuple[Any, Any]:
        processor, model = self._loaded
        model = getattr(model, "vision_model", model)
        pixels = (squares / 255 - torch.tensor(processor.image_mean)) / torch.tensor(processor.image_std)
        return model, model(pixel_values=pixels.permute(0, 3, 1, 2).to(self.device))


@dataclass(frozen=True)
class TextEncoder(_Encoder):
    """CLIP's projected text vector, or the mean token of any other encoder. Long text is cut to fit."""

    name: str
    device: str = field(default="cpu", repr=False, compare=False)
    graphed: bool = field(default=False, repr=False, compare=False)

    @cached_property
    def _words(self) -> Words:
        return Words(self.name)

    @cached_property
    def _part(self) -> Part:
        return Part(
            self.name, lambda: self.network, lambda tokens: (self.vector(tokens),), not self.graphed, any_length=True
        )

    @cached_property
    def network(self) -> Any:
        return pretrained("AutoModel", self.name, dtype=torch.float32).to(self.device)

    def __call__(self, text: str) -> Float[ndarray, " width"]:
        return self._part(self.tokens(text).numpy())[0]

    def caveats(self, text: str) -> list[str]:
        """What it drops of a sentence. Each follows the name of a model."""
        if self.name == STORED or not text.strip():
            return []
        if self.name == WORDS:
            return [] if len(self.tokens(text)) else ["finds no word in the sentence"]
        return reading_caveats(self._words, text, self._words.longest)

    def tokens(self, text: str) -> Int[Tensor, " tokens"]:
        if self.name == WORDS:
            return torch.tensor([zlib.crc32(word.encode()) % 128 for word in re.findall(r"\w+", text.lower())]).long()
        return torch.from_numpy(self._words.padded([text])[0])

    def vector(self, tokens: Int[Tensor, " tokens"]) -> Float[Tensor, " width"]:
        """Its values have a mean square of 1."""
        if self.name == WORDS:
            vector = torch.bincount(tokens, minlength=128).float()
        elif hasattr(model := self.network, "text_projection"):
            vector = model.text_projection(model.text_model(tokens[None].to(self.device)).pooler_output)[0]
        else:
            vector = model(input_ids=tokens[None].to(self.device)).last_hidden_state[0].mean(0)
        return nn.functional.rms_norm(vector, vector.shape)

    def save_tokenizer(self, path: Path) -> None:
        """As a file of the `tokenizers` library, which gives the same tokens."""
        self._words.cut.save(str(path))


@dataclass(frozen=True)
class VisionLanguageEncoder(_Encoder):
    """The hidden states of a VLM, `depth` of the way up, when asked about affordance and articulation."""

    name: str
    depth: float = 0.5
    # The picture's longer side.
    pixels: int = 448
    prompt: str = VLM_PROMPT
    device: str = field(default="cpu", repr=False, compare=False)

    @cached_property
    def _loaded(self) -> tuple[Any, Any, Any]:
        dtype = torch.float32 if self.device == "cpu" else "auto"
        model = pretrained("AutoModelForImageTextToText", self.name, dtype=dtype).to(self.device)
        if model.config.model_type.startswith("qwen"):
            # Qwen's own processor cannot load without torchvision, which it wants for video.
            processor, images = pretrained("AutoTokenizer", self.name), pretrained("AutoImageProcessor", self.name)
        else:
            processor, images = pretrained("AutoProcessor", self.name), None
        if not processor.chat_template:
            raise incomplete(self.name, "it has no chat template")
        if images is None and hasattr(processor.image_processor, "max_image_size"):
            # SmolVLM's would enlarge the picture again, and take up to four times as long over it.
            token = model.config.vision_config.patch_size * model.config.scale_factor
            side = max(1, min(self.pixels, processor.image_processor.max_image_size["longest_edge"]) // token)
            processor.image_processor.max_image_size = {"longest_edge": side * token}
            processor.image_seq_len = side**2
        return model, processor, images

    @torch.inference_mode()
    def __call__(self, picture: Picture, text: str) -> Float[ndarray, "tokens width"]:
        model, processor, qwen_images = self._loaded
        image = Image.fromarray(resize(picture, fit_within(picture.shape[:2], self.pixels)))
        # Angle brackets are how these models spell their control tokens.
        question = self.prompt.format(text=re.sub("[<>]", " ", text[:500]) or "move the hands")
        content = [{"type": "image"}, {"type": "text", "text": question}]
        chat = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        if qwen_images is None:
            inputs = dict(processor(text=chat, images=[image], do_image_splitting=False, return_tensors="pt"))
        else:
            inputs = dict(qwen_images(images=[image], return_tensors="pt"))
            slot = processor.convert_ids_to_tokens(model.config.image_token_id)
            count = int(inputs["image_grid_thw"].prod()) // qwen_images.merge_size**2
            inputs |= processor(chat.replace(slot, slot * count), return_tensors="pt")
            inputs["mm_token_type_ids"] = (inputs["input_ids"] == model.config.image_token_id).int()
        inputs = {name: value.to(self.device) for name, value in inputs.items()}
        layers = model.model(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        states = layers[round(self.depth * (len(layers) - 1))][0].float()
        # A few channels of a language model's states run into the thousands, past what float16 keeps well.
        return torch.nn.functional.rms_norm(states, states.shape[-1:]).half().cpu().numpy()


def reading_caveats(tokenizer: Any, text: str, longest: int) -> list[str]:
    """What of a sentence a tokenizer drops: words that it does not know or can only spell, and what does not fit."""

    def is_unread(word: str) -> bool:
        tokens = tokenizer.encode(word, add_special_tokens=False)
        # Chinese and Japanese may fairly take a token for each character.
        letters = [c for c in unicodedata.normalize("NFD", word) if c.isalpha()]
        foreign = sum(not c.isascii() and not "\u3040" <= c <= "\u9fff" for c in letters)
        spelled = foreign > max(3, len(letters) / 2) and len(tokens) > 0.75 * len(letters)
        return spelled or not tokens or (tokenizer.unk_token_id in tokens and tokenizer.unk_token not in word)

    unread = " ".join(filter(is_unread, dict.fromkeys(text.split()[:longest])))
    caveats = [f'cannot read "{unread[:80]}" in the sentence; put it in English'] if unread else []
    if len(tokenizer.encode(text)) > longest:
        caveats.append(f"reads only the sentence's first {longest} tokens; shorten it")
    return caveats
