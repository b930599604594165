"""Write train.py's weights into the package, as two ONNX graphs whose weights are stored in float16.

python scripts/hand_networks/bundle.py work/weights.safetensors
"""

import sys

import numpy as np
import onnx
import torch
from networks import Finder, Reader
from safetensors.torch import load_file

from handcast.tracking.bundled import CELL, FINDER_SIZE, READER_SIZE, WEIGHTS

both = torch.nn.ModuleDict({"reader": Reader(), "finder": Finder()}).eval()
both.load_state_dict(load_file(sys.argv[1]))
any_size = [{axis: 2 * CELL * torch.export.Dim(name, max=16) for axis, name in ((1, "rows"), (2, "columns"))}]
for name, size, shapes in (("reader", READER_SIZE, None), ("finder", FINDER_SIZE, any_size)):
    example = (torch.zeros(1, size, size, 3),)
    model = torch.onnx.export(
        both[name], example, input_names=["pixels"], dynamic_shapes=shapes, verbose=False
    ).model_proto
    for weight in model.graph.initializer:
        if (values := onnx.numpy_helper.to_array(weight)).ndim > 1 and values.dtype == np.float32:
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [f"{weight.name}.half"], [weight.name], to=1))
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{weight.name}.half"))
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold the paths of the source files.
    onnx.save(model, WEIGHTS / f"hand-{name}.onnx")
