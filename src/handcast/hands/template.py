"""The built-in hand at rest: a right hand, flat, modelled as a coarse cage and subdivided once.

Contact labels follow these vertices, so their number and order are part of the data set format.
"""

from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from handcast.geometry import unit
from handcast.hands.skeleton import JOINTS

# Millimetres, in the wrist's frame, thumb first. The proportions are an average adult's.
_KNUCKLES = np.array([[-23, 23, -12], [-29, 86, -1], [-8, 91, 2], [11, 86, 1], [28, 78, -2]], float)
_PHALANGES = np.array([[40, 30, 28], [39, 23, 21], [42, 26, 22], [37, 25, 21], [28, 18, 19]], float)
_RADII = np.array([[14, 10.8, 9.6], [9.8, 8.8, 7.9], [9.8, 8.9, 8.0], [9.3, 8.4, 7.6], [8.6, 7.6, 6.9]])
_POINTING = np.array([[-0.62, 0.72, -0.3], [-0.1, 1, 0], [0, 1, 0], [0.09, 1, 0], [0.2, 1, 0]])
_NAILS_FACING = np.array([[-0.75, -0.3, 0.6], *[[0, 0, 1]] * 4])
# Sections of the palm: y, the x of its two edges, and the z of its back and of its front.
_PALM = [
    (-30, -26, 26, 18, -18),
    (-14, -26, 26, 17, -17),
    (2, -27, 27, 16, -16),
    (18, -31, 34, 16, -21),
    (55, -37, 40, 13, -16),
]
ROTATIONS = 16


class Template(NamedTuple):
    """A vertex at rest is `anchors @ joints + offsets`, so that the skin follows the bone lengths."""

    joints: Float[ndarray, "21 3"]
    # Columns for each finger: the axis that it curls about, its direction, and the way its nail faces.
    finger_axes: Float[ndarray, "5 3 3"]
    anchors: Float[ndarray, "V 21"]
    offsets: Float[ndarray, "V 3"]
    weights: Float[ndarray, "V 16"]
    faces: Int[ndarray, "F 3"]


class _Cage:
    """Quads, over vertices that each hold anchors, an offset and skinning weights."""

    def __init__(self, joints: ndarray) -> None:
        self.joints = joints
        self.rows: list[ndarray] = []
        self.quads: list[list[int]] = []

    def vertex(self, position: ndarray, anchors: dict[int, float], weights: dict[int, float]) -> int:
        a, w = np.zeros(JOINTS), np.zeros(ROTATIONS)
        a[list(anchors)], w[list(weights)] = list(anchors.values()), list(weights.values())
        self.rows.append(np.concatenate([a, position - a @ self.joints, w]))
        return len(self.rows) - 1

    def bridge(self, near: list[int], far: list[int]) -> None:
        """Join two rings, each clockwise when seen from the near end."""
        self.quads += [[near[i - 1], near[i], far[i], far[i - 1]] for i in range(len(near))]


@cache
def template() -> Template:
    along = unit(_POINTING)
    across = unit(np.cross(along, _NAILS_FACING))
    axes = np.stack([across, along, np.cross(across, along)], -1)
    reach = np.pad(_PHALANGES.cumsum(1), ((0, 0), (1, 0)))
    joints = np.vstack([np.zeros(3), *(_KNUCKLES[:, None] + reach[..., None] * along[:, None])])

    cage = _Cage(joints)
    for finger, base in enumerate(_add_palm(cage)):
        _add_finger(cage, finger, base, axes[finger])
    rows, quads = _subdivide(np.array(cage.rows), cage.quads)
    anchors, offsets, weights = np.split(rows, [JOINTS, JOINTS + 3], axis=1)
    faces = np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])
    return Template(joints / 1000, axes, anchors, offsets / 1000, weights, faces)


def _add_palm(cage: _Cage) -> list[list[int]]:
    """Add the wrist and the palm. Returns the five openings that the fingers grow from."""
    # A ring has five columns, one at each edge of a finger: across the back, then back across the front.
    owners = [(1, 1), (1, 2), (2, 3), (3, 4), (4, 4)]
    columns = [(column, 1) for column in range(5)] + [(column, -1) for column in reversed(range(5))]

    def shares(column: int, total: float, first: int, stride: int) -> dict[int, float]:
        fingers = set(owners[column])
        return {0: 1 - total} | {first + stride * finger: total / len(fingers) for finger in fingers}

    rings = []
    for y, left, right, back, front in _PALM:
        ring = []
        for column, face in columns:
            edge = abs(column - 2) / 2
            z = back * (1 - 0.38 * edge**2) if face > 0 else front * (1 - 0.3 * edge**2)
            z += 4 * (face < 0 and column == 2 and y > 10)  # The hollow of the palm.
            weights = shares(column, 0, 1, 3)
            if y > 10 and column < 2:  # The ball of the thumb moves with it.
                follows = (0.4 if face < 0 else 0.25) / (1 + 2 * column)
                weights = {0: 1 - follows, 1: follows}
            position = np.array([left + (right - left) * column / 4, y, z])
            ring.append(cage.vertex(position, shares(column, max(y, 0) / 86, 1, 4), weights))
        rings.append(ring)
    knuckles = []
    for column, face in columns:
        centre = _KNUCKLES[list(owners[column])].mean(0)
        edge = {0: -1, 4: 1}.get(column, 0)
        position = centre + np.array([10.5 * edge, 3 + 2 * face, face * (11.5 - 2 * abs(edge))])
        knuckles.append(cage.vertex(position, shares(column, 1, 1, 4), shares(column, 0.45, 1, 3)))
    for near, far in pairwise([*rings, knuckles]):
        cage.bridge(near, far)
    cage.quads += [[rings[0][i + 1], rings[0][i], rings[0][9 - i], rings[0][8 - i]] for i in range(4)]
    heel, web = rings[3], rings[4]
    cage.quads.remove([heel[9], heel[0], web[0], web[9]])
    fingers = [[knuckles[i], knuckles[i + 1], knuckles[8 - i], knuckles[9 - i]] for i in range(4)]
    return [[heel[0], web[0], web[9], heel[9]], *fingers]


def _add_finger(cage: _Cage, finger: int, ring: list[int], axes: ndarray) -> None:
    joint, bone = 1 + 4 * finger, 1 + 3 * finger
    # Rings: the phalanx, the share of its length, how far the bone before still holds it, and girth.
    sections = [
        (0, 0.85, 0.0, 0.98) if finger == 0 else (0, 0.5, 0.0, 1.0),
        (1, 0.15, 0.25, 1.12) if finger == 0 else (1, 0.0, 0.5, 1.1),
        (1, 0.55, 0.0, 0.96),
        (2, 0.0, 0.5, 1.06),
        (2, 0.6, 0.0, 1.04),
        (2, 1.14, 0.0, 0.8),
    ]
    for phalanx, share, held, girth in sections:
        anchors = {joint + phalanx: 1 - share, joint + phalanx + 1: share}
        centre = sum(cage.joints[j] * weight for j, weight in anchors.items())
        weights = {bone + phalanx - 1: held, bone + phalanx: 1 - held}
        corners = np.array([[-1, 0, 0.94], [1, 0, 0.94], [1, 0, -0.94], [-1, 0, -0.94]]) @ axes.T
        far = [cage.vertex(centre + girth * _RADII[finger, phalanx] * c, anchors, weights) for c in corners]
        cage.bridge(ring, far)
        ring = far
    cage.quads.append(ring)


def _subdivide(rows: ndarray, quads: list[list[int]]) -> tuple[ndarray, ndarray]:
    """One round of Catmull-Clark on a closed surface. It is linear, so it serves every column alike."""
    face_points = rows[quads].mean(1)
    edge_faces = defaultdict(list)
    for face, quad in enumerate(quads):
        for i in range(4):
            edge_faces[frozenset((quad[i - 1], quad[i]))].append(face)
    ends, sides = np.array([sorted(edge) for edge in edge_faces]), np.array(list(edge_faces.values()))
    middles, centres = rows[ends].mean(1), face_points[sides].mean(1)
    touches = (ends == np.arange(len(rows))[:, None, None]).any(-1)
    valence = touches.sum(1, keepdims=True)
    corners = (touches @ (centres + 2 * middles) / valence + (valence - 3) * rows) / valence
    edge_index = {edge: len(rows) + i for i, edge in enumerate(edge_faces)}
    finer = [
        [
            quad[i],
            edge_index[frozenset((quad[i], quad[(i + 1) % 4]))],
            len(rows) + len(ends) + face,
            edge_index[frozenset((quad[i - 1], quad[i]))],
        ]
        for face, quad in enumerate(quads)
        for i in range(4)
    ]
    return np.vstack([corners, (middles + centres) / 2, face_points]), np.array(finer)
