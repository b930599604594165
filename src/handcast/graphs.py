"""Functions of tensors as ONNX graphs for a CPU, exported from their PyTorch definitions and kept in the cache.

A graph does not need the library that defined its network, which is slow to import.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
import torch
from filelock import FileLock
from numpy import ndarray
from torch import Tensor, nn

from handcast.data.cache import cache_key
from handcast.files import atomic, cache_folder
from handcast.progress import console, tell_progress

if TYPE_CHECKING:
    import onnx

# On Windows some builds ignore the variable that handcast sets.
onnxruntime.disable_telemetry_events()

# Products with fewer weights stay in float32.
_SMALLEST = 128 * 128
_CPU, _CONTRIBUTED = ["CPUExecutionProvider"], "com.microsoft"
# The exporter's own optimiser takes longer than all the rest, and ONNX Runtime's does as well.
_EXPORT: dict[str, Any] = {"opset_version": 21, "optimize": False, "verbose": False}


class Graph:
    """`key` names the weights and the code that `export` traces. Nothing is loaded before the first call."""

    def __init__(self, what: str, key: tuple[object, ...], export: Callable[[], "onnx.ModelProto"], int8: bool) -> None:
        self._what, self._export, self._int8 = what, export, int8
        self._key = cache_key(what, *key, int8 and (onnxruntime.__version__, Path(__file__).read_bytes()))[:32]
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}

    def __call__(self, *arrays: ndarray) -> list[ndarray]:
        """On as many threads as torch has."""
        return _run(self._session(torch.get_num_threads()), arrays)

    def by_row(self, *arrays: ndarray, at_once: int = 1) -> list[ndarray]:
        """For a graph that takes so many rows. Its runs share the threads."""
        rows = [[x[row : row + at_once] for x in arrays] for row in range(0, len(arrays[0]), at_once)]
        threads = torch.get_num_threads()
        if len(rows) == 1 or len(rows) < threads:
            outputs = [self(*row) for row in rows]
        else:
            session = self._session(1)
            # A few rows all run at once, so that no core idles through the last one.
            with ThreadPoolExecutor(len(rows) if len(rows) < 2 * threads else threads) as pool:
                outputs = list(pool.map(lambda row: _run(session, row), rows))
        return outputs[0] if len(rows) == 1 else [*map(np.concatenate, zip(*outputs, strict=True))]

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        if threads not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            # Its threads would otherwise spin on after a run, against those of the next graph.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            # Float weights then stay in their mapped file, and are not copied.
            options.add_session_config_entry("session.disable_prepacking", "0" if self._int8 else "1")
            self._sessions[threads] = onnxruntime.InferenceSession(self._file(), options, _CPU)
        return self._sessions[threads]

    def _file(self) -> Path:
        folder = cache_folder() / "graphs" / self._key
        with FileLock(cache_folder() / "locks" / self._key):
            if not folder.exists():
                import onnx

                console.print(message := f"making a fast graph of {self._what}, which is done once")
                tell_progress(message)
                model = quantised(self._export()) if self._int8 else self._export()
                with atomic(folder) as draft:
                    draft.mkdir()
                    # onnx refuses a name that the working folder has.
                    onnx.save(model, draft / "graph.onnx", save_as_external_data=True, location=f"{self._key}.data")
        return folder / "graph.onnx"


def _run(session: onnxruntime.InferenceSession, arrays: Sequence[ndarray]) -> list[ndarray]:
    return session.run(None, {str(number): array for number, array in enumerate(arrays)})


def traced(
    weights: nn.Module,
    function: Callable[..., Any],
    inputs: dict[str, Tensor] | Sequence[Tensor],
    outputs: Sequence[str] | None = None,
    any_length: bool = False,
) -> "onnx.ModelProto":
    """A function of tensors like these as ONNX, without the exporter's notes, which hold the paths of source files.

    Inputs without names go by their numbers, as a `Graph` wants them.
    """

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weights = weights

        def forward(self, *tensors: Tensor) -> Any:
            return function(*tensors)

    inputs = inputs if isinstance(inputs, dict) else {str(number): x.clone() for number, x in enumerate(inputs)}
    lengths = {"tensors": tuple({0: "length"} for _ in inputs)} if any_length else None
    names: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs and list(outputs)}
    with _quietly():
        program = torch.onnx.export(Flat().eval(), tuple(inputs.values()), dynamic_shapes=lengths, **names, **_EXPORT)
    assert program is not None
    model = _folded(program.model_proto)
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")
    return model


def quantised(model: "onnx.ModelProto") -> "onnx.ModelProto":
    """With its large products in int8.

    Each input vector has a scale of its own, so that a result does not depend on its batch. ONNX Runtime's own
    quantiser gives a whole tensor one.
    """
    from onnx import helper, numpy_helper

    arrays: dict[str, Any] = {"~last": np.array([-1]), "~tiny": np.float32(1e-12)}
    arrays |= {"~step": np.float32(1 / 127), "~zero": np.uint8(128)}
    weights, nodes, rounded = {tensor.name: tensor for tensor in model.graph.initializer}, [], set()

    def add(kind: str, inputs: list[str], output: str, domain: str | None = None) -> str:
        nodes.append(helper.make_node(kind, inputs, [output], domain=domain))
        return output

    for node in model.graph.node:
        settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        is_plain = settings.get("alpha", 1) == settings.get("beta", 1) == 1 and not settings.get("transA")
        tensor = weights.get(node.input[1]) if node.op_type in ("MatMul", "Gemm") and is_plain else None
        if tensor is None or len(tensor.dims) != 2 or np.prod(tensor.dims) < _SMALLEST:
            nodes.append(node)
            continue
        (x, _, *bias), y, weight = node.input, node.output[0], numpy_helper.to_array(tensor)
        if x not in rounded:
            rounded.add(x)
            largest = add("ReduceMax", [add("Abs", [x], f"{x}~sizes"), "~last"], f"{x}~largest")
            shares = add("Div", [x, add("Max", [largest, "~tiny"], f"{x}~scale")], f"{x}~shares")
            add("QuantizeLinear", [shares, "~step", "~zero"], f"{x}~rounded")
        weight = weight.T if settings.get("transB") else weight
        # Weights take 7 bits: processors without VNNI add pairs of products in 16, which 8 would overflow.
        steps = np.abs(weight).max(0).clip(1e-12) / np.float32(64)
        arrays |= {f"{y}~weight": np.rint(weight / steps).astype(np.int8), f"{y}~steps": steps}
        inputs = [f"{x}~rounded", f"{y}~weight", "~step", f"{y}~steps", "~zero"]
        product = add("MatMulIntegerToFloat", inputs, f"{y}~product", _CONTRIBUTED)
        scaled = add("Mul", [product, f"{x}~scale"], f"{y}~scaled" if bias else y)
        if bias:
            add("Add", [scaled, *bias], y)
    used = {name for node in nodes for name in node.input} | {out.name for out in model.graph.output}
    tensors = [*weights.values(), *(numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())]
    kept = [tensor for tensor in tensors if tensor.name in used]
    graph = helper.make_graph(nodes, "int8", model.graph.input, model.graph.output, kept)
    sets = [*model.opset_import, helper.make_opsetid(_CONTRIBUTED, 1)]
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=sets)


def _folded(model: "onnx.ModelProto") -> "onnx.ModelProto":
    """With whatever depends on no input worked out."""
    import onnx

    with TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "folded.onnx")), 3
        options.add_session_config_entry("session.disable_prepacking", "1")
        onnxruntime.InferenceSession(model.SerializeToString(), options, _CPU, disabled_optimizers=["MatMulAddFusion"])
        folded = onnx.load(options.optimized_model_filepath)
    # It lists all of its own sets of operators, and has used none.
    del folded.opset_import[:]
    folded.opset_import.extend(model.opset_import)
    return folded


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter gives advice that is for us and not for users."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
