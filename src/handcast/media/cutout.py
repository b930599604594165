"""A thing cut out of a picture, so that it can be drawn somewhere else."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray
from scipy.ndimage import distance_transform_edt

from handcast.geometry import project, unit
from handcast.geometry.cameras import Intrinsics, Size
from handcast.media.images import Picture, fit_within, resize

# The longest side, in pixels, at which a thing is outlined, and at which its place is filled in.
_OUTLINED, _FILLED = 160, 64
# A box is tight, so an outline that spans less than this share of its width or height has lost a part, such as a lid.
_LEAST_SPAN = 0.75


class Cutout:
    """The thing in a box: left, top, right and bottom. `surface` holds pixels from all over it, if those are known."""

    def __init__(
        self, picture: Picture, box: Float[ndarray, "4"], surface: Float[ndarray, "n 2"] | None = None
    ) -> None:
        limits = np.array(picture.shape[1::-1])
        margin = 0.25 * (box[2:] - box[:2]).max() + 4
        self._corner = (box[:2] - margin).clip(0, limits - 1).astype(int)
        (left, top), (right, bottom) = self._corner, (box[2:] + margin).clip(self._corner + 1, limits).astype(int)
        self._window, self._picture = np.s_[top:bottom, left:right], picture
        surface = None if surface is None else surface - self._corner
        self._mask = _outline(picture[self._window], box - np.tile(self._corner, 2), surface)

    def background(self) -> Picture:
        """The picture without the thing. The hole is a little larger than it, to take its rim and some shadow."""
        picture = self._picture.copy()
        patch = picture[self._window]
        rim = max(2, round(0.04 * max(patch.shape)))
        hole = cv2.dilate(self._mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * rim + 1,) * 2))
        picture[self._window] = blend(patch, filled(patch, hole > 0), cv2.GaussianBlur(hole, (0, 0), rim / 3))
        return picture

    def opacity(self) -> Float[ndarray, "height width"]:
        """In the whole picture."""
        whole = np.zeros(self._picture.shape[:2], np.float32)
        whole[self._window] = self._mask
        return whole

    def warped(self, affine: Float[ndarray, "2 3"], size: Size) -> tuple[Picture, Float[ndarray, "height width"]]:
        """Its colours and opacity in a whole picture, given where the first picture's pixels go."""
        affine = np.c_[affine[:, :2], affine @ [*self._corner, 1]]
        colours = cv2.warpAffine(self._picture[self._window], affine, size[::-1], borderMode=cv2.BORDER_REPLICATE)
        return colours, cv2.warpAffine(self._mask, affine, size[::-1])


def filled(picture: Picture, hole: Bool[ndarray, "height width"], side: int = _FILLED) -> Picture:
    """With the colours around a hole carried into it (Telea, 2004), and the grain of what lies beside it.

    The colours are worked out in a picture whose longest side is `side`.
    """
    size = fit_within(picture.shape[:2], side)
    small_hole = (cv2.resize(hole.astype(np.float32), size[::-1], interpolation=cv2.INTER_AREA) > 0).astype(np.uint8)
    small = cv2.inpaint(resize(picture, size), small_hole, 3, cv2.INPAINT_TELEA)
    soft = np.where(small_hole[..., None] > 0, cv2.GaussianBlur(small, (0, 0), 1), small)
    smooth = resize(soft, picture.shape[:2])
    # Each pixel takes the grain of its mirror image across the nearest edge, but no outline of a thing that lies there.
    places = np.nonzero(hole)
    edges = distance_transform_edt(hole, return_distances=False, return_indices=True)[:, *places]
    mirrored = tuple(
        (2 * edge - place).clip(0, end - 1) for edge, place, end in zip(edges, places, hole.shape, strict=True)
    )
    grain = (picture[mirrored].astype(np.int16) - smooth[mirrored]) * ~hole[mirrored][:, None]
    limit = 2 * np.median(np.abs(grain)) + 1 if len(grain) else 0
    result = picture.copy()
    result[places] = (smooth[places] + grain.clip(-limit, limit)).clip(0, 255)
    return result


def blend(under: Picture, over: Picture, opacity: Float[ndarray, "height width"]) -> Picture:
    opacity = opacity.astype(np.float32)
    return cv2.blendLinear(under, over, 1 - opacity, opacity)


def facing_affine(K: Intrinsics, start: Float[ndarray, "4 4"], pose: Float[ndarray, "4 4"]) -> Float[ndarray, "2 3"]:
    """Where a thing's pixels go as it moves between two poses in the camera's frame.

    Only one side of it is known, so that side keeps facing the camera, and turns about the line of sight alone.
    """
    (across, to_pixels), (across_now, to_pixels_now) = _card(K, start[:3, 3]), _card(K, pose[:3, 3])
    turned = across_now.T @ pose[:3, :3] @ start[:3, :3].T @ across
    angle = np.arctan2(turned[1, 0] - turned[0, 1], turned.trace())
    roll = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = to_pixels_now @ roll @ np.linalg.inv(to_pixels)
    return np.c_[linear, project(K, pose[:3, 3]) - linear @ project(K, start[:3, 3])]


def _card(K: Intrinsics, point: Float[ndarray, "3"]) -> tuple[Float[ndarray, "3 2"], Float[ndarray, "2 2"]]:
    """Two axes across the line of sight to a point, and the pixels that a metre along each makes."""
    right = unit(np.cross([0, 1, 0], point))
    axes = np.stack([right, np.cross(unit(point), right)], 1)
    return axes, K[:2, :2] @ np.c_[np.eye(2), -point[:2] / point[2]] @ axes / point[2]


def _outline(patch: Picture, box: Float[ndarray, "4"], surface: ndarray | None) -> Float[ndarray, "height width"]:
    """Opacity by GrabCut (Rother et al., 2004). It starts from, and falls back on, an oval or the surface's hull."""
    size = fit_within(patch.shape[:2], _OUTLINED)
    scale = np.divide(size, patch.shape[:2])[::-1]
    box = (box + 0.5) * np.tile(scale, 2)
    centres = np.stack(np.meshgrid(np.arange(size[1]), np.arange(size[0])), -1) + 0.5
    # From -1 to 1 across the box.
    place = (2 * centres - box[:2] - box[2:]) / (box[2:] - box[:2]).clip(1)
    inside, guess = np.abs(place).max(-1) <= 1.08, np.linalg.norm(place, axis=-1) <= 1
    if surface is not None:
        hull = cv2.convexHull(((surface + 0.5) * scale).clip(-4000, 4000).astype(np.int32))
        drawn = cv2.fillConvexPoly(np.zeros(size, np.uint8), hull, (1,))
        inside, guess = cv2.dilate(drawn, np.ones((3, 3), np.uint8)) > 0, drawn > 0
    mask = guess
    if min(guess.sum(), (~inside).sum()) >= 25:
        labels = np.select([guess, inside], [cv2.GC_PR_FGD, cv2.GC_PR_BGD], cv2.GC_BGD).astype(np.uint8)
        cv2.setRNGSeed(0)
        colours = np.zeros((1, 65)), np.zeros((1, 65))
        cv2.grabCut(resize(patch, size), labels, (0, 0, 0, 0), *colours, 3, cv2.GC_INIT_WITH_MASK)
        found = _largest_piece((labels == cv2.GC_PR_FGD).astype(np.uint8)) > 0
        spans = [found.any(axis).sum() / guess.any(axis).sum() for axis in (0, 1)]
        mask = found if min(spans) >= _LEAST_SPAN else found | guess
    return cv2.GaussianBlur(cv2.resize(mask.astype(np.float32), patch.shape[1::-1]), (0, 0), 0.8).clip(0, 1)


def _largest_piece(mask: UInt8[ndarray, "height width"]) -> UInt8[ndarray, "height width"]:
    """With its holes filled."""
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(0 * mask, sorted(outlines, key=cv2.contourArea)[-1:], -1, (1,), cv2.FILLED)
