"""The thing that a forecast's first sample handles, as the overlay shows it."""

from functools import cached_property

import numpy as np
from numpy import ndarray

from handcast.data import Prediction
from handcast.geometry import invert, project, transform_points
from handcast.geometry.cameras import Intrinsics, known_or_guessed
from handcast.geometry.hulls import hull_triangles
from handcast.media.cutout import Cutout, blend, facing_affine
from handcast.media.images import Picture
from handcast.media.overlay import THING_COLOUR
from handcast.media.raster import NEAR, Mesh, Rendering, render

# Metres that some part of it has gone once it counts as moved.
_MOVED = 0.003
# How much of a finger shows through it. Depths from one picture are too rough to hide the hold by.
_SEEN_THROUGH = 0.4


class Thing:
    """Its own pixels, if it was found in a box of the last observed `picture`; otherwise a solid of its shape.

    `is_still` says that this picture stays behind the forecast, so that the thing's old place can be filled in.
    """

    def __init__(self, prediction: Prediction, K: Intrinsics, picture: Picture | None, is_still: bool) -> None:
        assert prediction.T_world_object is not None and prediction.object_points is not None
        self._K, self._is_still, self._poses = K, is_still, prediction.T_world_object[0]
        self._shape, seen, target = prediction.object_points, prediction.observed, prediction.target
        rest, camera = self._poses[0] if target is None else target.pose(seen), seen.T_world_camera[-1]
        gone = transform_points(self._poses, self._shape) - transform_points(rest, self._shape)
        # For each frame, whether it has left its place by then.
        self.moved = np.logical_or.accumulate(np.linalg.norm(gone, axis=-1).max(-1) > _MOVED)
        self._start, self._cutout = invert(camera) @ rest, None
        if picture is not None and target is not None and target.box is not None:
            corners = target.corners(known_or_guessed(seen.intrinsics, seen.size), camera)
            self._cutout = Cutout(picture, project(K, transform_points(invert(camera), corners[::2])).ravel())

    def behind(self, picture: Picture, frame: int) -> Picture:
        """What the hands are drawn over."""
        return self._background if self._cutout and self._is_still and self.moved[frame] else picture

    def among(self, hands: Rendering, frame: int, T_camera_world: ndarray) -> Picture:
        """The hands' picture with the thing in it, behind the fingers that are nearer than it."""
        pose, size = T_camera_world @ self._poses[frame], hands.depth.shape
        if self._cutout is None:
            solid = render([self._solid], self._K, size, pose)
            colours, opacity, depth = solid.colour, (solid.ids > 0).astype(np.float32), solid.depth
        elif self.moved[frame] and pose[2, 3] > NEAR:
            colours, opacity = self._cutout.warped(facing_affine(self._K, self._start, pose), size)
            depth = pose[2, 3]
        else:
            return hands.colour
        showing = np.where(hands.depth < depth, 1, _SEEN_THROUGH * (hands.ids > 0))
        return blend(hands.colour, colours, opacity * (1 - showing))

    @cached_property
    def _background(self) -> Picture:
        assert self._cutout is not None
        return self._cutout.background()

    @cached_property
    def _solid(self) -> Mesh:
        vertices = hull_triangles(self._shape).reshape(-1, 3)
        return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3), THING_COLOUR)
