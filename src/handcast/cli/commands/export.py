from pathlib import Path
from typing import Literal

from tyro.conf import Positional


def main(
    path: Positional[str],
    out: Path,
    format: Literal["glb", "bvh", "csv", "npz", "lerobot", "onnx"] | None = None,
    index: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write hands as GLB, BVH, CSV, NPZ or a LeRobot data set, or a motion model as ONNX.

    Args:
        path: An episode file, a data set or a prediction. For ONNX, a motion model.
        out: A file, whose suffix gives the format; or a new folder, which gets a file for each episode or sample.
        format: For a folder.
        index: Just this episode or sample. A single file takes the first by default.
        overwrite: Replace the file.
    """
    from handcast.export import export_to

    print(export_to(path, out, format, index=index, overwrite=overwrite))
