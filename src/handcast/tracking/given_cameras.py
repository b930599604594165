"""A user's trajectory on a video's clock. What the pictures show of the camera's motion aligns it, and checks it."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.errors import HandcastError
from handcast.geometry import invert
from handcast.media.footage import FPS
from handcast.progress import note
from handcast.tracking.camera import CameraPath
from handcast.tracking.trajectories import Trajectory

# Frames over which motions are compared, and offsets that are tried for each frame.
_SPAN, _FINER = 8, 4
# Over that span: the radians and metres that count as motion.
_TURNING, _TRAVELLING = 0.01, 0.01
# The share of a turn by which two estimates of it may differ, and the factor by which two of a distance may.
_TURNS_AGREE, _SCALES_AGREE = 0.5, 2.5
# Metres from the origin past which positions are given from the first one, to keep their precision.
_FAR = 1000


def given_path(trajectory: Trajectory, times: Float[ndarray, " T"], own: CameraPath) -> CameraPath:
    """For frames whose pictures were taken at `times`, where `own` is the path that those pictures give."""
    name, start = trajectory.path, _start(trajectory, times, own)
    cameras, known = trajectory.at(start + times)
    if not known.any():
        raise HandcastError(f"{name} has no pose at any of its frames; give seconds from the first frame")
    # As with the hands, positions are those at the ticks of the clock.
    cameras[:, :3, 3] = trajectory.at(start + np.arange(len(times)) / FPS)[0][:, :3, 3]
    if np.abs(cameras[:, :3, 3]).max() > _FAR:
        note(f"{name}: its origin is over {_FAR} m away, so positions are given from the first camera's")
        cameras[:, :3, 3] -= cameras[0, :3, 3].copy()
    if not known.all():
        note(f"{name} has no pose for {np.mean(~known):.0%} of the frames, where the camera is marked as lost")
    lost = ~(known & np.r_[True, known[:-1]])
    if doubt := _doubt(CameraPath(cameras, cameras, lost), own):
        note(f"{name}: {doubt}")
    return CameraPath(cameras, cameras, lost)


def _start(trajectory: Trajectory, times: ndarray, own: CameraPath) -> float:
    """The time of the first frame on the trajectory's clock."""
    first = float(trajectory.times[0])
    if -1 <= first <= times[-1] and trajectory.times[-1] <= times[-1] + 1:
        return 0.0
    if (start := _matched_start(trajectory, times, own)) is not None:
        note(f"{trajectory.path}: by the camera's turning, the video starts at {start:.3f} s on its clock")
        return start
    if first <= times[-1] and trajectory.times[-1] >= 0:
        return 0.0
    note(
        f"{trajectory.path}: its clock is not the video's, and the camera's turning does not align them, so its first "
        "pose is taken for the first frame's; if it is not, give seconds from the first frame"
    )
    return first


def _matched_start(trajectory: Trajectory, times: ndarray, own: CameraPath) -> float | None:
    """Where the angles turned agree best. Angles do not depend on the axes, so wrong ones are still named later."""
    rate, (first, last) = FPS * _FINER, trajectory.times[[0, -1]]
    if len(times) <= _SPAN or not _SPAN / FPS < last - first < 24 * 3600:
        return None
    cameras, known = trajectory.at(first + np.arange(int((last - first) * rate) + 1) / rate)
    theirs, has_theirs = _angles(cameras, ~known, _SPAN * _FINER)
    ours, has_ours = np.zeros((2, int(times[-1] * rate) + 2))
    ticks = (times[:-_SPAN] * rate).round().astype(int)
    angles, has_ours[ticks] = _angles(own.smoothed, own.lost, _SPAN)
    ours[ticks] = angles * (_SPAN / FPS) / (times[_SPAN:] - times[:-_SPAN]).clip(1e-3)
    from scipy.signal import correlate  # It takes 0.4 s, and most footage comes without poses.

    overlap, size = correlate(has_theirs, has_ours), correlate(has_theirs, ours**2)
    error = correlate(theirs**2, has_ours) - 2 * correlate(theirs, ours) + size
    # Against how well any steady turning would do, since a small overlap or an even pan matches anywhere.
    variation = size - correlate(has_theirs, ours) ** 2 / overlap.clip(1)
    usable = (overlap > 0.6 * overlap.max()) & (variation > overlap.clip(1) * (_TURNING / 2) ** 2)
    shares = np.where(usable, error / variation.clip(1e-12), np.inf)
    return float(first + (shares.argmin() - len(ours) + 1) / rate) if shares.min() < _TURNS_AGREE**2 else None


def _doubt(given: CameraPath, own: CameraPath) -> str:
    if len(own.lost) <= _SPAN:
        return ""
    (theirs, usable), (ours, _) = (_moves(path.smoothed, given.lost | own.lost, _SPAN) for path in (given, own))
    if not usable.any():
        return ""
    theirs, ours = theirs[usable], ours[usable]
    turn, miss = (_turns(moves).mean() for moves in (ours, invert(ours) @ theirs))
    if turn > _TURNING and miss > _TURNS_AGREE * turn:
        return (
            "its turns disagree with the pictures; check that it is this video's, that its times are right, and that "
            "it maps the camera to the world, with x right, y down and z forward"
        )
    their_travel, travel = (np.linalg.norm(moves[:, :3, 3], axis=-1).mean() for moves in (theirs, ours))
    travel, least = max(travel, 1e-4), travel / _SCALES_AGREE * (travel > _TRAVELLING)
    if not least <= their_travel <= _SCALES_AGREE * max(travel, _TRAVELLING):
        return (
            f"it travels {their_travel / travel:.2g} times as far as the pictures suggest; check that it is in metres"
        )
    return ""


def _moves(cameras: ndarray, lost: ndarray, span: int) -> tuple[Float[ndarray, "n 4 4"], ndarray]:
    """The motion over each span, and whether all of it is known."""
    losses = np.cumsum(lost)
    return invert(cameras[:-span]) @ cameras[span:], losses[:-span] == losses[span:]


def _angles(cameras: ndarray, lost: ndarray, span: int) -> tuple[ndarray, ndarray]:
    moves, known = _moves(cameras, lost, span)
    return _turns(moves) * known, known.astype(float)


def _turns(moves: ndarray) -> ndarray:
    return Rotation.from_matrix(moves[:, :3, :3]).magnitude()
