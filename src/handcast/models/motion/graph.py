"""A sampler as an ONNX graph, exported from its PyTorch definition, and that graph in int8."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from handcast.data.cache import cached
from handcast.data.episode import Episode
from handcast.models.batching import Track, collate
from handcast.models.inputs.observation import Observation
from handcast.models.motion.sampler import Sampler, Samples
from handcast.models.motion_base.hand_choice import UNDECIDED
from handcast.models.motion_base.noise import Noise
from handcast.progress import note

if TYPE_CHECKING:
    import onnx

# On Windows some builds ignore the variable that handcast sets.
onnxruntime.disable_telemetry_events()

# Products with fewer weights stay in float32.
_SMALLEST = 128 * 128


class QuantisedGraph:
    """Runs one row at a time, since int8 activations share one scale and a result must not depend on its batch.

    Exporting takes a while, so the graph is kept in the cache, under the weights and the code that made it.
    """

    def __init__(self, sampler: Sampler) -> None:
        def build() -> np.ndarray:
            note("making this model's fast graph, which is done once")
            return np.frombuffer(_quantised(exported(sampler)), np.uint8)

        package = Path(__file__).parents[2]
        code = [path.read_bytes() for part in ("models", "hands") for path in sorted((package / part).rglob("*.py"))]
        weights = (tensor.numpy() for tensor in sampler.state_dict().values())
        versions = torch.__version__, onnxruntime.__version__
        self._graph = cached((sampler.config, type(sampler.decoder), versions, code, *weights), build)
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}

    def __call__(self, *arguments: Any) -> Samples:
        arrays, threads = [tensor.numpy() for tensor in _tensors(arguments)], torch.get_num_threads()
        rows = len(arrays[0])
        # One row shares the threads, and several take one each.
        session = self._session(threads if rows == 1 else 1)

        def run(row: int) -> list[np.ndarray]:
            return session.run(None, {str(number): x[row : row + 1] for number, x in enumerate(arrays)})

        if rows == 1:
            return Samples(*map(torch.from_numpy, run(0)))
        with ThreadPoolExecutor(threads) as pool:
            outputs = zip(*pool.map(run, range(rows)), strict=True)
        return Samples(*(torch.from_numpy(np.concatenate(output)) for output in outputs))

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        if threads not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            # Its threads would otherwise spin on after a run, against those of the encoders.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            self._sessions[threads] = onnxruntime.InferenceSession(
                self._graph.tobytes(), options, ["CPUExecutionProvider"]
            )
        return self._sessions[threads]


def exported(sampler: Sampler) -> bytes:
    """An ONNX model from the tensors of a one-row call, named by their numbers, to those of `Samples`."""
    config = sampler.config
    observation = collate([Observation(Track.observed(Episode.without_hands(), 0, config.fps, config.history), {})])
    with torch.no_grad():
        example = observation.past, sampler.encode(observation), torch.tensor([UNDECIDED]), Noise.of(config, 1, [0], 1)

    def forecast(*tensors: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(tensors)
        arguments = tree_map_only(Tensor, lambda _: next(remaining), example)
        return tuple(sampler(*arguments, sampler.default_steps, config.refine))

    inputs = {str(number): tensor.clone() for number, tensor in enumerate(_tensors(example))}
    return traced(sampler, forecast, inputs, Samples._fields).SerializeToString()


def traced(
    weights: nn.Module,
    function: Callable[..., Any],
    inputs: dict[str, Tensor],
    outputs: Sequence[str],
    any_length: bool = False,
) -> "onnx.ModelProto":
    """A function of tensors like these as ONNX, without the exporter's notes, which hold the paths of source files."""

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weights = weights

        def forward(self, *tensors: Tensor) -> Any:
            return function(*tensors)

    lengths = {"tensors": tuple({0: "length"} for _ in inputs)} if any_length else None
    names: dict[str, Any] = {"input_names": list(inputs), "output_names": list(outputs)}
    with _quietly():
        program = torch.onnx.export(
            Flat().eval(), tuple(inputs.values()), dynamic_shapes=lengths, opset_version=21, verbose=False, **names
        )
    assert program is not None
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")
    return model


def _quantised(graph: bytes) -> bytes:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with TemporaryDirectory() as folder, _quietly():
        folded, small = Path(folder, "folded.onnx"), Path(folder, "int8.onnx")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(folded), 3
        onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])
        model = onnx.load(folded)
        # The quantiser transposes some weights, and older ones then trip over their recorded shapes.
        weights = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
        for value in [value for value in model.graph.value_info if value.name in weights]:
            model.graph.value_info.remove(value)
        large = {name for name, shape in weights.items() if len(shape) == 2 and prod(shape) >= _SMALLEST}
        exact = [node.name for node in model.graph.node if not large & set(node.input)]
        # Weights take 7 bits: processors without VNNI add pairs of products in 16, which 8 would overflow.
        quantize_dynamic(
            model,
            small,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            nodes_to_exclude=exact + [f"{name}_MatMul" for name in exact],
        )
        return small.read_bytes()


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if leaf is not None]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser give advice that is for us and not for users."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
