"""The depth of a patch of the last picture, from where it was in earlier ones as the camera travelled."""

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Episode
from handcast.geometry import invert, project, resize_intrinsics, transform_points, unit, unproject
from handcast.geometry.cameras import Intrinsics, in_front
from handcast.media.images import Picture, fit_within, resize

_SIDE, _SAMPLES = 640, 21
# Seconds to look back, and the metres of travel across the ray that a view must have to say anything.
_REMEMBERED, _SHORTEST_BASELINE = 2.0, 0.02
# A correlation under the first says nothing, since the thing may have moved or been hidden. The second is the
# log-odds that a perfect one adds.
_MATCH, _EVIDENCE = 0.7, 6.0


def parallax_odds(
    past: Episode, picture: Picture, K: Intrinsics, pixel: ndarray, box: ndarray | None, depths: Float[ndarray, " n"]
) -> Float[ndarray, " n"]:
    """A plane sweep over two earlier views. It is even where the camera's travel is small or unknown."""
    recent = past[-1 - int(_REMEMBERED * past.fps) :]
    T_earlier_last = invert(recent.observed_cameras.astype(float)) @ recent.T_world_camera[-1]
    baselines = np.linalg.norm(np.cross(invert(T_earlier_last)[:, :3, 3], unit(unproject(K, pixel))), axis=-1)
    usable = np.flatnonzero((baselines > _SHORTEST_BASELINE) & recent.camera_known_from(-1)[:, 0])
    if recent.video is None or not len(usable):
        return np.ones_like(depths)

    half = np.full(2, 0.06 * K[0, 0]) if box is None else 0.5 * (box[2:] - box[:2])
    steps = np.linspace(-1, 1, _SAMPLES)
    points = unproject(K, pixel + half * np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2), depths[:, None])
    size = fit_within(picture.shape[:2], _SIDE)
    K = resize_intrinsics(K, picture.shape[:2], size)

    def patches(view: Picture, seen: ndarray) -> Float[ndarray, "n samples"]:
        grey = cv2.GaussianBlur(cv2.cvtColor(resize(view, size), cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 1)
        x, y = np.moveaxis(project(K, in_front(seen, 0.01)), -1, 0).astype(np.float32)
        values = cv2.remap(grey, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        values = values - values.mean(-1, keepdims=True)
        # The noise keeps a blank patch from matching anything.
        return values / np.sqrt((values**2 + 4).sum(-1, keepdims=True))

    by_baseline = usable[np.argsort(baselines[usable])]
    views = {int(by_baseline[-1]), int(by_baseline[len(usable) // 2])}
    own = patches(picture, points[:1])[0]
    matches = np.array([patches(recent.video[i], transform_points(T_earlier_last[i], points)) @ own for i in views])
    return np.exp(_EVIDENCE * (((matches - _MATCH) / (1 - _MATCH)).clip(0) ** 2).sum(0))
