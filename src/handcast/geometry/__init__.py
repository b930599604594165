"""Rigid transforms and pinhole cameras. Metres, right-handed; cameras look along z with y down."""

from handcast.geometry.cameras import field_of_view, intrinsics_from_fov, look_at, project, resize_intrinsics, unproject
from handcast.geometry.transforms import fit_rotation, fit_similarity, invert, is_rigid, rigid, transform_points, unit

__all__ = [
    "field_of_view",
    "fit_rotation",
    "fit_similarity",
    "intrinsics_from_fov",
    "invert",
    "is_rigid",
    "look_at",
    "project",
    "resize_intrinsics",
    "rigid",
    "transform_points",
    "unit",
    "unproject",
]
