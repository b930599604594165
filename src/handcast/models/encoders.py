"""Frozen image, text and vision-language encoders, chosen by hub name or folder, loaded on first use.

`builtin/pixels` and `builtin/words` have no weights, and let the tiny recipes run offline. `builtin/stored`
stands for the features that came with the data.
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

PIXELS, WORDS, STORED = "builtin/pixels", "builtin/words", "builtin/stored"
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
        model = pretrained("AutoModel", self.name, dtype=torch.float32)
        return pretrained("AutoImageProcessor", self.name), model.to(self.device)

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[Picture]) -> Float[ndarray, "n tokens width"]:
        """A pooled vector, then the patches row by row, in float16 as the cache keeps them."""
        if self.name == PIXELS:
            patches = (2 * self._pixels(pictures) - 1).unfold(1, 4, 4).unfold(2, 4, 4).flatten(3).flatten(1, 2)
            return torch.cat([patches.mean(1, keepdim=True), patches], 1).half().numpy()
        model, output = self._run(pictures)
        tokens = output.last_hidden_state
        # Distillation and register tokens lie between the class token and the patches.
        count = (self.size // model.config.patch_size) ** 2
        return torch.cat([tokens[:, :1], tokens[:, -count:]], 1).half().cpu().numpy()

    @torch.inference_mode()
    def embed(self, pictures: Sequence[Picture]) -> Float[ndarray, "n width"]:
        """One vector a picture: CLIP's projected one, or any other encoder's class token."""
        if self.name == PIXELS or not hasattr(self._loaded[1], "visual_projection"):
            return self(pictures)[:, 0].astype(np.float32)
        return self._loaded[1].visual_projection(self._run(pictures)[1].pooler_output).cpu().numpy()

    def _pixels(self, pictures: Sequence[Picture]) -> torch.Tensor:
        return torch.from_numpy(np.stack([resize(p, (self.size, self.size)) for p in pictures])) / 255

    def _run(self, pictures: Sequence[Picture]) -> tuple[Any, Any]:
        processor, model = self._loaded
        model = getattr(model, "vision_model", model)
        pixels = (self._pixels(pictures) - torch.tensor(processor.image_mean)) / torch.tensor(processor.image_std)
        return model, model(pixel_values=pixels.permute(0, 3, 1, 2).to(self.device))


@dataclass(frozen=True)
class TextEncoder:
    """CLIP's projected text vector, or the mean token of any other encoder. Long text is cut to fit."""

    name: str
    device: str = field(default="cpu", repr=False, compare=False)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model = pretrained("AutoModel", self.name, dtype=torch.float32)
        return pretrained("AutoTokenizer", self.name), model.to(self.device)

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
            return (model, pretrained("AutoTokenizer", self.name), pretrained("AutoImageProcessor", self.name))
        processor = pretrained("AutoProcessor", self.name)
        if hasattr(processor.image_processor, "max_image_size"):
            # SmolVLM's would enlarge the picture again, and take up to four times as long over it.
            token = model.config.vision_config.patch_size * model.config.scale_factor
            side = max(1, min(self.pixels, processor.image_processor.max_image_size["longest_edge"]) // token)
            processor.image_processor.max_image_size = {"longest_edge": side * token}
            processor.image_seq_len = side**2
        return model, processor, None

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


def pretrained(source: Any, name: str, **options: Any) -> Any:
    """Load with a class, or one of transformers by name. The local cache goes first, so later runs need no network."""
    if isinstance(source, str):
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        source, options = getattr(transformers, source), options | {"trust_remote_code": False}
    try:
        return source.from_pretrained(name, local_files_only=True, **options)
    except (OSError, ValueError):
        try:
            return source.from_pretrained(name, **options)
        except (OSError, ValueError) as error:
            raise HandcastError(
                f"could not load the encoder {name} ({str(error).splitlines()[0]}); "
                "check the name, and connect to the model hub once to download it"
            ) from error
