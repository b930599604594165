"""An arm as a card that runs from the wrist along the forearm, and keeps facing the camera."""

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import unit
from handcast.geometry.cameras import Intrinsics
from handcast.geometry.transforms import cross
from handcast.models.layered.outlines import NEAREST
from handcast.models.layered.sprites import Pixels, Sprite, warped

# Metres: how far the card starts inside the hand, its length, and its width.
OVERLAP, _LENGTH, _WIDTH = 0.02, 0.8, 0.26
# A bare arm's radius, at these distances from the wrist.
_BARE = [0, 0.04, 0.2, 0.45], [0.025, 0.026, 0.037, 0.046]
# Metres: the last stretch of a seen arm, which sets the look of the rest; and over which the one becomes the other.
_SAMPLE, _JOIN = 0.05, 0.02


class Arm:
    """It is bare until it has learnt better."""

    def __init__(self, K: Intrinsics, skin: Float[ndarray, "3"]) -> None:
        # Pixels in a metre.
        self._K, self._density = K, K[0, 0] / 0.4
        self._along = np.arange(_LENGTH * self._density, dtype=np.float32)[:, None] / self._density - OVERLAP
        self._across = np.arange(_WIDTH * self._density, dtype=np.float32) / self._density - _WIDTH / 2
        self._radii = np.interp(self._along, *_BARE)
        self._pixels = self._faded(self._tube(0, self._radii, skin / 255))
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
        if not (present := (widths > 0.8 * self._radii) & (along > OVERLAP)).any():
            return
        self.length = end = float(along[present].max())
        last = (present & (along > end - _SAMPLE))[:, 0]
        total = seen[last].sum((0, 1))

        # The picture's edge may cut an arm lengthwise, so only rows that show both of its sides give its middle.
        is_cut = (cv2.dilate((~known).astype(np.uint8), np.ones((1, 5), np.uint8)) * (seen[..., 3] > 0.5)).any(
            1, keepdims=True
        )
        whole = np.flatnonzero(present & ~is_cut)[-round(_SAMPLE * self._density) - 1 :]
        middle = float(np.average(self._across, weights=seen[whole, :, 3].sum(0))) if len(whole) else 0.0
        extra = np.quantile((widths / 2 - self._radii)[present & (along > end - 3 * _SAMPLE)], 0.75).clip(0, 0.025)
        rest = self._tube(middle, self._radii + extra * (along / 0.06).clip(0, 1), total[:3] / total[3])

        known &= along < end
        trust = (cv2.distanceTransform((known).astype(np.uint8), cv2.DIST_L1, 3) / (_JOIN * self._density)).clip(max=1)
        self._pixels = self._faded(rest + trust[..., None] * (seen - rest))

    def sprite(self, wrist: Float[ndarray, "3"], way: Float[ndarray, "3"], size: tuple[int, ...]) -> Sprite | None:
        """As far as it is in front of the camera."""
        rows = np.count_nonzero(wrist[2] + self._along * way[2] > 0.8 * NEAREST) if way[2] < 0 else len(self._pixels)
        return warped(self._pixels[: max(1, rows)], self._card(wrist, way), size, wrist[2] + _SAMPLE * way[2])

    def _card(self, wrist: ndarray, way: ndarray) -> Float[ndarray, "3 3"]:
        """From the card's pixels to the picture's."""
        across = unit(cross(way, wrist) + 1e-9)
        # At one depth from side to side, so that a row is either in front of the camera or behind it.
        across = across - wrist * across[2] / wrist[2]
        corner = wrist - OVERLAP * way - _WIDTH / 2 * across
        return self._K @ np.stack([across / self._density, way / self._density, corner], 1)

    def _tube(self, middle: float, radii: ndarray, colour: Float[ndarray, "3"]) -> Pixels:
        off = (self._across - middle) / radii
        alpha = ((1 - np.abs(off)) * radii * self._density / 1.5 + 0.5).clip(0, 1)
        shade = 0.72 + 0.36 * np.sqrt((1 - off**2).clip(0))
        return np.dstack([(shade[..., None] * colour).clip(max=1) * alpha[..., None], alpha]).astype(np.float32)

    def _faded(self, pixels: Pixels) -> Pixels:
        return (pixels * (self._along / OVERLAP + 1).clip(max=1)[..., None]).astype(np.float32)
