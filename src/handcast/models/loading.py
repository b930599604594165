"""From what a user types to a model."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from handcast.data.provenance import Provenance
from handcast.downloads.hub import files_of, snapshot
from handcast.errors import HandcastError, naming, parsing
from handcast.files import PathLike
from handcast.models.checkpoint import MODEL_FILE, read_facts
from handcast.models.handworld.authors import SIZES_FILE, STAGE2, STAGE3
from handcast.models.motion.model import Detector, MotionModel
from handcast.models.motion.network import MotionNetwork

# diffusers takes seconds to import, which a motion model should not wait for.
if TYPE_CHECKING:
    from handcast.models.world.model import WorldModel

BUNDLED = Path(__file__).parent.parent / "weights"


def load(
    model: PathLike = "motion-small",
    device: str | None = None,
    decoder: str | None = None,
    *,
    detector: Detector = None,
    dtype: torch.dtype | None = None,
    offload: bool | None = None,
    encoders: PathLike | None = None,
) -> Any:
    """Load a bundled model by name, a run folder, a checkpoint file or a model hub id.

    The result is a `MotionModel` or a `WorldModel`. It runs on CUDA if there is one, unless `device` says.

    Args:
        decoder: For a motion model, in place of its own: "flow", "latentact", "latentactdiff", "planner" or "actor".
        detector: What finds a sentence's thing for a motion model: a hub id or a folder in place of the default, a
            function like `ThingDetector`, or False for none.
        dtype: The type to compute in. docs/speed.md gives the defaults; `torch.float32` is the exact path.
        offload: Keep a world model's blocks in the CPU's memory between uses. By default, if the GPU is too small.
        encoders: For a world model, a folder or hub id in place of the one that its config names.
    """
    paths, fetch = find_model(str(model)), partial(fetched, str(model))
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    loaded: MotionModel | WorldModel
    with naming(paths[0]):
        with parsing(paths[0], "a checkpoint"):
            learned = Provenance.of(facts := read_facts(paths[0]) if paths[0].exists() else {})
        if facts.get("kind", "world model") != "world model":
            loaded = MotionModel(MotionNetwork.read(paths[0]).to(device), str(model), decoder, dtype, detector)
        else:
            from handcast.models.world import model as world
            from handcast.models.world.weights import Weights

            weights = Weights(paths, device, dtype, offload, str(encoders) if encoders else None, fetch)
            loaded = world.WorldModel(weights, str(model), load_motion)
    loaded.learned_from = learned
    return loaded


def load_motion(model: PathLike, decoder: str | None = None, **options: Any) -> MotionModel:
    if not isinstance(loaded := load(model, decoder=decoder, **options), MotionModel):
        raise HandcastError(f"{model} is a world model; use it with `handcast generate`, or give a motion model")
    return loaded


def load_world(model: PathLike, encoders: PathLike | None = None) -> "WorldModel":
    if isinstance(loaded := load(model, encoders=encoders), MotionModel):
        raise HandcastError(f"{model} is a motion model; use it with `handcast predict`, or give a world model")
    return loaded


def find_model(name: str) -> list[Path]:
    """Its file, or the authors' two. From the hub each of those is 21 GB, and is left for `fetched`."""
    bundled = {path.stem: path for path in BUNDLED.glob("*.safetensors")}
    path = Path(name)
    if name in bundled:
        if (path / MODEL_FILE).exists():
            raise HandcastError(f"{name} is both a bundled model and a folder here; for the folder say ./{name}")
        return [bundled[name]]
    if path.is_dir():
        if not (files := _wanted([file.name for file in path.iterdir()])):
            raise HandcastError(f"{name} holds no {MODEL_FILE}; give the folder that `handcast train` wrote")
        return [path / file for file in files]
    if path.exists():
        return [path]
    missing = HandcastError(
        f"found no model {name}; give a run folder, a checkpoint, a hub id that can be reached, "
        f"or one of: {', '.join(sorted(bundled))}"
    )
    # A slip in a local path is not sent to the hub.
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or path.parent.exists() or path.suffix == ".safetensors":
        raise missing
    try:
        folder = snapshot(name, [MODEL_FILE, SIZES_FILE], latest=True)
    except HandcastError as error:
        raise HandcastError(f"{missing} ({error})") from error
    if not (files := _wanted([*files_of(name), *(file.name for file in folder.glob("*"))])):
        raise missing
    return [folder / file for file in files]


def fetched(name: str, path: Path) -> Path:
    """One of a model's files, downloaded if it is not here yet."""
    try:
        return path if path.exists() else snapshot(name, [path.name]) / path.name
    except HandcastError as error:
        raise HandcastError(f"could not download {path.name} of {name} ({error}); connect to the model hub") from error


def _wanted(names: list[str]) -> list[str]:
    return [MODEL_FILE] if MODEL_FILE in names else [name for name in (STAGE2, STAGE3) if name in names]
