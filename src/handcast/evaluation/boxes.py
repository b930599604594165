"""Boxes around hands: of known joints, or found in pictures. A box is that of the 21 joints, cut to the picture."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.evaluation.video_metrics import Pictures
from handcast.geometry import invert, project, resize_intrinsics, transform_points
from handcast.geometry.cameras import Intrinsics, Size
from handcast.media.images import resize
from handcast.models.batching import Track

# The tracker's networks get pictures at least this high.
_TRACKED_HEIGHT = 256


def known_boxes(track: Track, K: Intrinsics, size: Size) -> Float[ndarray, "T 2 4"]:
    """NaN for a hand that is not valid, or has most of its joints out of view."""
    points = transform_points(invert(track.camera)[:, None], track.joints)
    pixels = project(K, np.where(points[..., 2:] > 0.01, points, np.nan)) + 0.5
    shown = track.valid & (((pixels >= 0) & (pixels <= size[::-1])).all(-1).mean(-1) > 0.5)
    return np.where(shown[..., None], _around(pixels, size), np.nan)


def found_boxes(pictures: Pictures, K: Intrinsics) -> Float[ndarray, "T 2 4"]:
    """From the pictures alone, by MediaPipe's networks and none of ours. NaN where fewer than two hands were found."""
    from handcast.tracking.association import Associator
    from handcast.tracking.mediapipe import MediaPipeDetector

    size = pictures.shape[1], pictures.shape[2]
    growth = -(-_TRACKED_HEIGHT // size[0])
    larger = size[0] * growth, size[1] * growth
    associator = Associator(MediaPipeDetector(), resize_intrinsics(K, size, larger))
    for frame, picture in enumerate(pictures):
        associator.step(frame, resize(picture, larger))
    boxes = np.full((len(pictures), 2, 4), np.nan)
    for frame, slots in enumerate(boxes):
        for slot, hand in zip(slots, filter(None, (track.at(frame) for track in associator.tracks)), strict=False):
            slot[:] = _around(project(K, hand.joints) + 0.5, size)
    return boxes


def _around(pixels: Float[ndarray, "*batch 21 2"], size: Size) -> Float[ndarray, "*batch 4"]:
    pixels = pixels.clip(0, size[::-1])
    return np.concatenate([np.fmin.reduce(pixels, -2), np.fmax.reduce(pixels, -2)], -1)
