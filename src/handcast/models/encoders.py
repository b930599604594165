"""Frozen image, text and vision-language encoders, chosen by hub name or folder, loaded on first use.

`builtin/pixels` and `builtin/words` have no weights, and let the tiny recipes run offline.
"""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from PIL import Image

from handcast.errors import HandcastError
from handcast.media.images import Picture, fit_within, resize

PIXELS, WORDS = "builtin/pixels", "builtin/words"
VLM_PROMPT = (
    "The task is: {text}\nWhich part of which object will the hand touch, "
    "and how will the wrist and the fingers move to do it?"
)


@dataclass(frozen=True)
class ImageEncoder:
    """A vision transformer. The whole picture is squeezed to a square, so that nothing is cropped away."""

    name: str
    size: int = 224
    device: str = field(default="cpu", repr=False, compare=False)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model = _pretrained("AutoModel", self.name, dtype=torch.float32)
        return _pretrained("AutoImageProcessor", self.name), getattr(model, "vision_model", model).to(self.device)

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[Picture]) -> Float[ndarray, "n tokens width"]:
        """A pooled vector, then the patches row by row, in float16 as the cache keeps them."""
        pixels = torch.from_numpy(np.stack([resize(p, (self.size, self.size)) for p in pictures])) / 255
        if self.name == PIXELS:
            patches = (2 * pixels - 1).unfold(1, 4, 4).unfold(2, 4, 4).flatten(3).flatten(1, 2)
            return torch.cat([patches.mean(1, keepdim=True), patches], 1).half().numpy()
        processor, model = self._loaded
        pixels = (pixels - torch.tensor(processor.image_mean)) / torch.tensor(processor.image_std)
        tokens = model(pixel_values=pixels.permute(0, 3, 1, 2).to(self.device)).last_hidden_state
        # Distillation and register tokens lie between the class token and the patches.
        count = (self.size // model.config.patch_size) ** 2
        return torch.cat([tokens[:, :1], tokens[:, -count:]], 1).half().cpu().numpy()


@dataclass(frozen=True)
class TextEncoder:
    """CLIP's projected text vector, or the mean token of any other encoder. Long text is cut to fit."""

    name: str
    device: str = field(default="cpu", repr=False, compare=False)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model = _pretrained("AutoModel", self.name, dtype=torch.float32)
        return _pretrained("AutoTokenizer", self.name), model.to(self.device)

    @torch.inference_mode()
    def __call__(self, text: str) -> Float[ndarray, " width"]:
        """A vector whose values have a mean square of 1."""
        if self.name == WORDS:
            buckets = [zlib.crc32(word.encode()) % 128 for word in re.findall(r"\w+", text.lower())]
            vector = torch.bincount(torch.tensor(buckets, dtype=torch.long), minlength=128).float()
        else:
            tokenizer, model = self._loaded
            limit = min(tokenizer.model_max_length, model.config.get_text_config().max_position_embeddings)
            tokens = tokenizer(text, truncation=True, max_length=limit, return_tensors="pt").to(self.device)
            if hasattr(model, "text_projection"):
                vector = model.text_projection(model.text_model(tokens.input_ids).pooler_output)[0]
            else:
                vector = model(**tokens).last_hidden_state[0].mean(0)
        return torch.nn.functional.rms_norm(vector, vector.shape).cpu().numpy()


@dataclass(frozen=True)
class VisionLanguageEncoder:
    """The hidden states of a VLM, `depth` of the way up, when asked about affordance and articulation."""

    name: str
    depth: float = 0.5
    size: int = 448
    prompt: str = VLM_PROMPT
    device: str = field(default="cpu", repr=False, compare=False)

    @cached_property
    def _loaded(self) -> tuple[Any, Any, Any]:
        dtype = torch.float32 if self.device == "cpu" else "auto"
        model = _pretrained("AutoModelForImageTextToText", self.name, dtype=dtype).to(self.device)
        if model.config.model_type.startswith("qwen"):
            # Qwen's own processor cannot load without torchvision, which it wants for video.
            return (model, _pretrained("AutoTokenizer", self.name), _pretrained("AutoImageProcessor", self.name))
        return model, _pretrained("AutoProcessor", self.name), None

    @torch.inference_mode()
    def __call__(self, picture: Picture, text: str) -> Float[ndarray, "tokens width"]:
        model, processor, qwen_images = self._loaded
        image = Image.fromarray(resize(picture, fit_within(picture.shape[:2], self.size)))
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


def _pretrained(auto_class: str, name: str, **options: Any) -> Any:
    """Load from the local cache if it is there, so that later runs need no network."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    load = getattr(transformers, auto_class).from_pretrained
    try:
        return load(name, local_files_only=True, trust_remote_code=False, **options)
    except (OSError, ValueError):
        try:
            return load(name, trust_remote_code=False, **options)
        except (OSError, ValueError) as error:
            raise HandcastError(
                f"could not load the encoder {name} ({str(error).splitlines()[0]}); "
                "check the name, and connect to the model hub once to download it"
            ) from error
