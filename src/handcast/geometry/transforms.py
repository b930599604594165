"""4×4 transforms as NumPy arrays of any batch shape. `T_a_b` maps points in frame b to frame a."""

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray


def unit(vectors: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch 3"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def cross(a: Float[ndarray, "*#batch 3"], b: Float[ndarray, "*#batch 3"]) -> Float[ndarray, "*batch 3"]:
    """`np.cross` takes several times as long for a few vectors, and the tracker needs it for every hand."""
    return a.take([1, 2, 0], -1) * b.take([2, 0, 1], -1) - a.take([2, 0, 1], -1) * b.take([1, 2, 0], -1)


def rigid(
    rotation: Float[ndarray, "*#batch 3 3"], translation: Float[ndarray, "*#batch 3"]
) -> Float[ndarray, "*batch 4 4"]:
    """The transform x ↦ rotation · x + translation."""
    batch = np.broadcast_shapes(rotation.shape[:-2], translation.shape[:-1])
    T = np.zeros((*batch, 4, 4), np.result_type(rotation, translation, np.float32))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = rotation, translation, 1
    return T


def invert(T: Float[ndarray, "*batch 4 4"]) -> Float[ndarray, "*batch 4 4"]:
    """The inverse of a rigid transform."""
    rotation = T[..., :3, :3].mT
    return rigid(rotation, -(rotation @ T[..., :3, 3:])[..., 0])


def transform_points(
    T: Float[ndarray, "*#batch 4 4"], points: Float[ndarray, "*#batch n 3"]
) -> Float[ndarray, "*batch n 3"]:
    """Apply each transform to its own set of points."""
    return points @ T[..., :3, :3].mT + T[..., None, :3, 3]


def is_rigid(T: Float[ndarray, "*batch 4 4"], tolerance: float = 1e-2) -> Bool[ndarray, "*batch"]:
    """Whether each matrix is a rotation and a translation, with no scale, shear or mirror."""
    finite = np.isfinite(T).all((-2, -1))
    T = np.where(finite[..., None, None], T, 0)
    rotation = T[..., :3, :3]
    orthonormal = np.abs(rotation @ rotation.mT - np.eye(3)).max((-2, -1)) < tolerance
    affine = np.abs(T[..., 3, :] - [0, 0, 0, 1]).max(-1) < tolerance
    return orthonormal & affine & (np.linalg.det(rotation) > 0)


def fit_rotation(
    source: Float[ndarray, "*batch n 3"], target: Float[ndarray, "*batch n 3"]
) -> Float[ndarray, "*batch 3 3"]:
    """The rotation about the origin that takes `source` nearest to `target` (Kabsch, 1976)."""
    u, _, vt = np.linalg.svd(target.mT @ source)
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[..., None]
    return u @ vt


def fit_similarity(
    source: Float[ndarray, "*batch n 3"],
    target: Float[ndarray, "*batch n 3"],
    weights: Float[ndarray, "*batch n"] | None = None,
) -> Float[ndarray, "*batch 4 4"]:
    """The scale, rotation and translation that take `source` nearest to `target` (Umeyama, 1991)."""
    w = np.ones(source.shape[:-1]) if weights is None else weights
    w = (w / np.maximum(w.sum(-1, keepdims=True), 1e-12))[..., None]
    source_mean, target_mean = (w * source).sum(-2, keepdims=True), (w * target).sum(-2, keepdims=True)
    x, y = source - source_mean, target - target_mean
    rotation = fit_rotation(w * x, y)
    scale = (w * y * (x @ rotation.mT)).sum((-2, -1)) / np.maximum((w * x * x).sum((-2, -1)), 1e-18)
    linear = scale[..., None, None] * rotation
    return rigid(linear, (target_mean - source_mean @ linear.mT)[..., 0, :])
