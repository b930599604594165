"""An arm as a card that runs from the wrist along the forearm, and keeps facing the camera."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from handcast.geometry import unit
from handcast.geometry.cameras import Intrinsics
from handcast.geometry.transforms import cross
from handcast.models.layered.outlines import NEAREST, skin_likeness
from handcast.models.layered.sprites import Pixels, Sprite, warped

# Metres over the hand that a bare arm fades out, and that a cuff may reach: some trackers put the wrist up the sleeve.
OVERLAP, _CUFF = 0.02, 0.08
# Of the card, in metres.
_LENGTH, _WIDTH = 0.86, 0.26
# A bare arm's radius, at these distances from the wrist.
_BARE = [0, 0.04, 0.2, 0.45], [0.025, 0.026, 0.037, 0.046]
# Metres: the last stretch of a seen arm, which sets the shape of the rest; and over which the one becomes the other.
_SAMPLE, _JOIN = 0.05, 0.02
# The logarithm of a ratio of colours, from which two rows are not of one cloth.
_UNLIKE = 0.25


class Arm:
    """It is bare until it has learnt better."""

    def __init__(self, K: Intrinsics, skin: Float[ndarray, "3"]) -> None:
        # Pixels in a metre.
        self._K, self._density, self._skin = K, K[0, 0] / 0.4, skin
        self._along = np.arange(_LENGTH * self._density, dtype=np.float32)[:, None] / self._density - _CUFF
        self._across = np.arange(_WIDTH * self._density, dtype=np.float32) / self._density - _WIDTH / 2
        self._radii = np.interp(self._along, *_BARE)
        self._pixels = self._tube(0, self._radii, skin / 255) * self._fade(0)
        # Metres of it that were seen.
        self.length = 0.0

    def copy_from(self, other: "Arm") -> None:
        """A person's sleeves are alike, so an arm that is hardly seen takes the look of one that is."""
        if other.length > max(2 * self.length, _SAMPLE):
            self._pixels = np.ascontiguousarray(other._pixels[:, ::-1])

    def learn(self, limb: Pixels, wrist: Float[ndarray, "3"], way: Float[ndarray, "3"]) -> None:
        """From a picture of the limb alone. What that does not show goes on as its last stretch is."""
        card, along, size = self._card(wrist, way), self._along, self._pixels.shape[1::-1]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        known = cv2.warpPerspective(np.ones(limb.shape[:2], np.float32), card, size, flags=flags) > 0.999
        known &= wrist[2] + along * way[2] > NEAREST
        seen = cv2.warpPerspective(limb, card, size, flags=flags) * known[..., None]
        widths = seen[..., 3].sum(1, keepdims=True) / self._density
        colours = seen[..., :3].sum(1) / seen[..., 3:].sum(1).clip(1e-3)
        cuff = self._cuff(colours, widths > 0.6 * self._radii)
        if not (present := (widths > 0.8 * self._radii) & (along > cuff + OVERLAP)).any():
            return
        self.length = end = float(along[present].max())
        cloth = seen[_last_cloth(colours, np.flatnonzero(present), round(_JOIN / 2 * self._density) + 1)]

        # The picture's edge may cut an arm lengthwise, so only rows that show both of its sides give its middle.
        is_cut = (cv2.dilate((~known).astype(np.uint8), np.ones((1, 5), np.uint8)) * (seen[..., 3] > 0.5)).any(
            1, keepdims=True
        )
        whole = np.flatnonzero(present & ~is_cut)[-round(_SAMPLE * self._density) - 1 :]
        middle = float(np.average(self._across, weights=seen[whole, :, 3].sum(0))) if len(whole) else 0.0
        extra = np.quantile((widths / 2 - self._radii)[present & (along > end - 3 * _SAMPLE)], 0.75).clip(0, 0.025)
        rest = self._tube(middle, self._radii + extra * ((along - cuff) / 0.06).clip(0, 1), _woven(cloth, len(seen)))

        known &= along < end
        trust = (cv2.distanceTransform((known).astype(np.uint8), cv2.DIST_L1, 3) / (_JOIN * self._density)).clip(max=1)
        self._pixels = (rest + trust[..., None] * (seen - rest)) * self._fade(cuff)

    def sprite(self, wrist: Float[ndarray, "3"], way: Float[ndarray, "3"], size: tuple[int, ...]) -> Sprite | None:
        """As far as it is in front of the camera."""
        rows = np.count_nonzero(wrist[2] + self._along * way[2] > 0.8 * NEAREST) if way[2] < 0 else len(self._pixels)
        return warped(self._pixels[: max(1, rows)], self._card(wrist, way), size, wrist[2] + _SAMPLE * way[2])

    def _card(self, wrist: ndarray, way: ndarray) -> Float[ndarray, "3 3"]:
        """From the card's pixels to the picture's."""
        across = unit(cross(way, wrist) + 1e-9)
        # At one depth from side to side, so that a row is either in front of the camera or behind it.
        across = across - wrist * across[2] / wrist[2]
        corner = wrist - _CUFF * way - _WIDTH / 2 * across
        return self._K @ np.stack([across / self._density, way / self._density, corner], 1)

    def _tube(self, middle: float, radii: ndarray, colour: Float[ndarray, "*card 3"]) -> Pixels:
        off = (self._across - middle) / radii
        alpha = ((1 - np.abs(off)) * radii * self._density / 1.5 + 0.5).clip(0, 1)
        shade = 0.72 + 0.36 * np.sqrt((1 - off**2).clip(0))
        return np.dstack([(shade[..., None] * colour).clip(max=1) * alpha[..., None], alpha]).astype(np.float32)

    def _cuff(self, colours: Float[ndarray, "rows 3"], present: Bool[ndarray, "rows 1"]) -> float:
        """Where a sleeve ends, if that is past the wrist; or else 0."""
        is_cloth = present[:, 0] & (skin_likeness(255 * colours, self._skin) < 0.3)
        covered = np.logical_and.accumulate(is_cloth[self._along[:, 0] < 0][::-1])
        return -float(covered.sum()) / self._density

    def _fade(self, cuff: float) -> Float[ndarray, "rows 1 1"]:
        """A sleeve ends sharply."""
        return ((self._along - cuff) / (OVERLAP / 4 if cuff else OVERLAP) + 1).clip(0, 1)[..., None]


def _last_cloth(colours: Float[ndarray, "rows 3"], rows: Int[ndarray, " n"], few: int) -> Int[ndarray, " m"]:
    """Of these rows, the last few, and those before them for as long as they look the same."""
    ratios = np.log((colours[rows] + 0.04) / (colours[rows[-few:]].mean(0) + 0.04))
    alike = np.abs(ratios.mean(-1)) / 2 + 3 * ratios.std(-1) < _UNLIKE
    alike[-few:] = True
    return rows[-np.logical_and.accumulate(alike[::-1]).sum() :]


def _woven(cloth: Pixels, rows: int) -> Float[ndarray, "rows width 3"]:
    """Its usual colour, with its folds and its weave mirrored to and fro."""
    total, alpha = cloth.sum((0, 1)), cloth[..., 3]
    grey = cloth[..., :3].mean(-1)
    usual = cv2.blur(grey, (9, 31)) / cv2.blur(alpha, (9, 31)).clip(1e-3)
    weave = np.where(alpha > 0.95, (grey + 0.02) / (usual + 0.02), 1).clip(0.6, 1.4)
    return np.pad(weave, ((0, rows - len(weave)), (0, 0)), "symmetric")[..., None] * total[:3] / total[3]
