"""Changes to an example that leave it a plausible recording. Joints, cameras and points stay in step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from handcast.geometry import look_at, rigid
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.models.batching import Track
from handcast.models.motion.batches import Example

_FLIP = np.array([-1, 1, 1, 1], np.float32)


def mirrored(example: Example) -> Example:
    """Negate x and swap the hands."""

    def track(t: Track) -> Track:
        return Track(t.joints[:, ::-1] * _FLIP[:3], t.valid[:, ::-1], t.camera * _FLIP * _FLIP[:, None])

    contacts = None if example.contacts is None else example.contacts[:, ::-1]
    return replace(_changed(example, track, lambda point: point * _FLIP[:3]), contacts=contacts)


def scaled(example: Example, factor: float) -> Example:
    """A larger or smaller scene. In the camera's frame this leaves the picture as it is."""

    def track(t: Track) -> Track:
        return Track(t.joints * factor, t.valid, rigid(t.camera[:, :3, :3], t.camera[:, :3, 3] * factor))

    return _changed(example, track, lambda point: point * factor)


def calmed(example: Example, shares: Float[ndarray, "2"]) -> Example:
    """Each hand goes only a share of the way from its last observed pose, on the same timing.

    Data sets are cut around movement, and would teach that a hand which hardly moves is about to.
    """
    past = example.query.past
    last, shares = past.joints[-1], np.where(past.valid[-1], shares, 1).astype(np.float32)[:, None, None]
    calm = _changed(example, lambda t: t._replace(joints=last + shares * (t.joints - last)), lambda point: point)
    return replace(calm, query=replace(calm.query, point=None, goal=None), point=None, contacts=None)


def refilmed(example: Example, T_world_camera: ndarray) -> Example:
    """Remount the camera on the same head so that its last observed pose is this one."""
    mount = np.linalg.inv(example.query.past.camera[-1]) @ T_world_camera
    return _changed(example, lambda t: t._replace(camera=t.camera @ mount), lambda point: point)


def nearby_view(example: Example, degrees: float, metres: float, rng: Generator) -> ndarray:
    """The last camera, swung a little around the hands and shifted."""
    centre = example.future.joints[example.future.valid].mean((0, 1))
    turn = Rotation.from_rotvec(rng.normal(0, np.radians(degrees), 3)).as_matrix()
    return rigid(turn, centre - turn @ centre + rng.normal(0, metres, 3)) @ example.query.past.camera[-1]


def head_view(episode_joints: ndarray, up: ndarray, rng: Generator) -> ndarray:
    """A camera behind and above a recording's hands (n×21×3), facing roughly the way that they point."""
    up = up / np.linalg.norm(up)
    ahead = (episode_joints[:, MIDDLE_KNUCKLE] - episode_joints[:, WRIST]).mean(0)
    ahead = ahead / np.linalg.norm(ahead) + rng.normal(0, 0.4, 3)
    ahead -= up * (ahead @ up)
    centre = episode_joints.mean((0, 1)) + rng.normal(0, 0.08, 3)
    eye = centre - rng.uniform(0.2, 0.5) * ahead / np.linalg.norm(ahead) + rng.uniform(0.15, 0.45) * up
    return look_at(eye, centre + rng.normal(0, 0.05, 3) + 0.05 * up, up)


def with_partner(example: Example, other: Example) -> Example:
    """Fill a one-handed example's empty side from another one-handed example. Both are in camera frames."""
    empty = np.logical_not(example.future.valid.any(0))
    if not other.future.valid[:, empty].any():
        other = mirrored(other)

    def merged(own: Track, borrowed: Track) -> Track:
        joints = np.where(empty[:, None, None], borrowed.joints, own.joints)
        return Track(joints, np.where(empty, borrowed.valid, own.valid), own.camera)

    query = replace(example.query, past=merged(example.query.past, other.query.past))
    return replace(example, query=query, future=merged(example.future, other.future), contacts=None)


def _changed(example: Example, track: Callable[[Track], Track], point: Callable[[ndarray], ndarray]) -> Example:
    def moved(points: ndarray | None) -> ndarray | None:
        return None if points is None else point(points)

    query = example.query
    query = replace(query, past=track(query.past), point=moved(query.point), object_points=moved(query.object_points))
    return replace(example, query=query, future=track(example.future), point=moved(example.point))
