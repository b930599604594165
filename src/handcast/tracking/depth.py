"""The depth of each joint in one picture, from the lengths that its bones must have.

A detector places joints well across the picture and poorly along the line of sight. A bone that looks short must
be tilted, so the picture says by how much, and the detector's own depths need only say which way.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.hands.skeleton import BONE_STARTS, JOINTS
from handcast.hands.template import template

# The bones, and braces across the palm, which is seldom foreshortened when the fingers are.
_BRACES = [(5, 9), (9, 13), (13, 17), (5, 17), (5, 13), (9, 17), (1, 5), (1, 17)]
_EDGES = np.eye(JOINTS)[[*range(1, JOINTS), *(a for a, _ in _BRACES)]]
_EDGES -= np.eye(JOINTS)[[*BONE_STARTS, *(b for _, b in _BRACES)]]
_LENGTHS = np.linalg.norm(_EDGES @ template().joints, axis=-1)
# Standard deviations in metres: of a length, and of the detector's depth of a joint within its hand.
_LENGTH_NOISE, _RELIEF_NOISE = 0.004 + 0.05 * _LENGTHS, 0.04


def solve_depths(joints: Float[ndarray, "n 21 3"], steps: int = 8) -> Float[ndarray, "n 21 3"]:
    """Slide joints of any scale along their rays until they make a hand of average size, in metres."""
    distances = np.linalg.norm(joints, axis=-1, keepdims=True)
    scale = _LENGTHS.sum() / np.linalg.norm(_EDGES @ joints, axis=-1).sum(-1).clip(1e-9)
    rays, start = joints / distances, np.log(distances * scale[:, None, None])
    logs, centring = start.copy(), np.eye(JOINTS) - 1 / JOINTS
    for _ in range(steps):
        points = rays * np.exp(logs)
        edges = _EDGES @ points
        lengths = np.linalg.norm(edges, axis=-1, keepdims=True).clip(1e-9)
        jacobian = _EDGES * (edges / lengths @ points.mT) / _LENGTH_NOISE[:, None]
        residuals = (lengths - _LENGTHS[:, None]) / _LENGTH_NOISE[:, None]
        prior = (np.exp(logs.mean(1, keepdims=True)) / _RELIEF_NOISE) ** 2 * centring
        curvature = jacobian.mT @ jacobian + prior + 1e-6 * np.eye(JOINTS)
        logs -= 0.8 * np.linalg.solve(curvature, jacobian.mT @ residuals + prior @ (logs - start)).clip(-0.5, 0.5)
    return rays * np.exp(logs)
