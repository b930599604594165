"""Changes to an example that leave it a plausible recording. Joints, cameras and points stay in step."""

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from handcast.geometry import look_at, rigid, transform_points
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.models.batching import Track
from handcast.models.inputs import INPUTS
from handcast.models.inputs.observation import Example, Observation
from handcast.models.inputs.progress import Schedule

_FLIP = np.array([-1, 1, 1, 1], np.float32)
_SAME = np.eye(4, dtype=np.float32)


def mirrored(example: Example) -> Example:
    """Negate x and swap the hands."""
    past, future = (
        Track(t.joints[:, ::-1] * _FLIP[:3], t.valid[:, ::-1], t.camera * _FLIP * _FLIP[:, None])
        for t in _tracks(example)
    )
    contacts = None if example.contacts is None else example.contacts[:, ::-1]
    schedule = None if example.schedule is None else example.schedule[::-1]
    example = example.mapped(past, future, np.diag(_FLIP))._replace(contacts=contacts, schedule=schedule)
    inputs = example.observation.inputs
    swapped = {name: inputs[name][::-1] for name, kind in INPUTS.items() if kind.by_hand and name in inputs}
    return example._replace(observation=Observation(past, inputs | swapped))


def scaled(example: Example, factor: float) -> Example:
    """A larger or smaller scene. In the camera's frame this leaves the picture as it is."""
    past, future = (
        Track(t.joints * factor, t.valid, rigid(t.camera[:, :3, :3], t.camera[:, :3, 3] * factor))
        for t in _tracks(example)
    )
    return example.mapped(past, future, np.diag([factor, factor, factor, 1]))


def calmed(example: Example, shares: Float[ndarray, "2"]) -> Example:
    """Each hand goes only a share of the way from its last observed pose, on the same timing.

    Data sets are cut around movement, and would teach that a hand which hardly moves is about to.
    """
    past = example.observation.past
    last, shares = past.joints[-1], np.where(past.valid[-1], shares, 1).astype(np.float32)[:, None, None]
    past, future = (t._replace(joints=last + shares * (t.joints - last)) for t in _tracks(example))
    observation = example.observation._replace(past=past).without(
        "point", "destination", "goal", "touching", "schedule"
    )
    return Example(observation, future, example.camera_known)


def restarted(example: Example, other: Track, rng: Generator) -> Example:
    """The hands start as another window's do, and the leading one has its own pose by the time that it takes hold.

    So a reach is learned from every pose that real hands are seen in. Both are in camera frames.
    """
    assert example.schedule is not None
    schedule, (past, future) = Schedule.of(example.schedule), _tracks(example)
    own, theirs = (t.joints[-1] - t.joints[-1, :, :1] for t in (past, other))
    # Halfway between two hands that face opposite ways lies no hand.
    alike = (own * theirs).sum((1, 2)) > 0.3 * (own * own).sum((1, 2))
    changed = alike & past.valid[-1] & other.valid[-1] & (_idle(example) | (schedule.leads > 0))
    change = (theirs - own + rng.normal(0, 0.03, (2, 1, 3))) * changed[:, None, None]
    progress = (np.arange(1, len(future.valid) + 1)[:, None] / (schedule.hold - 3) * schedule.leads).clip(0, 1)
    remaining = 1 - progress**2 * (3 - 2 * progress)
    past = past._replace(joints=(past.joints + change).astype(np.float32))
    future = future._replace(joints=(future.joints + remaining[..., None, None] * change).astype(np.float32))
    return example.mapped(past, future, _SAME)


def without_helper(example: Example) -> Example:
    """A hand that is yet to help the leading one has not been seen."""
    assert example.schedule is not None
    schedule, past = Schedule.of(example.schedule), example.observation.past
    hidden = (schedule.leads == 0) & (schedule.hold > 0) & ~_idle(example)
    return example._replace(observation=example.observation._replace(past=past._replace(valid=past.valid & ~hidden)))


def reshaped(example: Example, rng: Generator) -> Example:
    """Each observed joint is a little out of place throughout, as in a hand of other proportions."""
    past, future = _tracks(example)
    change = rng.normal(0, rng.uniform(0, 0.005), past.joints.shape[1:]).astype(np.float32)
    past, future = (t._replace(joints=t.joints + change) for t in (past, future))
    return example.mapped(past, future, _SAME)


def with_still_head(example: Example, T_world_camera: ndarray) -> Example:
    """As in a rollout from a photo. A real head follows the hands, and would give away what they do."""
    past, future = (t._replace(camera=np.broadcast_to(T_world_camera, t.camera.shape)) for t in _tracks(example))
    return example.mapped(past, future, _SAME)


def refilmed(example: Example, T_world_camera: ndarray) -> Example:
    """Remount the camera on the same head so that its last observed pose is this one."""
    mount = np.linalg.inv(example.observation.past.camera[-1]) @ T_world_camera
    past, future = (t._replace(camera=t.camera @ mount) for t in _tracks(example))
    return example.mapped(past, future, _SAME)


def nearby_view(past: Track, degrees: float, metres: float, rng: Generator) -> ndarray:
    """The last camera, swung a little around the observed hands and shifted."""
    ahead = transform_points(past.camera[-1], np.array([[0, 0, 0.5]]))[0]
    centre = past.joints[past.valid].mean((0, 1)) if past.valid.any() else ahead
    turn = Rotation.from_rotvec(rng.normal(0, np.radians(degrees), 3)).as_matrix()
    return rigid(turn, centre - turn @ centre + rng.normal(0, metres, 3)) @ past.camera[-1]


def head_view(past: Track, up: ndarray, rng: Generator) -> ndarray:
    """A camera behind and above the observed hands, facing roughly the way that they point.

    Aimed by later frames, it would give away where the hands are going.
    """
    joints, up = past.joints[past.valid], up / np.linalg.norm(up)
    ahead = (joints[:, MIDDLE_KNUCKLE] - joints[:, WRIST]).mean(0)
    ahead = ahead / np.linalg.norm(ahead) + rng.normal(0, 0.4, 3)
    ahead -= up * (ahead @ up)
    centre = joints.mean((0, 1)) + rng.normal(0, 0.08, 3)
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

    (past, future), (other_past, other_future) = _tracks(example), _tracks(other)
    example = example.mapped(merged(past, other_past), merged(future, other_future), _SAME)
    return example._replace(has_contacts=False, contacts=None)


def _idle(example: Example) -> Bool[ndarray, "2"]:
    past, future = _tracks(example)
    return np.abs(future.joints - past.joints[-1]).max((0, 2, 3)) < 0.02


def _tracks(example: Example) -> tuple[Track, Track]:
    return example.observation.past, example.future
