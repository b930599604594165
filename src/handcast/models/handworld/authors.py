"""The authors' `stage2.safetensors` and `stage3.safetensors`: their sizes, and their names for our parameters."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from handcast.errors import HandcastError
from handcast.hands.registry import drawable_name
from handcast.models.handworld.config import VAE_STRIDE, HandWorldConfig
from handcast.models.migration import renamed
from handcast.models.world_base.config import Tower

# One file is for video that follows a motion, and one for forecasts.
STAGE2, STAGE3 = "stage2.safetensors", "stage3.safetensors"
SIZES_FILE = "config.json"
# The size of every released attention head.
_HEAD = 128

_RENAMES = [
    (r"^vac\.dual_vac_blocks\.", "condition.blocks."),
    (r"\.(video|action)_vace_(before|after)_proj", r".\1.\2_proj"),
    (r"(\d)\.(video|action)_vace_", r"\1.\2.block."),
    (r"\.\w+2(video|action)_cross_attn", r".\1.exchange"),
    (r"\.\w+2(video|action)_(proj|norm)", r".\1.exchange_\2"),
    (r"^vac\.video_vace_patch_embedding", "condition.video_embedding"),
    (r"^vac\.action_vace_input_embedding", "condition.action_embedding"),
    (r"^vac\.context_in_action_proj", "condition.action_text"),
    (r"^vac\.video_uncond$", "condition.rgb_mask"),
    (r"^vac\.action_uncond_v$", "condition.hand_mask"),
    (r"^vac\.action_uncond$", "condition.action_mask"),
    (r"^dit\.(time_|text_)", r"video.condition_embedder.\1"),
    (r"^dit\.head\.head", "video.proj_out"),
    (r"^dit\.(head\.)?", "video."),
    (r"^adit\.", "action."),
    (r"(time|text)_embedding\.0", r"\1_embedder.linear_1"),
    (r"(time|text)_embedding\.2", r"\1_embedder.linear_2"),
    (r"time_projection\.1", "time_proj"),
    (r"\.self_attn\.", ".attn1."),
    (r"\.cross_attn\.", ".attn2."),
    (r"\.([qkv])\.", r".to_\1."),
    (r"\.o\.", ".to_out.0."),
    (r"\.norm3\.", ".norm2."),
    (r"\.ffn\.0\.", ".ffn.net.0.proj."),
    (r"\.ffn\.2\.", ".ffn.net.2."),
    (r"\.modulation$", ".scale_shift_table"),
]


our_name = partial(renamed, renames=_RENAMES)


def released_config(shapes: Mapping[str, Sequence[int]], folder: Path, encoders: str) -> HandWorldConfig:
    """Every size follows from the weights' shapes but the heads and the text's length, which a `config.json`
    beside the files gives if they are not the released ones."""

    def count(prefix: str) -> int:
        return len({name.split(".")[2] for name in shapes if name.startswith(prefix)})

    try:
        channels, _, rows, columns = shapes["vac.video_uncond"]
        (video_feedforward, video), (action_feedforward, action) = (
            shapes[f"{dit}.blocks.0.ffn.0.weight"] for dit in ("dit", "adit")
        )
        listed, layers = _listed_sizes(folder, video), count("dit.blocks.")
        video_heads, action_heads = (
            listed[tower]["heads"] if listed else max(1, width // _HEAD)
            for tower, width in (("video", video), ("action", action))
        )
        return HandWorldConfig(
            encoders=encoders,
            hand_model=drawable_name("mano"),
            size=(VAE_STRIDE * rows, VAE_STRIDE * columns),
            latent_size=(rows, columns),
            latent_channels=channels,
            patch=shapes["dit.patch_embedding.weight"][-1],
            layers=layers,
            hint_layers=tuple(range(0, layers, 2))[: count("vac.dual_vac_blocks.")],
            video=Tower(video, video_heads, video_feedforward),
            action=Tower(action, action_heads, action_feedforward),
            time_features=shapes["dit.time_embedding.0.weight"][1],
            text_width=shapes["dit.text_embedding.0.weight"][1],
            text_length=listed.get("text_length", HandWorldConfig.text_length),
        )
    except KeyError as error:
        raise HandcastError(f"it is not a handcast model, nor HandWorld's, for it lacks {error}") from error


def other_sizes(folder: Path) -> dict[int, dict]:
    """The parts of a folder's config.json, if any, that describe a model of another width than the released one."""
    with suppress(OSError, ValueError, AttributeError, TypeError):
        document = json.loads((folder / SIZES_FILE).read_bytes())
        parts = (part for part in (*document.values(), document) if isinstance(part, dict))
        by_width = {part.get("video", {}).get("width"): part for part in parts}
        return {width: part for width, part in by_width.items() if width not in (None, HandWorldConfig.video.width)}
    return {}


def _listed_sizes(folder: Path, width: int) -> dict:
    if not (listed := other_sizes(folder).get(width, {})) and width != HandWorldConfig.video.width:
        raise HandcastError(
            "it is not of the released size, so its heads are unknown; put a config.json beside it, such as "
            f'{{"video": {{"width": {width}, "heads": 4}}, "action": {{"heads": 2}}}}'
        )
    return listed
