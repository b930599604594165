"""Taking a lens's distortion out of pictures."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from handcast.errors import HandcastError
from handcast.geometry.cameras import Size
from handcast.geometry.lenses import Lens
from handcast.media.images import Picture, resize


def straightened(pictures: Iterable[Picture], lens: Lens, size: Size) -> Iterator[Picture]:
    """The pictures at `size`, which is the one that the lens is for, as its pinhole camera sees them."""
    x, y = cv2.split(lens.sources(size))
    for picture in pictures:
        original = resize(np.ascontiguousarray(picture), size)
        yield cv2.remap(original, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def box_within(box: tuple[int, int, int, int], lens: Lens, size: Size) -> tuple[int, int, int, int]:
    """A box of the straightened picture that shows nothing from outside `box` of the original."""
    sources = lens.sources(size) + 0.5
    inside = ((sources >= box[:2]) & (sources <= box[2:])).all(-1)
    left, top, width, height = cv2.boundingRect(inside.astype(np.uint8))
    sides = [left, top, left + width, top + height]
    while min((part := inside[sides[1] : sides[3], sides[0] : sides[2]]).shape) >= 16:
        shares = [edge.mean() for edge in (part[:, 0], part[0], part[:, -1], part[-1])]
        if min(shares) == 1:
            return sides[0], sides[1], sides[2], sides[3]
        worst = int(np.argmin(shares))
        sides[worst] += 1 if worst < 2 else -1
    raise HandcastError("next to nothing of the crop is left once the picture is straightened; give a larger one")
