"""Write the finder and the lifter into the package, as ONNX graphs whose weights are stored in float16.

python scripts/hand_networks/bundle.py work/
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from lifter import Lifter
from network import Finder
from safetensors.torch import load_file

from handcast.tracking.finder import CELL, FINDER_SIZE, WEIGHTS


def write(network: torch.nn.Module, weights: Path, name: str, example: torch.Tensor, **options: object) -> None:
    network.eval().load_state_dict(load_file(weights))
    model = torch.onnx.export(network, (example,), verbose=False, **options).model_proto
    for weight in model.graph.initializer:
        if (values := onnx.numpy_helper.to_array(weight)).ndim > 1 and values.dtype == np.float32:
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [f"{weight.name}.half"], [weight.name], to=1))
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{weight.name}.half"))
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold the paths of the source files.
    onnx.save(model, WEIGHTS / f"{name}.onnx")


work, picture = Path(sys.argv[1]), torch.zeros(1, FINDER_SIZE, FINDER_SIZE, 3)
any_size = [{axis: 2 * CELL * torch.export.Dim(name, max=16) for axis, name in ((1, "rows"), (2, "columns"))}]
write(Finder(), work / "finder.safetensors", "hand-finder", picture, input_names=["pixels"], dynamic_shapes=any_size)
write(Lifter(), work / "lifter.safetensors", "hand-relief", torch.zeros(1, 66), input_names=["seen"])
