"""Opens other people's pickles, of arrays and plain values only. Nothing that a file names is ever imported."""

import _codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core.multiarray import _reconstruct, scalar
from numpy._core.numeric import _frombuffer  # type: ignore[attr-defined]

from handcast.errors import HandcastError
from handcast.files import require_file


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


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise HandcastError(f"it asks to run {module}.{name}, and only arrays are opened; download it again")
        return _ALLOWED[f"{module}.{name}"]


def read_pickle(path: Path) -> Any:
    with require_file(path).open("rb") as file:
        try:
            # Python 2 wrote arrays' bytes as strings, which this encoding gives back unchanged.
            return _Unpickler(file, encoding="latin1").load()
        except HandcastError as error:
            raise HandcastError(f"{path}: {error}") from error
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise HandcastError(f"{path} is cut short or is not a pickle ({error}); download it again") from error
