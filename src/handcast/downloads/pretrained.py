"""Frozen networks and their tokenizers, from whole folders."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from handcast.downloads.hub import encoder_folder
from handcast.errors import HandcastError


def pretrained(source: Any, name: str, subfolder: str = "", **options: Any) -> Any:
    """Load with a class, or one of transformers by name, from the encoder's whole folder."""
    folder = encoder_folder(name, subfolder)
    if isinstance(source, str):
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        source, options = getattr(transformers, source), options | {"trust_remote_code": False}
    try:
        loaded = source.from_pretrained(str(folder), local_files_only=True, **options)
        # From a folder without its files, a tokenizer is made all the same, and knows no word.
        tokenizer = getattr(loaded, "tokenizer", loaded)
        if hasattr(tokenizer, "get_added_vocab") and len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:
            raise ValueError("its tokenizer has no vocabulary")
    except (OSError, ValueError, SafetensorError) as error:
        raise incomplete(name, str(error).strip().partition("\n")[0]) from error
    return loaded


def incomplete(name: str, reason: str) -> HandcastError:
    fix = "copy all of its files" if Path(name).is_dir() else "connect to the model hub once to download it whole"
    return HandcastError(f"could not load the encoder {name} ({reason}); {fix}")
