"""Rendered hands as their owner sees them, with arms and held things. Their joints are exact, which no label is."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from handcast.geometry import look_at, rigid, transform_points, unit
from handcast.hands.builtin import BuiltinHand
from handcast.hands.model import HandPose
from handcast.hands.skeleton import FINGERTIPS, hand_length
from handcast.hands.template import template
from handcast.media.raster import Light, Mesh, render
from handcast.simulation import postures
from handcast.simulation.shapes import block, lathe

HAND = BuiltinHand()
_TONES = np.array([[0.96, 0.78, 0.7], [0.88, 0.64, 0.54], [0.74, 0.52, 0.38], [0.5, 0.33, 0.24], [0.27, 0.18, 0.14]])
_POSTURES = np.array(
    [getattr(postures, name) for name in ["RELAXED", "WIDE", "PINCHED", "CUPPED", "WRAPPED", "POINTING", "FLAT"]]
)
_FIST = np.array([[0.7, 0.3, 0.6, 0.6], *[[0, 1.3, 1.7, 0.9]] * 4])
_FOREARM, _UPPER_ARM = 0.26, 0.3
_MIRROR = np.diag([-1.0, 1, 1])


class Limb(NamedTuple):
    """In the camera's frame."""

    joints: np.ndarray
    meshes: list[Mesh]


def finger_poses(data: Path, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rotations of the 15 joints: from DexYCB and ManipNet `train`, and blends of postures, some of them pinches."""
    takes = np.load(data / "dexycb" / "train.npz")
    rights = np.repeat([side in ("right", 1) for side in takes["side"].tolist()], np.diff(takes["offsets"]))
    grasps = np.where(rights[:, None, None], takes["joints"], takes["joints"] @ _MIRROR)
    turning = np.concatenate([np.load(path) for path in sorted((data / "manipnet" / "train").glob("*.npy"))])
    turning = np.concatenate([turning[:, 0] @ _MIRROR, turning[:, 1]])

    known = np.concatenate([_POSTURES, _POSTURES[[2, 4]], _FIST[None]])
    first, second = known[rng.integers(len(known), size=(2, 4 * count))]
    shares = (rng.random((4 * count, 1, 1)) + rng.normal(0, 0.15, (4 * count, 5, 1))).clip(0, 1)
    blends = first + shares * (second - first) + rng.normal(0, [0.08, 0.17, 0.17, 0.12], first.shape)
    blends = postures.Person(rng).joints(blends[:, None].repeat(2, 1))[:, 1]
    pinches = blends[np.linalg.norm(blends[:, 4] - blends[:, 8], axis=-1) < 0.025]

    sources = (grasps, 0.3), (turning, 0.15), (blends, 0.4), (pinches, 0.15)
    joints = np.concatenate([rng.choice(source, round(share * count)) for source, share in sources])
    pairs = torch.tensor(np.stack([joints @ _MIRROR, joints], 1)[:, None], dtype=torch.float32)
    return HAND.limited(HAND.fit(pairs, torch.ones(pairs.shape[:3], dtype=torch.bool)).pose.fingers[:, 0, 1]).numpy()


def skin_colours(rng: np.random.Generator) -> np.ndarray:
    """For the back of the hand, and for the palm."""
    tone = rng.uniform(0, len(_TONES) - 1)
    back = np.array([np.interp(tone, range(len(_TONES)), channel) for channel in _TONES.T]) * rng.normal(1, 0.03, 3)
    if rng.random() < 0.05:  # A glove.
        return np.tile(rng.uniform(0.1, 1, 3), (2, 1))
    return np.stack([back, back + rng.uniform(0.1, 0.5) * (_TONES[0] - back)])


def limb(side: int, fingers: np.ndarray, colours: np.ndarray, texture: np.ndarray, rng: np.random.Generator) -> Limb:
    """A hand of average length at the end of its arm. `texture` is any picture, for the sleeve and the held thing."""
    joints, skin = _hand(fingers, rng)
    T_camera_forearm, R_forearm_hand, shoulder = _arm(rng)
    # The stump of the wrist stays with the forearm.
    follows = np.interp(skin[:, 1:2], [-0.02, 0.015], [0, 1])
    skin = follows * skin @ R_forearm_hand.T + (1 - follows) * skin * [0.97, 1, 0.97]
    girth, cuff = rng.uniform(0.95, 1.4), rng.choice([rng.uniform(0, 0.05), rng.uniform(0.05, 0.3), 1])
    bare = lathe(
        colours[0],
        (0.015, -0.006),
        (0.019 + 0.004 * girth, 0.012),
        (0.025 * girth, 0.06),
        (0.036 * girth, 0.19),
        (0.035 * girth, 0.28),
    )
    along = np.array([[1.15, 0, 0], [0, 0, -1], [0, 0.88, 0]])
    meshes = [Mesh(skin, HAND.faces[1], _painted(colours, rng)), moved(bare.mesh, along)]
    cloth = rng.uniform(0.03, 0.9) * rng.uniform(0.6, 1, 3)
    if cuff < _FOREARM:
        sleeve = lathe(
            cloth, (0.033 + 0.07 * cuff, cuff), (rng.uniform(0.038, 0.05) + 0.05 * cuff, cuff + 0.03), (0.056, 0.31)
        ).mesh
        meshes.append(moved(_textured(sleeve, texture, 0.5, rng), along))
    elif rng.random() < 0.25:  # A watch.
        meshes.append(
            moved(
                lathe(cloth / 3, (0.025 * girth + 0.003, 0.02), (0.025 * girth + 0.004, rng.uniform(0.03, 0.055))).mesh,
                along,
            )
        )
    if rng.random() < 0.7:
        meshes.append(moved(_textured(_held(joints, rng), texture, 0.6, rng), R_forearm_hand))
    meshes = [moved(mesh, T_camera_forearm) for mesh in meshes]
    elbow = T_camera_forearm[:3] @ [0, -_FOREARM, 0, 1]
    upper = lathe(cloth if cuff < 1 else colours[0], (0.04, -0.02), (0.048, 0.2)).mesh
    meshes.append(moved(upper, look_at(elbow, shoulder, np.array([1.0, 0, 0]))))
    joints = transform_points(T_camera_forearm, joints @ R_forearm_hand.T)
    return Limb(joints, meshes) if side else Limb(joints @ _MIRROR, [moved(mesh, _MIRROR) for mesh in meshes])


def drawn(limbs: list[Limb], K: np.ndarray, R_camera_view: np.ndarray, background: np.ndarray, rng) -> np.ndarray:
    """The limbs over a square picture, in its light, with shade in their hollows."""
    size, lamps = (
        len(background),
        unit(rng.normal([0, -0.7, -0.7], 0.6, (3, 3))) * rng.uniform(0, [[0.7], [0.4], [0.3]]),
    )
    view, meshes = rigid(R_camera_view.T, np.zeros(3)), [mesh for own in limbs for mesh in own.meshes]
    colour, depth, ids = render(meshes, K, (size, size), view, Light(rng.uniform(0.25, 0.6), lamps))
    mask = (ids > 0).astype(np.float32)
    if not mask.any():
        return background
    depth = np.where(ids > 0, depth, 0).astype(np.float32)
    spread = rng.uniform(0.004, 0.01) * K[0, 0] / max(np.linalg.norm(limbs[0].joints[0]), 0.2)
    nearby = cv2.GaussianBlur(depth, (0, 0), spread) / (cv2.GaussianBlur(mask, (0, 0), spread) + 1e-4)
    shade = 1 - rng.uniform(0.15, 0.6) * ((depth - nearby) / 0.012).clip(-0.2, 1)
    for cells, strength in ((4, 0.14), (size // 6, 0.035)):
        shade *= cv2.resize(rng.normal(1, strength, (cells, cells)), (size, size), interpolation=cv2.INTER_CUBIC)
    ambient = background.mean((0, 1)) + 30
    tint = (ambient / ambient.mean()) ** rng.uniform(0, 0.7) * (ambient.mean() / 150) ** rng.uniform(0, 0.8)
    front = np.dstack([colour * (shade * mask)[..., None] * tint, mask]).astype(np.float32)
    front = cv2.GaussianBlur(front, (0, 0), rng.uniform(0.5, 1.2))
    shadow = cv2.GaussianBlur(np.roll(mask, rng.integers(-size // 12, size // 12, 2), (0, 1)), (0, 0), size / 40)
    behind = (1 - front[..., 3]) * (1 - rng.uniform(0, 0.5) * shadow)
    return (front[..., :3] + background * behind[..., None]).clip(0, 255).astype(np.uint8)


def _hand(fingers: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    shape = HAND.mean_shape.clone()
    shape[:20] *= torch.tensor(rng.normal(1, 0.04, 20) * np.tile(rng.normal(1, 0.04, 4), 5), dtype=torch.float32)
    shape[20:] += torch.tensor(rng.normal(0, 0.02, 10), dtype=torch.float32)
    pose = HandPose(torch.zeros(2, 3), torch.eye(3), torch.tensor(fingers))
    joints, skin = HAND.joints(shape, pose)[1].numpy(), HAND.vertices(shape, pose)[1].numpy()
    bones = template().anchors @ joints
    scale = hand_length(template().joints) / hand_length(joints)
    plumpness = rng.uniform(-0.0005, 0.0025)
    return scale * joints, scale * (skin + plumpness * unit(skin - bones + 1e-9))


def _arm(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A right forearm's frame, at the wrist; the hand's turn in it; and the shoulder."""
    R_camera_body = Rotation.from_euler("yxz", rng.normal([0, 38, 0], [15, 16, 7]), degrees=True).as_matrix()
    shoulder = R_camera_body @ rng.normal([0.18, 0.22, -0.1], 0.03)
    wrist = unit(np.array([*rng.normal([0.22, 0.3], [0.38, 0.35]), 1])) * rng.uniform(0.24, 0.62)
    span, toward = np.linalg.norm(wrist - shoulder), unit(wrist - shoulder)
    cosine = np.clip((span**2 + _FOREARM**2 - _UPPER_ARM**2) / (2 * span * _FOREARM), -1, 0.99)
    outward = R_camera_body @ rng.normal([0.6, 1, 0], 0.3)
    y = cosine * toward - np.sqrt(1 - cosine**2) * unit(outward - toward * (outward @ toward))
    if span < 0.28 or y[2] < 0.1:
        return _arm(rng)
    x = unit(np.cross(y, R_camera_body @ [0, -1, 0]))
    roll = rng.uniform(-40, 190) if rng.random() < 0.25 else rng.normal(45, 35)
    R_camera_forearm = np.stack([x, y, np.cross(x, y)], -1) @ Rotation.from_euler("y", roll, degrees=True).as_matrix()
    bend = Rotation.from_euler("xz", rng.normal([12, -6], [20, 12]), degrees=True).as_matrix()
    return rigid(R_camera_forearm, wrist), bend, shoulder


def _painted(colours: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A paler palm, nails, and darker knuckles."""
    rest = template()
    back = (rest.offsets[:, 2] / (np.linalg.norm(rest.offsets, axis=-1) + 1e-4)).clip(-0.5, 0.5)[:, None] + 0.5
    painted = back * colours[0] + (1 - back) * colours[1]
    nail = (rest.anchors[:, FINGERTIPS].sum(-1, keepdims=True) > 0.55) * (back > 0.95)
    knuckle = rest.anchors[:, [j for j in range(2, 21) if j % 4]].max(-1, keepdims=True).clip(0.7, 1) - 0.7
    painted = painted * (1 - knuckle * rng.uniform(0, 0.7) * np.array([0.5, 1, 1]))
    return (painted + nail * rng.uniform(0, 0.7) * (_TONES[0] - painted)) * rng.normal(1, 0.02, (len(painted), 1))


def _held(joints: np.ndarray, rng: np.random.Generator) -> Mesh:
    """A tool, a vessel or a slab between the thumb and the fingers. It may sink into them, and only hides them."""
    gap = joints[4] - joints[[8, 12]].mean(0)
    radius = max(np.linalg.norm(gap) / 2 - 0.006, 0.005)
    centre, colour = joints[4] - gap / 2, rng.uniform(0.05, 1) * rng.uniform(0.4, 1, 3) ** rng.integers(2)
    length, beyond, kind = rng.uniform(0.03, 0.25), rng.uniform(0.01, 0.08), rng.random()
    if kind < 0.3:
        radius, centre = min(radius, rng.uniform(0.005, 0.018)), centre + 0.4 * (joints[9] - [0, 0, 0.02] - centre)
    if kind < 0.65:
        solid = lathe(colour, (radius, -beyond), (radius, 0.02), (radius * rng.uniform(0.5, 2), length))
    else:
        width = rng.uniform(0.03, 0.2)
        solid = block(colour, (0, 0, length / 2 - 0.02), (width, 2 * radius, length))
    axis = rng.normal([-1, 0.4, 0] if kind < 0.65 else [-0.3, 0.7, -0.7], 0.45)
    axis -= 0.8 * unit(gap) * (axis @ unit(gap))
    return moved(solid.mesh, look_at(centre, centre + axis, gap))


def _textured(mesh: Mesh, texture: np.ndarray, chance: float, rng: np.random.Generator) -> Mesh:
    if rng.random() > chance:
        return mesh
    uv = mesh.vertices @ rng.normal(0, 3, (3, 2)) + rng.random(2)
    return Mesh(mesh.vertices, mesh.faces, 0.6 + mesh.colours, uv=uv, texture=texture)


def moved(mesh: Mesh, T: np.ndarray) -> Mesh:
    vertices = mesh.vertices @ T[:3, :3].T + (T[:3, 3] if len(T) == 4 else 0)
    faces = mesh.faces if np.linalg.det(T) > 0 else mesh.faces[:, ::-1]
    return Mesh(vertices, faces, mesh.colours, uv=mesh.uv, texture=mesh.texture)
