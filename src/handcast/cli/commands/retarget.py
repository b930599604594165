from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from handcast.cli.options import Palm, Tips
from handcast.errors import HandcastError
from handcast.files import require_apart
from handcast.progress import note, with_progress


def main(
    path: Positional[Path],
    robot: Annotated[str, arg(metavar="URDF|gripper")],
    out: Annotated[Path, arg(metavar="FILE")],
    hand: Literal["left", "right"] | None = None,
    frame: Annotated[tuple[str, ...], arg(metavar="NAME|POSE")] = ("world",),
    palm: Palm = None,
    tips: Tips = (),
    scale: float | None = None,
    index: int | None = None,
    overwrite: bool = False,
) -> None:
    """Turn a hand's motion into a robot hand's, from its URDF alone, or into a parallel gripper's.

    Args:
        path: An episode file, a prediction or a data set.
        robot: A hand's URDF file, or gripper.
        out: An .npz or a .csv file. It gets every episode of a data set, and a prediction's first sample.
        hand: The one to follow. By default the robot's own side, and for a gripper the right.
        frame: What the poses are given in: world; camera, the first frame's; start, the base's own first pose; or
            the pose of your own frame in the world, as X Y Z QX QY QZ QW.
        scale: The robot's size against the human hand's. By default that of their fingers.
        index: Just this episode or sample.
        overwrite: Replace the file.
    """
    from handcast.data import Prediction
    from handcast.readers import files_of, read_all
    from handcast.robots.motion import RobotMotion, require_motion_path, write_motions
    from handcast.robots.retargeting import Retargeter, no_such_hand

    require_apart([out], files_of(path))
    require_motion_path(out, overwrite)
    retargeter = Retargeter(robot, hand, frame=_frame(frame), palm=palm, tips=tips, scale=scale)
    episodes = read_all(path)
    if index is not None and not 0 <= index < len(episodes):
        raise HandcastError(f"index is {index}; give 0 to {len(episodes) - 1}")
    note(f"the robot is {retargeter}")
    numbers = [index or 0] if index is not None or isinstance(episodes, Prediction) else range(len(episodes))

    def motions() -> Iterator[tuple[int, RobotMotion]]:
        lacking = 0
        for number in with_progress(numbers, "retargeting"):
            if (motion := retargeter(episodes[number])).valid.any():
                yield number, motion
            else:
                lacking += 1
        if lacking == len(numbers):
            raise no_such_hand(retargeter.hand)
        if lacking:
            note(f"left out: {lacking} episodes without the {retargeter.hand} hand")

    write_motions(out, motions(), overwrite)
    print(out)


def _frame(words: tuple[str, ...]) -> Any:
    import numpy as np
    from scipy.spatial.transform import Rotation

    from handcast.geometry import rigid

    if len(words) == 1:
        return words[0]
    try:
        x, y, z, *turn = map(float, words)
        return rigid(Rotation.from_quat(turn).as_matrix(), np.array([x, y, z]))
    except ValueError as error:
        raise HandcastError("--frame takes world, camera, start, or a pose as X Y Z QX QY QZ QW") from error
