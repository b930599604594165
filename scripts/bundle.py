"""Turn a finished run into the bundled motion-small: float16 weights that carry their terms.

python scripts/bundle.py runs/motion-small
"""

import sys

import handcast
from handcast.models.loading import BUNDLED

NOTICE = (
    "These weights are for non-commercial use only (CC BY-NC 4.0): they were trained with DexYCB "
    "(Chao et al., NVIDIA, CC BY-NC 4.0)."
)

if __name__ == "__main__":
    network = handcast.load(sys.argv[1], device="cpu").network
    network.notice = NOTICE
    network.checkpoint(half=True).write(BUNDLED / "motion-small.safetensors")
