"""Forecast what hands do next."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handcast.curation import curate as curate
    from handcast.curation import inspect as inspect
    from handcast.data import Dataset as Dataset
    from handcast.data import Episode as Episode
    from handcast.data import Prediction as Prediction
    from handcast.data.relinking import relink as relink
    from handcast.errors import HandcastError as HandcastError
    from handcast.evaluation import evaluate as evaluate
    from handcast.export import export_to as export_to
    from handcast.export import write_overlay as write_overlay
    from handcast.live import Live as Live
    from handcast.models import load as load
    from handcast.readers import read as read
    from handcast.readers.surfaces import read_surface as read_surface
    from handcast.robots import retarget as retarget
    from handcast.simulation import simulate as simulate
    from handcast.tracking import track as track
    from handcast.training import train as train
    from handcast.viewer import Viewer as Viewer
    from handcast.windows import Windows as Windows

# ONNX Runtime, and the model hub's client and its downloader, report on their use unless these are set as they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Names load on first use, so that `handcast --help` and reading a file never wait for torch.
_HOMES = {
    "Dataset": "data",
    "Episode": "data",
    "HandcastError": "errors",
    "Live": "live",
    "Prediction": "data",
    "Viewer": "viewer",
    "Windows": "windows",
    "curate": "curation",
    "evaluate": "evaluation",
    "export_to": "export",
    "inspect": "curation",
    "load": "models",
    "read": "readers",
    "read_surface": "readers.surfaces",
    "relink": "data.relinking",
    "retarget": "robots",
    "simulate": "simulation",
    "track": "tracking",
    "train": "training",
    "write_overlay": "export",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'handcast' has no attribute {name!r}")
    return getattr(import_module(f"handcast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
