"""From what a user types to a model."""

import re
from pathlib import Path

import torch

from handcast.errors import HandcastError, naming
from handcast.files import PathLike
from handcast.models.checkpoint import MODEL_FILE
from handcast.models.motion.config import Decoder
from handcast.models.motion.model import MotionModel
from handcast.models.motion.network import MotionNetwork

BUNDLED = Path(__file__).parent.parent / "weights"


def load(model: PathLike = "motion-small", device: str | None = None, decoder: Decoder = "flow") -> MotionModel:
    """Load a bundled model by name, a run folder, a checkpoint file or a model hub id.

    It runs on CUDA if there is one, unless `device` says. `decoder="latentact"` selects the baseline.
    """
    path = _find(str(model))
    with naming(path):
        network = MotionNetwork.read(path)
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        return MotionModel(network.to(device), str(model), decoder)


def _find(name: str) -> Path:
    bundled = {path.stem: path for path in BUNDLED.glob("*.safetensors")}
    path = Path(name)
    if name in bundled:
        if (path / MODEL_FILE).exists():
            raise HandcastError(f"{name} is both a bundled model and a folder here; for the folder say ./{name}")
        return bundled[name]
    if path.is_dir() and not (path / MODEL_FILE).exists():
        raise HandcastError(f"{name} holds no {MODEL_FILE}; give the folder that `handcast train` wrote")
    if path.exists():
        return path / MODEL_FILE if path.is_dir() else path
    missing = HandcastError(
        f"found no model {name}; give a run folder, a checkpoint, a hub id that can be reached, "
        f"or one of: {', '.join(sorted(bundled))}"
    )
    # A slip in a local path is not sent to the hub.
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or path.parent.exists() or path.suffix == ".safetensors":
        raise missing
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, MODEL_FILE))
    except Exception as error:
        raise missing from error
