"""Opens other people's pickles, of arrays and plain values only. Nothing that a file names is ever imported."""

import _codecs
import io
import math
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from joblib.numpy_pickle import NumpyArrayWrapper, NumpyUnpickler
from numpy._core.multiarray import _reconstruct, scalar
from numpy._core.numeric import _frombuffer  # type: ignore[attr-defined]

from handcast.errors import HandcastError
from handcast.files import require_file
from handcast.limits import MOST_BYTES


class Inert:
    """Stands in for a chumpy or SciPy object, and only keeps its attributes."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = dict(state)


def _blank(kind: type, *_: object) -> Inert:
    if kind is not Inert:
        raise pickle.UnpicklingError("it rebuilds an object of an unknown kind")
    return Inert()


_ALLOWED: dict[str, Any] = {
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    "_codecs.encode": _codecs.encode,
    "collections.OrderedDict": OrderedDict,
    **{f"{module}._reconstructor": _blank for module in ("copy_reg", "copyreg")},
    **{f"{module}.{kind.__name__}": kind for module in ("__builtin__", "builtins") for kind in (set, object)},
    **{f"numpy.{core}.multiarray.{f.__name__}": f for core in ("core", "_core") for f in (_reconstruct, scalar)},
    **{f"numpy.{core}.numeric._frombuffer": _frombuffer for core in ("core", "_core")},
    **dict.fromkeys(("chumpy.ch.Ch", "chumpy.reordering.Select"), Inert),
    **{f"scipy.sparse.{module}.csc_matrix": Inert for module in ("csc", "_csc")},
}


def _allowed(module: str, name: str) -> Any:
    if f"{module}.{name}" not in _ALLOWED:
        raise HandcastError(f"it asks to run {module}.{name}, and only arrays are opened; download it again")
    return _ALLOWED[f"{module}.{name}"]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _allowed(module, name)


class _JoblibUnpickler(NumpyUnpickler):
    """Also takes torch's tensors, as NumPy's arrays."""

    def find_class(self, module: str, name: str) -> Any:
        more = {
            "joblib.numpy_pickle.NumpyArrayWrapper": _Numbers,
            "torch.storage._load_from_bytes": _storage,
            "torch._utils._rebuild_tensor_v2": _tensor,
        }
        return more.get(f"{module}.{name}") or _allowed(module, name)


class _Numbers(NumpyArrayWrapper):
    def read(self, unpickler: Any, *options: Any) -> Any:
        """Joblib would read an array of objects with an unpickler of its own."""
        if self.dtype.hasobject or self.subclass is not np.ndarray:
            raise HandcastError("it holds an array of objects, and only numbers are opened; download it again")
        if math.prod(self.shape) * self.dtype.itemsize > MOST_BYTES:
            raise HandcastError(f"it unpacks to over the limit of {MOST_BYTES >> 30} GiB; split it up")
        return NumpyArrayWrapper.read(self, unpickler, *options)


def _storage(data: bytes) -> Any:
    import torch

    return torch.load(io.BytesIO(data), "cpu", weights_only=True)


def _tensor(storage: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> np.ndarray:
    from torch._utils import _rebuild_tensor

    return _rebuild_tensor(storage, offset, shape, strides).numpy()


def read_pickle(path: Path) -> Any:
    # Python 2 wrote arrays' bytes as strings, which this encoding gives back unchanged.
    return _read(path, lambda file: _Unpickler(file, encoding="latin1"))


def read_joblib(path: Path) -> Any:
    return _read(path, lambda file: _JoblibUnpickler(str(path), file, ensure_native_byte_order=True))


def _read(path: Path, unpickler: Callable[[BinaryIO], Any]) -> Any:
    with require_file(path).open("rb") as file:
        try:
            return unpickler(file).load()
        except HandcastError as error:
            raise HandcastError(f"{path}: {error}") from error
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise HandcastError(f"{path} is cut short or is not a pickle ({error}); download it again") from error
