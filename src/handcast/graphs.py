"""Functions of tensors as ONNX graphs for a CPU, exported from their PyTorch definitions and kept in the cache.

A graph does not need the library that defined its network, which is slow to import.
"""

import logging
import warnings
from collections import Counter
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
_CPU = ["CPUExecutionProvider"]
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

    def by_row(self, *arrays: ndarray) -> list[ndarray]:
        """Each row alone, since int8 activations share one scale and a result must not depend on its batch."""
        rows, threads = [[x[row : row + 1] for x in arrays] for row in range(len(arrays[0]))], torch.get_num_threads()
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
    """With its large products in int8. ONNX Runtime's own quantiser does the same, and takes ten times as long."""
    from onnx import helper, numpy_helper

    weights, made = {tensor.name: tensor for tensor in model.graph.initializer}, []
    for node in model.graph.node:
        settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        is_plain = settings.get("alpha", 1) == settings.get("beta", 1) == 1 and not settings.get("transA")
        tensor = weights.get(node.input[1]) if node.op_type in ("MatMul", "Gemm") and is_plain else None
        if tensor is None or len(tensor.dims) != 2 or np.prod(tensor.dims) < _SMALLEST:
            continue
        weight, name = numpy_helper.to_array(tensor), f"{node.output[0]} weight"
        weight = weight.T if settings.get("transB") else weight
        # Weights take 7 bits: processors without VNNI add pairs of products in 16, which 8 would overflow.
        scale = np.abs(weight).max(0).clip(1e-12) / np.float32(64)
        made += [numpy_helper.from_array(np.rint(weight / scale).astype(np.int8), name)]
        made += [numpy_helper.from_array(scale, f"{name} scale")]
        inputs = [node.input[0], name, f"{name} scale", "", *node.input[2:]]
        node.CopyFrom(helper.make_node("DynamicQuantizeMatMul", inputs, node.output, domain="com.microsoft"))
    used = {name for node in model.graph.node for name in node.input} | {out.name for out in model.graph.output}
    kept = [tensor for tensor in weights.values() if tensor.name in used]
    graph = helper.make_graph(
        _with_biases(model.graph, weights), "int8", model.graph.input, model.graph.output, kept + made
    )
    return helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=[*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    )


def _with_biases(graph: "onnx.GraphProto", weights: dict[str, Any]) -> list["onnx.NodeProto"]:
    """Its nodes, with each int8 product adding the bias that follows it."""
    uses = Counter(name for node in graph.node for name in node.input) + Counter(out.name for out in graph.output)
    products = {node.output[0]: node for node in graph.node if node.op_type == "DynamicQuantizeMatMul"}
    nodes = []
    for node in graph.node:
        first, *others = node.input or [""]
        product = products.get(first) if node.op_type == "Add" and uses[first] == 1 else None
        bias = weights.get(others[0]) if product and len(product.input) == 4 else None
        if product and bias and len(bias.dims) == 1 and bias.dims[0] > 1:
            product.input.append(bias.name)
            product.output[0] = node.output[0]
        else:
            nodes.append(node)
    return nodes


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
