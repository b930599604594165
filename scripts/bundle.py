"""Turn a finished run into a bundled model: float16 weights that carry their terms.

python scripts/bundle.py motion-small runs/motion-small
"""

import sys

import handcast
from handcast.models.checkpoint import Checkpoint
from handcast.models.loading import BUNDLED

NOTICES = {
    "motion-small": "These weights are for non-commercial use only (CC BY-NC 4.0): they were trained with DexYCB "
    "(Chao et al., NVIDIA, CC BY-NC 4.0), ManipNet (Zhang et al., CC BY-NC), HD-EPIC (Perrett et al., University "
    "of Bristol, CC BY-NC 4.0) and HOT3D (Banerjee et al., Meta, CC BY-SA 4.0).",
    "motion-sim": "",
    "world-small": "These weights were trained with HOT3D (Banerjee et al., Meta), and are under its CC BY-SA 4.0.",
}

if __name__ == "__main__":
    name, run = sys.argv[1:]
    model = handcast.load(run, device="cpu")
    network = model.weights.network(filming=True) if name.startswith("world") else model.network
    network.notice = NOTICES[name]
    # The statistics of the trajectory space stay in float32.
    tensors = {key: x if key.startswith("space.") else x.half() for key, x in network.state_dict().items()}
    Checkpoint(tensors, network.facts() | model.learned_from.facts()).write(BUNDLED / f"{name}.safetensors")
