"""A solid to draw for a thing of which only some points are known."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import ConvexHull, QhullError

# Metres. It gives a point, a line or a sheet some volume.
_THICKNESS = 0.001


def hull_triangles(points: Float[ndarray, "n 3"]) -> Float[ndarray, "F 3 3"]:
    """The faces of the convex hull, each anticlockwise seen from outside."""
    try:
        hull = ConvexHull(points)
    except QhullError:
        hull = ConvexHull((points[:, None] + _THICKNESS * np.eye(4, 3)).reshape(-1, 3))
    triangles = hull.points[hull.simplices]
    inward = (face_normals(triangles) * hull.equations[:, :3]).sum(-1) < 0
    return np.where(inward[:, None, None], triangles[:, ::-1], triangles)


def face_normals(triangles: Float[ndarray, "F 3 3"]) -> Float[ndarray, "F 3"]:
    """Each is twice as long as its face's area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
