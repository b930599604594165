from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from handcast.cli.options import Palm, Tips


def main(
    path: Positional[str],
    out: Path,
    format: Literal["glb", "bvh", "csv", "npz", "lerobot", "onnx"] | None = None,
    index: int | None = None,
    overwrite: bool = False,
    hand: Literal["left", "right", "both"] | None = None,
    robot: Annotated[str | None, arg(metavar="URDF|gripper")] = None,
    palm: Palm = None,
    tips: Tips = (),
    joints: Literal["tips", "all"] | None = None,
    actions: Literal["camera", "absolute", "relative"] | None = None,
    fps: int | None = None,
    size: Annotated[tuple[int, int] | None, arg(metavar="HEIGHT WIDTH")] = None,
) -> None:
    """Write hands as GLB, BVH, CSV, NPZ or a LeRobot data set, or a motion model as ONNX.

    Args:
        path: An episode file, a data set or a prediction. For ONNX, a motion model.
        out: A file, whose suffix gives the format; or a new folder, which gets a file for each episode or sample.
        format: For a folder.
        index: Just this episode or sample. A single file takes the first by default.
        overwrite: Replace the file.
        hand: For LeRobot: by default both, or a URDF's own side.
        robot: For LeRobot: a robot's joints in place of the human's.
        joints: For LeRobot: the wrist and the fingertips, by default, or all 21.
        actions: For LeRobot: the next state in each frame's camera, by default; or the next state, or the change
            to it, in a frame that does not move with the head.
        fps: For LeRobot. By default the first episode's.
        size: For LeRobot's video. By default the first episode's.
    """
    from handcast.export import export_to

    columns = {"hand": hand, "robot": robot, "palm": palm, "tips": tips or None, "joints": joints, "actions": actions}
    given = {name: value for name, value in (columns | {"fps": fps, "size": size}).items() if value is not None}
    print(export_to(path, out, format, index=index, overwrite=overwrite, **given))
